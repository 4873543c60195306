"""The commands for a user's own files: init, inspect and train."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from promptrig.cli.options import (
    Encoding,
    Group,
    Header,
    IdColumn,
    Metric,
    Model,
    ScoreLabels,
    SeveralReferences,
    Source,
    TableFile,
    Target,
    TemplateText,
    settings_in,
)
from promptrig.console import say
from promptrig.errors import UserError

if TYPE_CHECKING:
    from promptrig.config.params import Params


def init(
    ctx: Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the workspace goes.")],
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Your examples. Default: a small sample.")
    ] = None,
    source: Source = None,
    template: TemplateText = None,
    target: Annotated[str | None, Option(metavar="COL", help="The output column.")] = None,
    domain: Annotated[
        str | None, Option(metavar="COL", help="Adds few-shot transfer between its values.")
    ] = None,
    group: Group = None,
    id: IdColumn = None,
    several_references: SeveralReferences = None,
    metric: Metric = None,
    score_labels: ScoreLabels = False,
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A hub name or a folder. Repeat it to compare several."),
    ] = None,
    encoding: Encoding = None,
    header: Header = None,
    hours: Annotated[
        float | None, Option(metavar="H", help="Choose rows, trials and seeds to fit this time.")
    ] = None,
    trials: Annotated[
        int | None,
        Option(metavar="N", min=0, max=1000, help="Learning rates to start a search on."),
    ] = None,
    seeds: Annotated[
        int | None, Option(metavar="N", min=1, max=1000, help="Train with the seeds 0 to N - 1.")
    ] = None,
    probe: Annotated[
        bool, Option(help="Time a few steps, to say how long the study takes.")
    ] = True,
) -> None:
    """Make a workspace in which `dvc repro` compares the methods on your data."""
    from promptrig.cli.checks import check_as_a_run
    from promptrig.cli.standalone import model_location
    from promptrig.models.refs import find_model
    from promptrig.scheduler.sizing import size_study
    from promptrig.workspace.create import create_workspace

    if hours is not None and not (probe and 0 < hours < math.inf):
        raise UserError("--hours takes a number above 0, and does not go with --no-probe.")
    columns = {"source": source or None, "target": target, "domain": domain, "group": group}
    columns["id"] = id
    if domain and model and model[1:]:
        raise UserError("--domain goes with one --model.")
    if data is None and any(columns.values()):
        raise UserError("Columns need a file. Give --data too.")
    if data is not None and not ((source or template) and target):
        raise UserError("--data needs --source and --target. A --template may replace --source.")
    backbones = list(dict.fromkeys(map(model_location, model or ())))
    for backbone in backbones:
        find_model(backbone)
    settings: dict[str, Any] = (
        columns
        | settings_in(ctx)
        | {
            "template": template,
            "metric": metric,
            "score_labels": score_labels or None,
            "several_references": several_references,
            "backbone": backbones or None,
            "encoding": encoding,
            "header": header,
        }
    )

    def checked_and_sized(study: "Params", prepared: Path) -> "Params":
        (only,) = study.own_tasks.values()
        for backbone in only.backbones:
            check_as_a_run(only.model_copy(update={"backbone": backbone}), prepared)
        return size_study(study, prepared, hours, trials, seeds, probe)

    task = create_workspace(folder, data, settings, checked_and_sized)
    say(f"Now run `dvc repro` in {folder}. The table will be results/own/tables/{task}.md.")


# JSON may hold these as they are, but some readers would end a line at them.
LINE_BREAKS = {ord(character): json.dumps(character)[1:-1] for character in "\x85\u2028\u2029"}


def inspect(
    ctx: Context,
    file: TableFile,
    target: Target,
    source: Source = None,
    template: TemplateText = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Add its chat template and special tokens.")
    ] = None,
    tokens: Annotated[
        bool, Option("--tokens", help="Add input_ids and labels, as training uses them.")
    ] = False,
    metric: Metric = None,
    several_references: SeveralReferences = None,
    encoding: Encoding = None,
    header: Header = None,
) -> None:
    """Print each row's source and target as the model will see them, in JSON Lines."""
    from promptrig.cli.checks import as_the_model_sees, task_of
    from promptrig.cli.standalone import model_location
    from promptrig.config.validate import flag

    settings = settings_in(ctx)
    if model is None and (given := [*settings, *(["tokens"] if tokens else [])]):
        raise UserError(f"{flag(given[0])} concerns a model's tokens. Give --model too.")
    task = task_of(
        file,
        source=source,
        template=template,
        target=target,
        backbone=None if model is None else model_location(model),
        metric=metric,
        several_references=several_references,
        encoding=encoding,
        header=header,
    )
    for row in as_the_model_sees(task, tokens, settings):
        print(json.dumps(row, ensure_ascii=False).translate(LINE_BREAKS))


def _option(metavar: str | None, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


def train(
    ctx: Context,
    file: TableFile,
    target: Target,
    method: Annotated[str, _option("NAME", "Such as spc_prompt_vocab, lora or finetune.")],
    out: Annotated[Path, _option("RUN", "The run's folder: new or empty.")],
    source: Source = None,
    template: TemplateText = None,
    model: Model = None,
    test: Annotated[Path | None, _option("FILE", "Default: a tenth of FILE.")] = None,
    validation: Annotated[Path | None, _option("FILE", "Default: a tenth of FILE.")] = None,
    group: Group = None,
    id: IdColumn = None,
    several_references: SeveralReferences = None,
    metric: Metric = None,
    score_labels: ScoreLabels = False,
    shots: Annotated[int | None, Option(metavar="N", min=1, help="few_shot's examples.")] = None,
    init_from: Annotated[Path | None, _option("RUN", "Start from this run's weights.")] = None,
    seed: Annotated[
        int,
        Option(
            metavar="N", min=0, max=2**32 - 1, help="Of weights and batches, never of the splits."
        ),
    ] = 0,
    encoding: Encoding = None,
    header: Header = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run in --out.")] = False,
) -> None:
    """Train one method on your file, and print its test scores. Run it again to resume."""
    from promptrig.cli.checks import task_of
    from promptrig.cli.evaluating import print_scores
    from promptrig.cli.standalone import train_on_files
    from promptrig.stopping import on_signals

    splits = {"validation_file": validation, "test_file": test}
    task = task_of(
        file,
        source=source,
        template=template,
        target=target,
        group=group,
        id=id,
        several_references=several_references,
        metric=metric,
        score_labels=score_labels or None,
        encoding=encoding,
        header=header,
        **{key: str(path.expanduser().absolute()) for key, path in splits.items() if path},
    )
    settings = settings_in(ctx) | {"seed": seed} | ({} if shots is None else {"shots": shots})
    with on_signals():
        run = train_on_files(task, method, model, settings, init_from, out, overwrite)
    say(f"Saved in {out}. Scores on {run.record.data.rows['test']:,} test rows:")
    baseline = run.record.baseline
    print_scores(
        method, {name: (value, baseline[name]) for name, value in run.record.metrics.items()}
    )
    for warning in run.record.warnings:
        say(f"Warning: {warning}")
