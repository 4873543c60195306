"""The work of `promptrig predict`: a table gets a column, and a line of text gets a line."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from promptrig.console import say
from promptrig.data.fields import Number
from promptrig.data.prepared import Output
from promptrig.data.readers import TABLE_SUFFIXES, NotATable, decode_table, format_suffix
from promptrig.data.splitting import rows_text
from promptrig.data.tables import Table, has_columns
from promptrig.data.template import SOURCE, Input
from promptrig.data.text import decode_lines, read_bytes, read_standard_input
from promptrig.data.writers import check_writable, csv_lines, write_table
from promptrig.errors import UserError
from promptrig.runs.folder import RunFolder

COLUMN, PROBABILITY = "prediction", "probability"
# Enough to fill batches of similar length, and few enough that output flows.
ROWS_AT_ONCE = 4096
MAX_ROWS_NAMED = 20


def predict_file(
    run: RunFolder,
    file: Path | None,
    out: Path | None,
    source: Sequence[str] | None,
    as_lines: bool,
    changes: Mapping[str, Any],
    encoding: str | None,
    header: bool | None = None,
    probability: bool = False,
) -> None:
    """`changes` replace the run's own decoding settings."""
    if probability and not run.record.context.labels:
        raise UserError("--probability needs a run that chooses one label: see --score-labels.")
    if as_lines and (source or header is not None):
        raise UserError("--source and --header concern a table, so they do not go with --lines.")
    must_be_table = bool(source) or header is not None
    if header is None:
        # Any text has a column 0, so without --source only a table's own name asks for it.
        header = run.reads_header(source) or not (source or _is_named_as_table(file))
    inputs = run.inputs.read_from(source) if source else run.inputs
    content, name = (
        (read_bytes(file), str(file)) if file else (read_standard_input(), "Standard input")
    )
    if as_lines:
        read: Table | list[str] = decode_lines(content, name, encoding)
    else:
        read = _table_or_lines(content, name, inputs.columns, encoding, header, must_be_table)
    del content
    if isinstance(read, Table):
        table = read
        sources = [inputs.of_row(row) if inputs.joined(row) else None for row in read.fields]
        if empty := sources.count(None):
            say(f"{name} has {rows_text(empty)} with an empty source, and so an empty prediction.")
    else:
        table = Table([], [SOURCE], [[line] for line in read])
        sources = [inputs.of_line(line) if line.strip() else None for line in read]
    wanted = [COLUMN, PROBABILITY] if probability else [COLUMN]
    outputs = (_cells(each)[: len(wanted)] for each in _outputs(run, sources, changes))
    if out:
        check_writable(table, out)
        write_table(table, [_new_column(table.names, each) for each in wanted], outputs, out)
        say(f"Wrote {rows_text(len(sources))} to {out}.")
    elif isinstance(read, Table):
        for line in csv_lines(table, [_new_column(table.names, each) for each in wanted], outputs):
            print(line)
    else:
        for output in outputs:
            print(*(" ".join(cell.splitlines()) for cell in output), sep="\t")


def _cells(output: Output) -> list[str]:
    """A row without a source has neither an answer nor its probability."""
    chance = (output.probabilities or {}).get(output.text)
    return [output.text, "" if chance is None else Number(f"{chance:.6f}")]


def _is_named_as_table(file: Path | None) -> bool:
    return file is not None and format_suffix(file) in (*TABLE_SUFFIXES, ".xlsx")


def _table_or_lines(
    content: bytes,
    name: str,
    columns: Sequence[str],
    encoding: str | None,
    header: bool,
    must_be_table: bool,
) -> Table | list[str]:
    try:
        return decode_table(content, name, columns, encoding, header)
    except NotATable as error:
        if must_be_table or error.looks_like_table:
            raise UserError(
                f"{error} Name the input with --source, or give --lines if each line is one source."
            ) from None
        return error.lines


def _outputs(
    run: RunFolder, sources: Sequence[Input | None], changes: Mapping[str, Any]
) -> Iterator[Output]:
    # Only now, so that a mistake in the file is reported before torch is imported.
    from promptrig.runs.trained import Predictor

    predictor, decoding, cut = Predictor(run), run.spec.model_copy(update=changes), []
    for first in range(0, len(sources), ROWS_AT_ONCE):
        chunk = dict(enumerate(sources[first : first + ROWS_AT_ONCE], first + 1))
        given = {number: source for number, source in chunk.items() if source is not None}
        found = predictor.answer(list(given.values()), decoding, "max_new_tokens" not in changes)
        outputs = dict(zip(given, found, strict=True))
        cut += [number for number, output in outputs.items() if output.cut_off]
        yield from (outputs.get(number, Output("")) for number in chunk)
        sys.stdout.flush()
    if cut:
        named = ", ".join(map(str, cut[:MAX_ROWS_NAMED]))
        more = f" and {len(cut) - MAX_ROWS_NAMED:,} more" if cut[MAX_ROWS_NAMED:] else ""
        say(
            f"Warning: {len(cut):,} of {len(sources):,} outputs are cut off before their end, "
            f"in row{'s' if cut[1:] else ''} {named}{more}. --max-new-tokens sets the limit."
        )


def _new_column(names: Sequence[str], wanted: str) -> str:
    candidates = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
    name = next(each for each in candidates if not has_columns(names, [each]))
    if name != wanted:
        say(f"The table has a column `{wanted}` already, so the new one is `{name}`.")
    return name
