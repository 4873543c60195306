"""What a backbone's name stands for: its location, revision and architecture."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from promptrig.environment import in_project
from promptrig.errors import UserError
from promptrig.files import read_json
from promptrig.models.architectures import Architecture, get_architecture
from promptrig.models.model_folder import has_hash, model_hash
from promptrig.models.revisions import PINNED, known_commit


@dataclass(frozen=True)
class ModelRef:
    """A hub id with its commit, or an absolute folder with the hash of its files."""

    name: str
    revision: str
    model_type: str

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def architecture(self) -> Architecture:
        return get_architecture(self.model_type, self.name)


def find_model(name: str, revision: str | None = None) -> ModelRef:
    """Resolve a name and check its architecture, before any weights are fetched."""
    folder = in_project(name).resolve()
    if folder.is_dir():
        ref = _in_folder(name, folder, revision)
    elif name.startswith((".", "/", "~")):
        raise UserError(f"The model folder {name} does not exist.")
    else:
        ref = _find(name, known_commit("models", name, revision) or revision)
    get_architecture(ref.model_type, name)
    return ref


def model_type(name: str, revision: str | None = None) -> str:
    """The papers' backbones are known without the hub, which keeps a plan quick and offline."""
    return PINNED[name][0] if name in PINNED else find_model(name, revision).model_type


def check_unchanged(name: str, revision: str) -> None:
    """Refuse a model that is no longer the one of a `ModelRef`. Only a folder can change."""
    if Path(name).is_absolute():
        _in_folder(name, Path(name), revision)


def _in_folder(name: str, folder: Path, revision: str | None) -> ModelRef:
    """Never cached, since the folder may change between two loads."""
    try:
        kind = read_json(folder / "config.json").get("model_type")
    except (OSError, ValueError, AttributeError) as error:
        raise unavailable(name, error) from error
    if revision is not None and not has_hash(folder, revision):
        raise UserError(
            f"The files in the model folder {name} are not those that this run used. Put its "
            "weights, configuration and tokenizer back, or train again."
        )
    return ModelRef(str(folder), revision or model_hash(folder), kind)


@cache
def _find(name: str, revision: str | None) -> ModelRef:
    from huggingface_hub import hf_hub_download  # Slow to import, and few plans need it.

    try:
        config = Path(hf_hub_download(name, "config.json", revision=revision))
        return ModelRef(name, config.parent.name, read_json(config).get("model_type"))
    except Exception as error:  # The hub client's errors share no narrower base.
        raise unavailable(name, error) from error


def unavailable(name: str, error: Exception) -> UserError:
    cause = next(iter(str(error).splitlines()), type(error).__name__)
    return UserError(f"Cannot load the model {name} from a folder or the hub: {cause}")
