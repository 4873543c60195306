"""Tuning methods. Each is one file here with a function `build(network, spec)`.

A method's file may also declare these. They must be literals, since the plan reads them from the
source: importing the file would import torch, which takes seconds on every `dvc repro`.

    SETTINGS  The settings that only some methods use, and that this one does, with their defaults.
    DEFAULTS  Its other defaults on a user's own task: for "all", "decoder_only" or a `model_type`.
    VARIANTS  Its names, each with the settings that the name fixes. The default is the file's name.
"""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from promptrig.errors import UserError, suggestion

SPC = "spc_"
DECLARATIONS = ("SETTINGS", "DEFAULTS", "VARIANTS")
# Runs and overrides have this name for fine-tuning the analogy paper's GPT-2.
ALIASES = {"causal": "finetune"}
UNTRAINED = ("untuned", "few_shot")
TITLES = {"lora": "LoRA", "untuned": "Untuned backbone", "few_shot": "Few-shot"}

Settings = dict[str, Any]


@dataclass(frozen=True)
class Family:
    """What a method's file declares."""

    # None takes those of the built-in methods.
    settings: Settings | None = None
    defaults: dict[str, Settings] = field(default_factory=dict)
    variants: dict[str, Settings] = field(default_factory=dict)


@cache
def families() -> dict[str, Family]:
    found = {}
    for path in sorted(Path(__file__).parent.glob("[!_.]*.py")):
        try:
            statements = ast.parse(path.read_bytes()).body
            if any(
                isinstance(each, ast.FunctionDef) and each.name == "build" for each in statements
            ):
                found[path.stem] = Family(**dict(filter(None, map(_declaration, statements))))
        except (SyntaxError, ValueError) as error:
            raise UserError(
                f"Cannot read the method in {path}: {error}. It must be valid Python, and "
                f"{', '.join(DECLARATIONS)} must be literals."
            ) from None
    return found


def _declaration(statement: ast.stmt) -> tuple[str, Any] | None:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
            if name in DECLARATIONS and value:
                return name.lower(), ast.literal_eval(value)
    return None


def get_family(name: str) -> Family:
    if (name := ALIASES.get(name, name)) not in families():
        raise UserError(f"There is no method file {name}.py. {suggestion(name, families())}")
    return families()[name]


def own_settings(family: str) -> Settings:
    """The method-specific settings that this family uses, with their defaults."""
    declared = get_family(family).settings
    return own_settings("prompt") | own_settings("lora") if declared is None else declared


def all_own_settings() -> Settings:
    return {key: value for family in families() for key, value in own_settings(family).items()}


def known_methods() -> dict[str, Settings]:
    """Each method's name, with and without SPC, and the settings that the name fixes."""
    plain = {
        name: {"family": family, **fixed}
        for family, declared in families().items()
        for name, fixed in (declared.variants or {family: {}}).items()
    }
    trained = [name for name in plain if name not in UNTRAINED]
    return plain | {SPC + name: plain[name] | {"spc": True} for name in trained}


def method_settings(method: str) -> Settings:
    methods = known_methods()
    if method not in methods:
        raise UserError(f"There is no method {method}. {suggestion(method, methods)}")
    return methods[method]


def without_spc(method: str) -> str:
    return method.removeprefix(SPC)


def spc_twin(method: str) -> str:
    """The same method without SPC if it has it, and with SPC if it has not."""
    return without_spc(method) if method.startswith(SPC) else SPC + method


def spc_pairs(methods: Sequence[str]) -> list[tuple[str, str]]:
    """Each SPC method with the same method without SPC, where both are listed."""
    pairs = ((each, without_spc(each)) for each in methods if each.startswith(SPC))
    return [pair for pair in pairs if pair[1] in methods]


def method_name(method: str) -> str:
    """As tables show it."""
    family, *options = [method] if method in TITLES else without_spc(method).split("_")
    name = TITLES.get(family, family.capitalize()) + (f" ({', '.join(options)})" if options else "")
    return f"SPC+{name}" if method.startswith(SPC) else name


def module_name(family: str) -> str:
    get_family(family)
    return f"{__name__}.{ALIASES.get(family, family)}"


def load_build(family: str) -> Any:
    """The family's `build`. Its file is a plug-in, so it is imported by name."""
    return import_module(module_name(family)).build
