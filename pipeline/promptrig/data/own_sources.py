"""Where a user's own files are. The plan imports this, so it imports nothing heavy."""

from pathlib import Path

from promptrig.config.data_specs import OwnDataSpec
from promptrig.environment import in_project
from promptrig.errors import UserError, suggestion

MOST_NEIGHBOURS_NAMED = 20


def given_files(spec: OwnDataSpec) -> dict[str, str]:
    """The file of each split that has one, as the user wrote it."""
    names = {"train": spec.file, "validation": spec.validation_file, "test": spec.test_file}
    return {split: name for split, name in names.items() if name is not None}


def local_files(spec: OwnDataSpec) -> list[Path]:
    """The existing local files that preparing `spec` reads."""
    return [path for path in map(in_project, given_files(spec).values()) if path.is_file()]


def check_columns(spec: OwnDataSpec) -> None:
    """Refuse what is wrong before any file is read. Reading finds the columns themselves."""
    if (spec.file is None) == (spec.hub is None):
        raise UserError("A task of your own needs either `file` or `hub`, and not both.")
    if not spec.source:
        raise UserError("A task of your own needs at least one `source` column.")
    for path in map(in_project, given_files(spec).values()):
        if path.is_dir():
            raise UserError(f"{path} is a folder. Name a file in it.")
        if not path.is_file():
            raise UserError(f"{path} is missing.{_neighbours(path)}")


def _neighbours(path: Path) -> str:
    names = [other.name for other in path.parent.glob("[!.]*") if other.is_file()]
    return f" {suggestion(path.name, names)}" if 0 < len(names) <= MOST_NEIGHBOURS_NAMED else ""
