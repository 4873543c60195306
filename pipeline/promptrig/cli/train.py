"""`promptrig train`: its flags, and what it prints."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from promptrig.cli.options import Beams, Source, Table, Target
from promptrig.console import say
from promptrig.errors import Stopped


def _option(metavar: str | None, text: str) -> Any:
    return Option(metavar=metavar, help=text, show_default=False)


def train(
    file: Table,
    source: Source,
    target: Target,
    method: Annotated[str, _option("NAME", "Such as spc_prompt_vocab, lora or finetune.")],
    out: Annotated[Path, _option("RUN", "The run's folder: new, empty, or an earlier run.")],
    model: Annotated[str | None, _option("NAME", "A BART or T5: a hub name or a folder.")] = None,
    test: Annotated[Path | None, _option("FILE", "Default: a tenth of FILE.")] = None,
    validation: Annotated[Path | None, _option("FILE", "Default: a tenth of FILE.")] = None,
    group: Annotated[str | None, _option("COL", "Keep each of its values in one split.")] = None,
    metric: Annotated[str | None, _option("NAME", "rouge2, rougeL, accuracy or f1.")] = None,
    init_from: Annotated[Path | None, _option("RUN", "Start from this run's weights.")] = None,
    epochs: Annotated[int | None, _option("N", "Passes over the training rows.")] = None,
    batch_size: Annotated[int | None, _option("N", "Examples in a step.")] = None,
    micro_batch_size: Annotated[int | None, _option("N", "Examples in memory at once.")] = None,
    devices_per_run: Annotated[int | None, _option("N", "GPUs that share each step.")] = None,
    learning_rate: Annotated[float | None, _option("X", "The peak rate.")] = None,
    spc_learning_rate: Annotated[float | None, _option("X", "The SPC heads' own rate.")] = None,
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
) -> None:
    """Train one method on your file, and print its test scores. Run it again to resume."""
    from promptrig.api.checks import checked
    from promptrig.cli.training import Files, train_on_files
    from promptrig.training.stopping import on_signals

    flags = {
        "metric": metric,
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
    files = Files(file, validation, test, tuple(source), target, group)
    try:
        with on_signals():
            run = train_on_files(files, method, model, checked(flags, flags=True), init_from, out)
    except Stopped as stop:
        say(str(stop))
        raise Exit(stop.status) from None
    say(f"Saved in {out}. Scores on {run.record['data']['rows']['test']:,} test rows:")
    print("metric", method, "baseline", sep="\t")
    for name, value in run.metrics.items():
        print(name, f"{value:.2f}", f"{run.record['baseline'][name]:.2f}", sep="\t")
    for warning in run.warnings:
        say(f"Warning: {warning}")
