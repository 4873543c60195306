"""A hash of the code that computes a stage's result, and of no other.

It starts from a few definitions, such as a stage's function, and follows every name that they use
through the package, the plug-ins and any code of the user's that those import. Comments, docstrings
and our own messages are left out. So is every entry of a table, such as `ARCHITECTURES`, but those
that the stage names: adding an entry changes no existing hash.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from promptrig.files import value_hash
from promptrig.registry import PLUGINS, plugin_folders

PACKAGE = Path(__file__).parent
# Their code counts only for a stage that starts from one of their definitions.
NOT_FOLLOWED = tuple(
    f"promptrig.{name}."
    for name in (
        # What they decide is in the plan: a stage's arguments, and the code that it starts from.
        *("schema.Stage", "registry", "settings", "models.refs", "models.revisions"),
        *("stages.jobs", "stages.search", "studies"),
        # They show, track, store or guard results.
        *("console", "environment", "errors", "fingerprint", "tracking", "files.staged"),
        *("files.staged_folder", "files.share_like", "models.loading.cache_first"),
        *("models.hardware.memory_for", "models.hardware.tune_allocation"),
        *("models.hardware._check_kernels", "models.hardware._check_fallback"),
        *("runs.processes", "runs.provenance", "runs.workdir", "stages.dvc_cache"),
        *("stages.train._announce", "stages.train._earlier_runs", "stages.train._workplace"),
        *("training.checkpointing.CheckpointFolder", "stopping"),
    )
)
DECLARE_FIELDS = ("promptrig.specs", "promptrig.schema")
# What a method or a loss says with these is in the plan, or plays no part in a run.
ONLY_DESCRIBE = (
    "title",
    "names",
    "defaults",
    "check",
    "notes",
    "has_key",
    "export",
    "export_files",
)
MESSAGE_CALLS = ("say", "progress", "memory_for")
# The sentences in a function, variable or argument with such a name are messages too.
MESSAGE_NAME = re.compile("(^|_)(notes?|warnings?|error|advice|title)$", re.IGNORECASE)
# Here they are the stage's output.
WRITES_PROSE = ("promptrig.report.", "promptrig.claims.")
ENTRY = re.compile(r"(?P<table>.+)\[(?P<key>.+)\]")


def dotted_name(definition: Any) -> str:
    """One that is made inside a function depends on the call, so its whole module stands for it."""
    module, name = definition.__module__, getattr(definition, "__qualname__", "").partition(".")[0]
    is_top_level = getattr(sys.modules.get(module), name, None) is definition
    return f"{module}.{name}" if is_top_level else module


def fingerprint(uses: Iterable[str]) -> str:
    """`uses` are dotted names of definitions, or of a table's entries: `module.TABLE[key]`.

    It raises LookupError for a name that the code does not have.
    """
    uses = list(uses)
    entries = [found for name in uses if (found := ENTRY.fullmatch(name))]
    selected = {found["table"] for found in entries}
    for name in uses:
        if not _definition(name)[0]:
            raise LookupError(name)
    skipped = tuple(each for each in NOT_FOLLOWED if not any(n.startswith(each) for n in uses))
    hashes: dict[str, str] = {}
    while uses:
        name = uses.pop()
        if name not in hashes and name not in selected and not f"{name}.".startswith(skipped):
            hashes[name], used = _definition(name)
            uses.extend(used)
    return value_hash(hashes)


def is_current(uses: Iterable[str], code: str) -> bool:
    try:
        return fingerprint(uses) == code
    except LookupError:
        return False


@dataclass
class _Module:
    # The top-level statements that bind each name. Those that bind none are under "".
    statements: dict[str, list[ast.stmt]] = field(default_factory=dict)
    # What each imported name stands for, wherever in the file it is imported.
    imports: dict[str, set[str]] = field(default_factory=dict)


def _roots(top: str) -> list[Path]:
    """Where a top-level module lies, without a suffix. An installed library has no place here."""
    if top in ("promptrig", PLUGINS):
        return [PACKAGE] if top == "promptrig" else list(map(Path, plugin_folders()))
    found = None if top in sys.stdlib_module_names else PathFinder.find_spec(top)
    places = (found.submodule_search_locations or [str(found.origin)]) if found else []
    roots = [Path(place).with_suffix("") for place in places]
    return [root for root in roots if {"site-packages", "dist-packages"}.isdisjoint(root.parts)]


@cache
def _module(name: str) -> _Module | None:
    top, *rest = name.split(".")
    bases = [root.joinpath(*rest) for root in _roots(top)]
    files = [file for base in bases for file in (base.with_suffix(".py"), base / "__init__.py")]
    # On a disk that ignores case, the class `Prompt` would otherwise pass for prompt.py.
    found = (file for file in files if file.is_file() and file in file.parent.iterdir())
    if not (path := next(found, None)):
        return _Module() if any(base.is_dir() for base in bases) else None
    tree, module = ast.parse(path.read_bytes(), str(path)), _Module()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias, target in _imported(node, name if path.stem != "__init__" else f"{name}._"):
                module.imports.setdefault(alias, set()).add(target)
    for statement in tree.body[bool(ast.get_docstring(tree)) :]:
        for bound in _bound_names(statement):
            module.statements.setdefault(bound, []).append(statement)
    return module


def _imported(node: ast.Import | ast.ImportFrom, module: str) -> Iterator[tuple[str, str]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            parents = module.split(".")[: -node.level] if node.level else []
            yield (
                alias.asname or alias.name,
                ".".join(filter(None, (*parents, node.module, alias.name))),
            )
        else:
            first = alias.name.partition(".")[0]
            yield alias.asname or first, alias.name if alias.asname else first


def _bound_names(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import() | ast.ImportFrom():
            return []
        case ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return [name]
        case ast.Assign([ast.Tuple(parts)]) if all(isinstance(each, ast.Name) for each in parts):
            return list(map(ast.unparse, parts))
    # Any other statement may change what the module's names mean, so it counts for them all.
    return [""]


@cache
def _definition(dotted: str) -> tuple[str, list[str]]:
    """Its hash, and the dotted names that it uses. The hash is empty if there is no such name."""
    entry = ENTRY.fullmatch(dotted)
    dotted = entry["table"] if entry else dotted
    if not _roots(top := dotted.partition(".")[0]):
        return "" if top == PLUGINS else "a library's", []
    # A name that ends in a dot stands for a module's statements that bind nothing.
    if not dotted.endswith(".") and (whole := _module(dotted)):
        names = [*whole.statements, *(whole.imports if top != "promptrig" else ())]
        return "a module", [f"{dotted}.{name}" for name in names]
    home, _, name = dotted.rpartition(".")
    if not (module := _module(home)):
        return "", []
    statements = [each for key in (name, "") for each in module.statements.get(key, ())]
    trees: list[ast.AST] = list(statements)
    if entry:
        # Copies, since the whole table is hashed too, with its titles.
        trees = [deepcopy(value) for each in statements for value in _entries(each, entry["key"])]
        if not trees:
            return "", []
        trees += module.statements.get("", ())
    elif not statements and name not in module.imports:
        return "", []
    # A table that no entry selects is read by the report, which shows its titles.
    keeps_prose = f"{home}.".startswith(WRITES_PROSE) or (not entry and name == "DATASETS")
    trees = [_without_declarations(tree, home in DECLARE_FIELDS) for tree in trees]
    # A user's code follows no convention of ours, so any text in it may be a result.
    trees = [_WithoutMessages(keeps_prose, top == "promptrig").visit(tree) for tree in trees]
    used = sorted(
        {*module.imports.get(name, ())}.union(*(_used(tree, home, module) for tree in trees))
    )
    # Unlike ast.dump, ast.unparse does not change with the fields of each Python version.
    text = "\n".join([*map(ast.unparse, trees), *used])
    # The libraries that we use are not followed, even where they are installed to be edited.
    followed = [each for each in used if top != "promptrig" or each.startswith("promptrig.")]
    return hashlib.sha256(text.encode()).hexdigest(), followed


def _without_declarations(tree: ast.AST, has_fields: bool) -> ast.AST:
    """The value of a setting or of an unset field is in the plan, so a new one changes nothing."""
    if not isinstance(tree, ast.ClassDef):
        return tree
    decorators = (ast.unparse(each).partition("(")[0] for each in tree.decorator_list)
    is_extension = any(each.rpartition(".")[2] in ("method", "loss") for each in decorators)

    def declares(statement: ast.stmt) -> bool:
        match statement:
            case ast.AnnAssign(value=ast.Call(ast.Name("setting") | ast.Attribute(attr="setting"))):
                return True
            case ast.AnnAssign(value=None | ast.Constant(None)):
                return has_fields
        return is_extension and _label(statement) in ONLY_DESCRIBE

    tree.body = [each for each in tree.body if not declares(each)] or [ast.Pass()]
    return tree


def _entries(statement: ast.stmt, wanted: str) -> list[ast.expr]:
    table = getattr(statement, "value", None)
    pairs = zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ()
    return [value for key, value in pairs if isinstance(key, ast.Constant) and key.value == wanted]


def _used(node: ast.AST, home: str, module: _Module) -> set[str]:
    if isinstance(node, ast.Name):
        own = {f"{home}.{node.id}"} if node.id in module.statements else set()
        return own | module.imports.get(node.id, set())
    if isinstance(node, ast.Attribute):
        # Of a module, only this attribute is used.
        owners = _used(node.value, home, module)
        return {f"{each}.{node.attr}" if _module(each) else each for each in owners}
    return set().union(*(_used(child, home, module) for child in ast.iter_child_nodes(node)))


class _WithoutMessages(ast.NodeTransformer):
    def __init__(self, keeps_prose: bool, is_ours: bool) -> None:
        self._keeps_prose, self._is_ours = keeps_prose or not is_ours, is_ours
        self._in_message = False

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Raise(ast.Call() as error):
                error.args, error.keywords = [], []
            case ast.Call(ast.Name(name)) if name in MESSAGE_CALLS and self._is_ours:
                node.args = []
            case ast.Assert():
                node.msg = None
            case ast.FunctionDef() | ast.ClassDef() if ast.get_docstring(node) is not None:
                node.body = node.body[1:]
            case ast.JoinedStr() | ast.Constant(str()) if self._in_message:
                is_key = isinstance(node, ast.Constant) and " " not in str(node.value)
                return node if is_key else ast.Constant("")
            # A title of one word would pass for a key.
            case ast.keyword(str(name)) if name.endswith("title") and not self._keeps_prose:
                node.value = ast.Constant("")
        outer = self._in_message
        self._in_message |= not self._keeps_prose and bool(MESSAGE_NAME.search(_label(node)))
        self.generic_visit(node)
        self._in_message = outer
        return node


def _label(node: ast.AST) -> str:
    """The name that a node defines, assigns or appends to."""
    match node:
        case ast.FunctionDef(name) | ast.keyword(str(name)):
            return name
        case ast.Assign([target]) | ast.AnnAssign(target) | ast.AugAssign(target):
            return getattr(target, "id", getattr(target, "attr", ""))
        case ast.Call(ast.Attribute(target, "append")):
            return getattr(target, "id", getattr(target, "attr", ""))
    return ""
