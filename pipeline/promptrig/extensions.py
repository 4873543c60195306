"""What a method and an auxiliary loss declare. The plan reads them, so they import torch late."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

from promptrig.registry import LOSSES, METHODS
from promptrig.settings import Spec

if TYPE_CHECKING:
    from torch import Tensor, nn

    from promptrig.models.architectures import Architecture
    from promptrig.models.base import Forward, Network, Sizes, TunedModel


class Extension(Spec):
    """Its fields are its settings. A run that uses it has them as attributes of its spec."""

    # As tables show it. The default is its name.
    title: ClassVar[str] = ""

    @classmethod
    def of(cls, spec: Spec) -> Self:
        values = {key: getattr(spec, key, None) for key in cls.model_fields}
        return cls(**{key: value for key, value in values.items() if value is not None})


class Adapter(NamedTuple):
    """Trained weights as PEFT stores them, with their `PeftConfig`."""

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

    def export(self, model: "TunedModel") -> Adapter | None:
        """None exports the backbone whole, which suits a method that adds no weights."""
        return None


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
