"""The built-in methods and losses, and the names under which a study lists them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from promptrig.errors import UserError, suggestion
from promptrig.methods import adapters, backbone, baselines, spc, virtual_tokens  # noqa: F401
from promptrig.registry import LOSSES, METHODS

Settings = dict[str, Any]


def known_methods(variants: Mapping[str, Settings] | None = None) -> dict[str, Settings]:
    """Each name, without and with each auxiliary loss, and the settings that it fixes."""
    plain = {
        name: {"family": family, **fixed}
        for family, declared in METHODS.items()
        for name, fixed in ({family: {}} if declared.names is None else declared.names).items()
    }
    known = _with_losses(plain)
    for name, variant in (variants or {}).items():
        if "predictions" in variant:
            plain[name] = {"family": "predictions", **variant}
        elif variant["method"] in known:
            plain[name] = known[variant["method"]]
    return _with_losses(plain)


def _with_losses(plain: dict[str, Settings]) -> dict[str, Settings]:
    trained = [
        n for n, fixed in plain.items() if METHODS[fixed["family"]].trains and "loss" not in fixed
    ]
    return {
        f"{loss}_{name}": plain[name] | {"loss": loss} for loss in LOSSES for name in trained
    } | plain


def method_settings(method: str) -> Settings:
    if method not in (methods := known_methods()):
        raise UserError(f"There is no method {method}. {suggestion(method, methods)}")
    return methods[method]


def loss_of(method: str) -> str | None:
    return next((loss for loss in LOSSES.loaded if method.startswith(f"{loss}_")), None)


def without_loss(method: str) -> str:
    return method.removeprefix(f"{loss_of(method)}_")


def twins(method: str, among: Iterable[str]) -> list[str]:
    """Those that are the same method with another loss, or with none."""
    return [each for each in among if each != method and without_loss(each) == without_loss(method)]


def loss_pairs(methods: Sequence[str]) -> list[tuple[str, str]]:
    """Each method with a loss, and the same method without it, where both are listed."""
    pairs = ((each, without_loss(each)) for each in methods if loss_of(each))
    return [pair for pair in pairs if pair[1] in methods]


def loss_name(loss: str) -> str:
    return str(LOSSES[loss].title or loss.capitalize())


def method_name(row: str) -> str:
    """As tables show a method, with its backbone and size where a study has several."""
    method, *cell = row.split("/")
    if loss := loss_of(method):
        return f"{loss_name(loss)}+{method_name(without_loss(row))}"
    family, *options = [method] if method in METHODS.loaded else method.split("_")
    # A variant keeps the name that its user gave it.
    if family in METHODS.loaded:
        method = METHODS[family].title or family.capitalize()
        method += f" ({', '.join(options)})" if options else ""
    places = (
        f"with {each} rows" if each.isdigit() or each == "all" else f"on {each}" for each in cell
    )
    return " ".join([method, *places])
