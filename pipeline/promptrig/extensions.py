"""What a method and an auxiliary loss declare. The plan reads them, so they import torch late."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

from promptrig.registry import LOSSES, METHODS
from promptrig.settings import Spec

if TYPE_CHECKING:
    from torch import Tensor, nn

    from promptrig.data.prepared import Output, Row
    from promptrig.data.template import Input
    from promptrig.models.architectures import Architecture
    from promptrig.models.base import Forward, Network, Sizes, TunedModel


class Extension(Spec):
    """Its fields are its settings. A run that uses it has them as attributes of its spec."""

    # As tables show it. The default is its name.
    title: ClassVar[str] = ""

    @classmethod
    def of(cls, spec: Spec) -> Self:
        values = {key: getattr(spec, key, None) for key in cls.model_fields}
        # A search sets the keys of a dictionary one by one, as `peft.r`.
        for dotted, value in (spec.model_extra or {}).items():
            if (parts := dotted.partition("."))[2] and parts[0] in values:
                values[parts[0]] = (values[parts[0]] or {}) | {parts[2]: value}
        return cls(**{key: value for key, value in values.items() if value is not None})


class Adapter(NamedTuple):
    """Trained weights as PEFT stores them, with their `PeftConfig`.

    Without a config, they are prompts for `encoder` and `decoder`, which our own code loads.
    """

    config: Any
    tensors: "dict[str, Tensor]"


class Method(Extension):
    # In place of its one name, several, each with the settings that it fixes.
    names: ClassVar[dict[str, dict[str, Any]] | None] = None
    # Other settings' defaults on a user's task: for "all", "decoder_only" or a `model_type`.
    defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    trains: ClassVar[bool] = True
    # Whether `shots` training examples stand before each input.
    in_context: ClassVar[bool] = False
    # Whether its weights are the backbone's own, and so take much memory and disk.
    is_large: ClassVar[bool] = False
    # Whether only building it shows if it suits a model. The plan then does so, without weights.
    is_tried: ClassVar[bool] = False

    def build(self, network: "Network") -> "nn.Module | None":
        """Unfreeze or add weights in a frozen backbone, or return a `Steerer` with its own."""
        return None

    def virtual_tokens(self, side: str | None = None) -> int:
        """The positions that it takes in the encoder or the decoder, or on whichever it uses."""
        return 0

    def check(self, architecture: "Architecture", backend: str) -> None:
        """Raise `UserError` if it cannot run there. Nothing has been fetched yet."""

    def with_text(self, tokenize: Callable[[str], list[int]], template_words: str) -> Self:
        """For a method whose weights start from a text."""
        return self

    def has_key(self, setting: str, key: str) -> bool:
        """Whether a search may set this key of one of its dictionaries."""
        return False

    def export(self, model: "TunedModel") -> Adapter | None:
        """None exports the backbone whole, which suits a method that adds no weights."""
        return None


class WithoutBackbone(Method):
    """A row that no language model of ours is behind. Every seed gives the same."""

    trains = False
    # Whether it learns from the training rows.
    learns: ClassVar[bool] = False

    def suits(self, task: str, has_labels: bool) -> bool:
        return True

    def fit(self, splits: "dict[str, list[Row]]", folder: Path) -> dict[str, Any]:
        """Write what it learns to `folder`. Returns the fields of its record that it knows."""
        return {}

    def answers(
        self, task: str, splits: "dict[str, list[Row]]", name: str, folder: Path
    ) -> "list[Output] | None":
        """For the split of that name. None if it has none."""
        raise NotImplementedError

    def load(self, folder: Path) -> "Callable[[Sequence[Input]], list[Output]]":
        raise NotImplementedError

    def export_files(self, run: Path, folder: Path) -> str:
        """Returns the code that gives `outputs` for `texts` from that folder."""
        raise NotImplementedError


class LossTraining(NamedTuple):
    weight: float = 1.0
    # For its own weights, if it has any. None is the method's.
    learning_rate: float | None = None
    # Whether their gradient is clipped together with the method's.
    joint_clipping: bool = False


class Loss(Extension):
    """A term that is added to the cross-entropy in training. `<loss>_<method>` has both."""

    def build(self, sizes: "Sizes") -> "Callable[[Forward], Tensor]":
        """A function, or a module with weights, that gives each example's loss."""
        raise NotImplementedError

    def training(self) -> LossTraining:
        return LossTraining()

    def notes(self, decoder_only: bool) -> Iterable[str]:
        """For its runs' tables. `{methods}` stands for those that have the same note."""
        return ()


Declared = TypeVar("Declared", bound=type[Extension])


def method(name: str) -> Callable[[Declared], Declared]:
    return _registering(METHODS.add, name, Method)


def loss(name: str) -> Callable[[Declared], Declared]:
    return _registering(LOSSES.add, name, Loss)


def _registering(
    add: Callable[[str, Any], None], name: str, base: type[Extension]
) -> Callable[[Declared], Declared]:
    def register(declared: Declared) -> Declared:
        if not (isinstance(declared, type) and issubclass(declared, base)):
            raise TypeError(f"{name} must be a subclass of promptrig.{base.__name__}.")
        add(name, declared)
        return declared

    return register
