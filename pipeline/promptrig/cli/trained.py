"""The commands that put a trained run to work: predict, evaluate and export."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from promptrig.cli.options import (
    Beams,
    Encoding,
    Group,
    Header,
    IdColumn,
    Metric,
    Run,
    SeveralReferences,
    TableFile,
)
from promptrig.console import say
from promptrig.errors import UserError

if TYPE_CHECKING:
    from promptrig.runs.folder import RunFolder

OtherSource = Annotated[
    list[str] | None, Option(metavar="COL", help="In place of the run's input columns.")
]


def predict(
    run: Run,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="A table, or one source a line. Default: standard input."),
    ] = None,
    source: OtherSource = None,
    lines: Annotated[bool, Option("--lines", help="Never take the input for a table.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new .csv, .jsonl, .parquet or .xlsx file.")
    ] = None,
    num_beams: Beams = None,
    max_new_tokens: Annotated[
        int | None, Option(metavar="N", help="Default: up to the end token.")
    ] = None,
    encoding: Encoding = None,
    header: Header = None,
) -> None:
    """Print a table with a column of predictions, or an output for each line of text."""
    from promptrig.cli.predicting import predict_file
    from promptrig.runs.folder import RunFolder

    opened = RunFolder.open(run.expanduser())
    changes = _changes(opened, num_beams=num_beams, max_new_tokens=max_new_tokens)
    path = None if file is None or str(file) == "-" else file.expanduser()
    predict_file(opened, path, out and out.expanduser(), source, lines, changes, encoding, header)


def evaluate(
    run: Run,
    file: TableFile,
    source: OtherSource = None,
    target: Annotated[str | None, Option(metavar="COL", help="In place of the run's.")] = None,
    group: Group = None,
    id: IdColumn = None,
    several_references: SeveralReferences = None,
    metric: Metric = None,
    intervals: Annotated[
        bool, Option("--intervals", help="Add the intervals to the TSV, as columns.")
    ] = False,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Save each row's output in a new JSON Lines file.")
    ] = None,
    num_beams: Beams = None,
    encoding: Encoding = None,
    header: Header = None,
) -> None:
    """Score a run on a new labelled file, beside the trivial baseline."""
    from promptrig.cli.evaluating import evaluate_file, print_estimates
    from promptrig.runs.folder import RunFolder

    opened = RunFolder.open(run.expanduser())
    changes = _changes(opened, num_beams=num_beams, metric=metric)
    keys = {"source": source or None, "target": target, "group": group, "id": id, "header": header}
    reading = keys | {"several_references": several_references, "encoding": encoding}
    estimates = evaluate_file(opened, file.expanduser(), reading, changes, predictions)
    print_estimates(opened.spec.method, estimates, intervals)


def _changes(run: "RunFolder", **flags: Any) -> dict[str, Any]:
    from promptrig.config.validate import checked, flag

    changes = checked(flags, flags=True)
    if run.spec.score_labels and (unused := sorted(changes.keys() - {"metric"})):
        raise UserError(f"This run chooses among labels, so it does not use {flag(unused[0])}.")
    return changes


def export(
    run: Run, folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")]
) -> None:
    """Write a run as a folder that transformers or PEFT loads."""
    from promptrig.runs.folder import RunFolder

    # A wrong folder is reported before torch is imported.
    RunFolder.open(run.expanduser())

    from promptrig.export.folder import export_run

    export_run(run, folder)
    say(f"Exported. {folder / 'README.md'} shows how to load it.")
