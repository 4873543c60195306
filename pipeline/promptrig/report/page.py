"""All that the report shows of one table, as its stage stores it in pages/<target>.json."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from promptrig.errors import UserError
from promptrig.files import check_format, read_json, write_text
from promptrig.report.glimpses import Glimpse
from promptrig.report.provenance import Provenance
from promptrig.report.sheet import Sheet

FORMAT = 1


@dataclass(frozen=True)
class Page:
    sheet: Sheet
    provenance: Provenance
    runs: list[Glimpse] = field(default_factory=list)
    # As SVG.
    figure: str = ""
    format: int = FORMAT


def write_page(path: Path, page: Page) -> None:
    write_text(path, TypeAdapter(Page).dump_json(page).decode())


def read_page(path: Path) -> Page:
    try:
        check_format(stored := read_json(path), FORMAT, path)
        return TypeAdapter(Page).validate_python(stored)
    except (FileNotFoundError, ValueError):
        raise UserError(f"{path} is missing or damaged. `dvc repro` builds it again.") from None
