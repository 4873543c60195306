"""The commands that put a trained run to work: predict, evaluate and export."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from promptrig.cli.options import (
    Encoding,
    Group,
    Header,
    IdColumn,
    Metric,
    OutFile,
    Plugins,
    Run,
    SeveralReferences,
    TableFile,
    settings_in,
)
from promptrig.console import say
from promptrig.errors import UserError

if TYPE_CHECKING:
    from promptrig.runs.folder import RunFolder

OtherSource = Annotated[
    list[str] | None, Option(metavar="COL", help="In place of the run's input columns.")
]


def predict(
    ctx: Context,
    run: Run,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="A table, or one source a line. Default: standard input."),
    ] = None,
    source: OtherSource = None,
    lines: Annotated[bool, Option("--lines", help="Never take the input for a table.")] = False,
    out: OutFile = None,
    probability: Annotated[
        bool, Option("--probability", help="Add that of each predicted label.")
    ] = False,
    encoding: Encoding = None,
    header: Header = None,
    plugins: Plugins = None,
) -> None:
    """Print a table with a column of predictions, or an output for each line of text."""
    from promptrig.cli.predicting import predict_file

    opened = _open(run, plugins)
    changes = _changes(opened, **settings_in(ctx))
    path = None if file is None or str(file) == "-" else file.expanduser()
    predict_file(
        opened,
        path,
        out and out.expanduser(),
        source,
        lines,
        changes,
        encoding,
        header,
        probability,
    )


def evaluate(
    ctx: Context,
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
    encoding: Encoding = None,
    header: Header = None,
    plugins: Plugins = None,
) -> None:
    """Score a run on a new labelled file, beside the trivial baseline."""
    from promptrig.cli.evaluating import evaluate_file, print_estimates

    opened = _open(run, plugins)
    changes = _changes(opened, **settings_in(ctx), metric=metric)
    keys = {"source": source or None, "target": target, "group": group, "id": id, "header": header}
    reading = keys | {"several_references": several_references, "encoding": encoding}
    estimates = evaluate_file(opened, file.expanduser(), reading, changes, predictions)
    print_estimates(opened.spec.method, estimates, intervals)


def _open(run: Path, plugins: Path | None) -> "RunFolder":
    from promptrig.registry import load_plugins
    from promptrig.runs.folder import RunFolder

    if plugins:
        load_plugins(plugins)
    return RunFolder.open(run.expanduser())


def _changes(run: "RunFolder", **flags: Any) -> dict[str, Any]:
    from promptrig.config.validate import checked, flag

    changes = checked(flags, flags=True)
    if (run.spec.score_labels or not run.spec.backbone) and (
        unused := sorted(changes.keys() - {"metric"})
    ):
        raise UserError(f"This run chooses among labels, so it does not use {flag(unused[0])}.")
    return changes


def export(
    run: Run,
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    merge: Annotated[
        bool, Option("--merge", help="Fold an adapter into a plain transformers model.")
    ] = False,
    format: Annotated[
        str, Option(metavar="NAME", help="`mlflow` writes a model that MLflow serves.")
    ] = "transformers",
    plugins: Plugins = None,
) -> None:
    """Write a run as a folder that transformers, PEFT or MLflow loads."""
    # A wrong folder is reported before torch is imported.
    _open(run, plugins)

    from promptrig.export.folder import export_run

    export_run(run, folder, merge=merge, format=format)
    say(f"Exported. {folder / 'README.md'} shows how to load it.")
