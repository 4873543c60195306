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
    from promptrig.export.folder import export_run
    from promptrig.models.spc import SPCLoss

__version__ = "0.3.0"
__all__ = [
    "SPCLoss",
    "SteeredModel",
    "TrainedRun",
    "UserError",
    "add_prefix",
    "add_prompt",
    "export_run",
    "load_run",
    "mine_analogies",
    "solve_analogy",
]

# Each is imported at its first use, since torch takes seconds and light stages never need it.
_HOMES = {
    "SPCLoss": "models.spc:SPCLoss",
    "SteeredModel": "api:SteeredModel",
    "TrainedRun": "api:TrainedRun",
    "UserError": "errors:UserError",
    "add_prefix": "api:add_prefix",
    "add_prompt": "api:add_prompt",
    "export_run": "export.folder:export_run",
    "load_run": "api:load_run",
    "mine_analogies": "api:mine_analogies",
    "solve_analogy": "analogy.solver:solve",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, attribute = _HOMES[name].split(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
