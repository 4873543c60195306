"""Two prompt-learning papers as one pipeline, and the same comparisons on your own data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from promptrig.analogy.solver import solve as solve_analogy
    from promptrig.api import (
        SteeredModel,
        TrainedRun,
        add_prefix,
        add_prompt,
        load_run,
        mine_analogies,
    )
    from promptrig.errors import UserError
    from promptrig.evaluation.metrics import metric
    from promptrig.export.folder import export_run
    from promptrig.extensions import Loss, Method, loss, method
    from promptrig.models.spc import SPCLoss
    from promptrig.registry import load_plugins
    from promptrig.settings import setting

__version__ = "0.3.0"
__all__ = [
    "Loss",
    "Method",
    "SPCLoss",
    "SteeredModel",
    "TrainedRun",
    "UserError",
    "add_prefix",
    "add_prompt",
    "export_run",
    "load_plugins",
    "load_run",
    "loss",
    "method",
    "metric",
    "mine_analogies",
    "setting",
    "solve_analogy",
]

# Each is imported at its first use, since torch takes seconds and light stages never need it.
_HOMES = {
    "api": ("SteeredModel", "TrainedRun", "add_prefix", "add_prompt", "load_run", "mine_analogies"),
    "errors": ("UserError",),
    "evaluation.metrics": ("metric",),
    "export.folder": ("export_run",),
    "extensions": ("Loss", "Method", "loss", "method"),
    "models.spc": ("SPCLoss",),
    "registry": ("load_plugins",),
    "settings": ("setting",),
}


def __getattr__(name: str) -> Any:
    if name == "solve_analogy":
        return import_module(f"{__name__}.analogy.solver").solve
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
