"""What a backbone's name stands for: its location, revision and architecture."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from promptrig.environment import in_project
from promptrig.errors import UserError, gated_advice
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
        config = dict(read_json(folder / "config.json"))
    except (OSError, ValueError, TypeError) as error:
        raise unavailable(name, error) from error
    kind = _model_type(name, config)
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
        path = Path(hf_hub_download(name, "config.json", revision=revision))
        config = dict(read_json(path))
    except Exception as error:  # The hub client's errors share no narrower base.
        raise unavailable(name, error) from error
    return ModelRef(name, path.parent.name, _model_type(name, config))


def _model_type(name: str, config: dict[str, Any]) -> str:
    for part in (config, config.get("text_config") or {}):
        # MLX uses the second key.
        if scheme := part.get("quantization_config") or part.get("quantization"):
            raise quantised(name, f"with {scheme.get('quant_method', 'an unnamed method')}")
    return str(config.get("model_type"))


def quantised(name: str, how: str) -> UserError:
    return UserError(
        f"{name} is quantised, {how}, and promptrig runs only whole weights. Name the model that "
        "it was made from, or save a dequantised copy."
    )


def unavailable(name: str, error: Exception) -> UserError:
    if advice := gated_advice(name, error):
        return UserError(f"The model {name} is gated. {advice}")
    cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
    return UserError(f"Cannot load the model {name} from a folder or the hub: {cause}")
