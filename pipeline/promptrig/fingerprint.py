"""A hash of what code does: its syntax trees and its imports', without comments or docstrings."""

import ast
import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from promptrig.files import value_hash

PACKAGE = Path(__file__).parent

# These show, track, store or guard results and never change one, so editing them retrains nothing.
WITHOUT_EFFECT = (
    "promptrig.console",
    "promptrig.environment",
    "promptrig.errors",
    "promptrig.fingerprint",
    "promptrig.models.hardware",
    "promptrig.models.hardware",
    "promptrig.runs.workdir",
    "promptrig.models.loading",
    "promptrig.runs.processes",
    "promptrig.runs.provenance",
    "promptrig.runs.workdir",
    "promptrig.tracking",
    "promptrig.training.checkpointing",
    "promptrig.training.stopping",
)


def fingerprint(modules: Iterable[str]) -> str:
    hashes: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in hashes:
            hashes[module], imported = _read(module)
            waiting.extend(imported)
    return value_hash(hashes)


def source_file(module: str) -> Path | None:
    base = PACKAGE.joinpath(*module.split(".")[1:])
    files = (base.with_suffix(".py"), base / "__init__.py")
    return next((path for path in files if path.is_file()), None)


@cache
def _read(module: str) -> tuple[str, list[str]]:
    path = source_file(module)
    if path is None:
        raise ModuleNotFoundError(module)
    tree = ast.parse(path.read_bytes(), str(path))
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    imported = [
        name
        for name in names
        if name.startswith("promptrig.")
        and not name.startswith(WITHOUT_EFFECT)
        and all(part.islower() for part in name.split("."))
        and source_file(name)
    ]
    # Unlike ast.dump, ast.unparse does not change with the fields of each Python version.
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), imported
