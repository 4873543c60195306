"""Time promptrig against PEFT with transformers' Trainer. docs/performance.md has the method."""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from promptrig.console import say
from promptrig.environment import turn_telemetry_off
from promptrig.errors import UserError


def parse() -> argparse.Namespace:
    from benchmarks.speed.cases import CASES

    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--data-dir", help="as in params.yaml; without it, data is downloaded")
    parser.add_argument("--random", action="store_true", help="random weights and tokens, offline")
    parser.add_argument("--repeats", type=_positive, default=3, help="each has a seed of its own")
    parser.add_argument("--scale", type=_positive, default=1, help="times the examples")
    parser.add_argument("--precision", choices=("auto", "fp32", "bf16"), default="auto")
    parser.add_argument("--compile", action="store_true", help="turn our `compile` setting on")
    parser.add_argument("--peer-attention", choices=("sdpa", "eager"), help="for every case")
    options = parser.parse_args()
    if options.data_dir:
        options.data_dir = str(Path(options.data_dir).resolve())
    return options


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError("should be 1 or more")
    return int(text)


def compare(options: argparse.Namespace, scratch: Path) -> None:
    from benchmarks.speed import data, measuring, summary
    from benchmarks.speed.cases import CASES
    from benchmarks.speed.measuring import Trial, in_own_process
    from promptrig.models.hardware import choose_hardware
    from promptrig.runs.provenance import machine

    hardware = choose_hardware(options.precision)
    peak, measured, agreements, texts = 0.0, [], [], []
    for name in options.cases:
        # Again and again, since a shared machine can be slow for the whole of one measurement.
        peak = max(peak, in_own_process(measuring.peak_operations_a_second, options.precision))
        case = replace(CASES[name], batches=CASES[name].batches * options.scale)
        case = case.changed(precision=options.precision, compile=options.compile)
        if options.random:
            pool = data.random_pool(case)
        else:
            pool = data.real_pool(case, options.data_dir, scratch)
        examples = data.chosen(pool, case.batches, case.shots)
        usual = case.cpu_attention if hardware.device.type == "cpu" else "sdpa"
        sides, repeats = (None, options.peer_attention or usual), []
        for seed in range(options.repeats):
            found = {}
            # Neither side always goes first.
            for side in sides[:: -1 if seed % 2 else 1]:
                trial = Trial(case.changed(seed=seed), *examples, options.random, side)
                found[side] = in_own_process(measuring.measure, trial)
            repeats.append((found[sides[0]], found[sides[1]]))
        measured.append((case, repeats))
        say(" | ".join(summary.speed_row(case, repeats, peak)))
        if case.generates:
            texts.append(summary.same_text(case, repeats))
        else:
            untrained = in_own_process(measuring.untrained_loss, trial)
            agreements.append(summary.agreement_row(case, repeats, untrained))
            say(" | ".join(agreements[-1]))
    facts = machine(hardware.device)
    versions = [f"{name} {facts['versions'][name]}" for name in ("torch", "transformers", "peft")]
    print(
        f"{facts['device']}, {facts['threads']} threads, {hardware.precision}, with a measured "
        f"peak of {peak / 1e9:,.0f} GFLOP/s. {', '.join(versions)}. "
        f"{'Random' if options.random else 'Real'} weights and data, {options.repeats} repeats.",
        summary.table(summary.SPEED, [summary.speed_row(*each, peak) for each in measured]),
        *(["Validation loss:", summary.table(summary.AGREEMENT, agreements)] if agreements else []),
        *texts,
        sep="\n\n",
    )


if __name__ == "__main__":
    turn_telemetry_off()
    try:
        with TemporaryDirectory() as folder:
            compare(parse(), Path(folder))
    except UserError as error:
        say(f"Error: {error}")
        raise SystemExit(2) from None
