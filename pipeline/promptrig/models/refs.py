"""What a backbone's name stands for: its location, revision and architecture."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from promptrig.environment import in_project
from promptrig.errors import UserError
from promptrig.files import folder_hash, read_json
from promptrig.models.architectures import Architecture, get_architecture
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
    if not folder.is_dir():
        revision = known_commit("models", name, revision) or revision
    ref = _find(name, folder, revision)
    get_architecture(ref.model_type, name)
    return ref


def model_type(name: str, revision: str | None = None) -> str:
    """The papers' backbones are known without the hub, which keeps a plan quick and offline."""
    return PINNED[name][0] if name in PINNED else find_model(name, revision).model_type


@cache
def _find(name: str, folder: Path, revision: str | None) -> ModelRef:
    try:
        if folder.is_dir():
            config, location, found = folder / "config.json", str(folder), folder_hash(folder)
        elif name.startswith((".", "/", "~")):
            raise UserError(f"The model folder {name} does not exist.")
        else:
            from huggingface_hub import hf_hub_download  # Slow to import, and few plans need it.

            config = Path(hf_hub_download(name, "config.json", revision=revision))
            location, found = name, config.parent.name
        ref = ModelRef(location, found, read_json(config).get("model_type"))
    except UserError:
        raise
    except Exception as error:  # The hub client's errors share no narrower base.
        raise unavailable(name, error) from error
    if folder.is_dir() and revision not in (None, found):
        raise UserError(f"The files in the model folder {name} are not those that this run used.")
    return ref


def unavailable(name: str, error: Exception) -> UserError:
    cause = next(iter(str(error).splitlines()), type(error).__name__)
    return UserError(f"Cannot load the model {name} from a folder or the hub: {cause}")
