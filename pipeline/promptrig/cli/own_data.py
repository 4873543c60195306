"""The commands for a user's own files: init, inspect and train."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from promptrig.cli.options import (
    Beams,
    Encoding,
    Group,
    IdColumn,
    Metric,
    Model,
    ScoreLabels,
    SeveralReferences,
    Source,
    TableFile,
    Target,
    TemplateText,
)
from promptrig.cli.scores import print_scores
from promptrig.console import say
from promptrig.errors import Stopped, UserError


def init(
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
    model: Model = None,
    encoding: Encoding = None,
    trials: Annotated[
        int, Option(metavar="N", min=0, max=1000, help="Learning rates to try for each method.")
    ] = 0,
    seeds: Annotated[
        int, Option(metavar="N", min=1, max=1000, help="Train with the seeds 0 to N - 1.")
    ] = 1,
) -> None:
    """Make a workspace in which `dvc repro` compares the methods on your data."""
    from promptrig.cli.checks import check_model, pairs_of, proposed_for_labels, task_of
    from promptrig.cli.standalone import model_location
    from promptrig.models.refs import find_model
    from promptrig.workspace.create import create_workspace

    columns = {"source": source or None, "target": target, "domain": domain, "group": group}
    columns["id"] = id
    if data is None and any(columns.values()):
        raise UserError("Columns need a file. Give --data too.")
    if data is not None and not ((source or template) and target):
        raise UserError("--data needs --source and --target. A --template may replace --source.")
    settings: dict[str, Any] = columns | {
        "template": template,
        "metric": metric or ("accuracy" if score_labels else "rouge2"),
        "score_labels": score_labels or None,
        "several_references": several_references,
        "backbone": None if model is None else model_location(model),
        "encoding": encoding,
    }
    if model is not None:
        find_model(settings["backbone"])
    if data is not None:
        pairs = list(pairs_of(given := task_of(data, **settings)))
        settings |= proposed_for_labels(given, pairs, metric)
        if model is not None:
            check_model(task_of(data, **settings), pairs)
        del pairs
    task = create_workspace(folder, data, settings, trials, seeds)
    say(f"Now run `dvc repro` in {folder}. The table will be results/own/tables/{task}.md.")


# JSON may hold these as they are, but some readers would end a line at them.
LINE_BREAKS = {ord(character): json.dumps(character)[1:-1] for character in "\x85\u2028\u2029"}


def inspect(
    file: TableFile,
    target: Target,
    source: Source = None,
    template: TemplateText = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Add its chat template and special tokens.")
    ] = None,
    max_source_length: Annotated[int | None, Option(metavar="N", help="With --model.")] = None,
    several_references: SeveralReferences = None,
    encoding: Encoding = None,
) -> None:
    """Print each row's source and target as the model will see them, in JSON Lines."""
    from promptrig.cli.checks import as_the_model_sees, task_of
    from promptrig.cli.standalone import model_location
    from promptrig.config.validate import checked

    backbone = None if model is None else model_location(model)
    keys = {"source": source, "template": template, "target": target, "encoding": encoding}
    settings = checked({"max_source_length": max_source_length}, flags=True)
    task = task_of(file, backbone=backbone, several_references=several_references, **keys)
    for pair in as_the_model_sees(task, **settings):
        print(json.dumps(pair, ensure_ascii=False).translate(LINE_BREAKS))


def _option(metavar: str | None, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


def train(
    file: TableFile,
    target: Target,
    method: Annotated[str, _option("NAME", "Such as spc_prompt_vocab, lora or finetune.")],
    out: Annotated[Path, _option("RUN", "The run's folder: new, empty, or an earlier run.")],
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
    initial_text: Annotated[str | None, _option("TEXT", "Where a _text method starts.")] = None,
    chat_template: Annotated[bool | None, _option(None, "The model's own, if it has one.")] = None,
    init_from: Annotated[Path | None, _option("RUN", "Start from this run's weights.")] = None,
    epochs: Annotated[int | None, _option("N", "Passes over the training rows.")] = None,
    batch_size: Annotated[int | None, _option("N", "Examples in a step.")] = None,
    micro_batch_size: Annotated[int | None, _option("N", "Examples in memory at once.")] = None,
    devices_per_run: Annotated[int | None, _option("N", "GPUs that share each step.")] = None,
    learning_rate: Annotated[float | None, _option("X", "The peak learning rate.")] = None,
    spc_learning_rate: Annotated[float | None, _option("X", "For the SPC heads alone.")] = None,
    spc_weight: Annotated[float | None, _option("X", "Of the SPC term. 1 is the paper's.")] = None,
    prompt_length: Annotated[int | None, _option("N", "Positions of a prompt or prefix.")] = None,
    prompt_position: Annotated[str | None, _option("SIDE", "encoder, decoder or both.")] = None,
    max_source_length: Annotated[int | None, _option("N", "In tokens.")] = None,
    max_target_length: Annotated[int | None, _option("N", "In tokens.")] = None,
    num_beams: Beams = None,
    seed: Annotated[int, _option("N", "Of weights and batch order, never of the splits.")] = 0,
    precision: Annotated[str | None, _option("NAME", "auto, fp32, tf32 or bf16.")] = None,
    backbone_dropout: Annotated[bool | None, _option(None, "Dropout in training.")] = None,
    gradient_checkpointing: Annotated[bool | None, _option(None, "Trade time for memory.")] = None,
    encoding: Encoding = None,
) -> None:
    """Train one method on your file, and print its test scores. Run it again to resume."""
    from promptrig.cli.checks import task_of
    from promptrig.cli.standalone import train_on_files
    from promptrig.config.validate import checked
    from promptrig.training.stopping import on_signals

    flags = {
        "initial_text": initial_text,
        "chat_template": chat_template,
        "epochs": epochs,
        "batch_size": batch_size,
        "micro_batch_size": micro_batch_size,
        "devices_per_run": devices_per_run,
        "learning_rate": learning_rate,
        "spc_learning_rate": spc_learning_rate,
        "spc_weight": spc_weight,
        "prompt_length": prompt_length,
        "prompt_position": prompt_position,
        "max_source_length": max_source_length,
        "max_target_length": max_target_length,
        "num_beams": num_beams,
        "seed": seed,
        "precision": precision,
        "backbone_dropout": backbone_dropout,
        "gradient_checkpointing": gradient_checkpointing,
    }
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
        **{key: str(path.expanduser().absolute()) for key, path in splits.items() if path},
    )
    try:
        with on_signals():
            settings = checked(flags, flags=True) | ({} if shots is None else {"shots": shots})
            run = train_on_files(task, method, model, settings, init_from, out)
    except Stopped as stop:
        say(str(stop))
        raise Exit(stop.status) from None
    say(f"Saved in {out}. Scores on {run.record['data']['rows']['test']:,} test rows:")
    baseline = run.record["baseline"]
    print_scores(method, {name: (value, baseline[name]) for name, value in run.metrics.items()})
    for warning in run.warnings:
        say(f"Warning: {warning}")
