"""The work of `promptrig predict`: a table gets a column, and a line of text gets a line."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path

from promptrig.console import say
from promptrig.data.readers import TABLE_SUFFIXES, NotATable, decode_table, format_suffix
from promptrig.data.splitting import rows_text
from promptrig.data.tables import Table, has_columns
from promptrig.data.template import Input
from promptrig.data.text import decode_lines, read_bytes, read_standard_input
from promptrig.errors import UserError
from promptrig.runs.folder import RunFolder

COLUMN = "prediction"
# Enough to fill batches of similar length, and few enough that output flows.
ROWS_AT_ONCE = 4096
# What a spreadsheet would compute. A plain number, such as the label -1, is no formula.
FORMULA = re.compile(r"(?![+-][0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?\Z)[=+\-@\t\r]")


def print_predictions(
    run: RunFolder,
    file: Path | None,
    source: Sequence[str] | None,
    as_lines: bool,
    num_beams: int | None,
    encoding: str | None,
) -> None:
    if as_lines and source:
        raise UserError("--source names a table's columns, so it does not go with --lines.")
    inputs = replace(run.inputs, source=tuple(source)) if source else run.inputs
    content, name = (
        (read_bytes(file), str(file)) if file else (read_standard_input(), "Standard input")
    )
    if as_lines:
        read: Table | list[str] = decode_lines(content, name, encoding)
    else:
        read = _table_or_lines(content, name, inputs.columns, encoding, must_be_table=bool(source))
    del content
    if not isinstance(read, Table):
        sources = [inputs.of_line(line) if line.strip() else None for line in read]
        for output in _outputs(run, sources, num_beams):
            print(" ".join(output.splitlines()))
        return
    sources = [inputs.of_row(row) if inputs.joined(row) else None for row in read.fields]
    if empty := sources.count(None):
        say(f"{name} has {rows_text(empty)} with an empty source, and so an empty prediction.")
    outputs = _outputs(run, sources, num_beams)
    # A model that cannot be loaded should leave no header behind.
    first = list(islice(outputs, 1))
    print(_csv_line([*read.names, _new_column(read.names)]))
    for row, output in zip(read.rows, chain(first, outputs), strict=True):
        print(_csv_line([*row, output]))


def _table_or_lines(
    content: bytes, name: str, columns: Sequence[str], encoding: str | None, must_be_table: bool
) -> Table | list[str]:
    try:
        return decode_table(content, name, columns, encoding)
    except NotATable as error:
        if must_be_table or format_suffix(Path(name)) in TABLE_SUFFIXES:
            raise UserError(
                f"{error} Name the input with --source, or give --lines if each line is one source."
            ) from None
        if error.looks_like_table:
            say(f"Warning: {error} So each line is taken as one source.")
        return error.lines


def _outputs(
    run: RunFolder, sources: Sequence[Input | None], num_beams: int | None
) -> Iterator[str]:
    # Only now, so that a mistake in the file is reported before torch is imported.
    from promptrig.runs.trained import Predictor

    predictor = Predictor(run)
    decoding = run.spec.model_copy(update={"num_beams": num_beams or run.spec.num_beams})
    for first in range(0, len(sources), ROWS_AT_ONCE):
        chunk = sources[first : first + ROWS_AT_ONCE]
        found = iter(predictor.answer([each for each in chunk if each is not None], decoding))
        yield from ("" if source is None else next(found).text for source in chunk)
        sys.stdout.flush()


def _new_column(names: Sequence[str]) -> str:
    candidates = (f"{COLUMN}_{number}" if number > 1 else COLUMN for number in count(1))
    name = next(each for each in candidates if not has_columns(names, [each]))
    if name != COLUMN:
        say(f"The table has a column `{COLUMN}` already, so the new one is `{name}`.")
    return name


def _csv_line(cells: Iterable[str]) -> str:
    line = io.StringIO()
    # With its own line end, csv quotes a cell that holds either of its two characters.
    csv.writer(line).writerow(f"'{cell}" if FORMULA.match(cell) else cell for cell in cells)
    return line.getvalue().removesuffix("\r\n")
