"""Estimate the paper profile's training steps and GPU hours from its plan. Nothing is trained.

Run it in the checkout: python benchmarks/paper_cost.py
"""

import shutil
import tempfile
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path

from promptrig.config.validate import edit_params
from promptrig.plan.build import draw_up
from promptrig.scheduler.dry_run import DOMAIN_ARTICLES, OFFICIAL, trial_jobs
from promptrig.schema import SearchArgs
from promptrig.search import training_steps
from promptrig.specs import RunSpec

# A third of an A100's bf16 peak, and the time that launching a step's kernels takes at least.
FLOPS = 100e12
SHORTEST_STEP_SECONDS = 0.04
# The encoder's weights, the decoder's without the output head, and the head's, in millions.
WEIGHTS = {
    "facebook/bart-large": (151, 201, 51),
    "facebook/bart-base": (42, 57, 39),
    "google/t5-small-lm-adapt": (19, 25, 16),
    "google/t5-xl-lm-adapt": (1158, 1560, 66),
    "distilbert/distilgpt2": (0, 42, 39),
}


def step_seconds(spec: RunSpec) -> float:
    """2 FLOP for each weight and token forward, 2 more to pass gradients back, 2 to train it."""
    encoder, decoder, head = WEIGHTS[spec.backbone]
    _, _, source, target, _ = OFFICIAL[spec.task]
    prompt = (spec.prompt_length or 0) if spec.family == "prompt" else 0
    steers_encoder = spec.prompt_position in ("encoder", "both")
    passes = 6 if spec.family in ("finetune", "causal") else 4
    encoder_passes = 2 if spec.prompt_position == "decoder" else passes
    decoded = (
        target + (prompt if spec.prompt_position != "encoder" else 0) + (0 if encoder else source)
    )
    work: float = encoder_passes * encoder * (source + prompt * steers_encoder)
    # A sixth of the decoder's weights make cross-attention's keys and values from the source.
    work += passes * (decoder * decoded + head * target) + encoder_passes * decoder / 6 * source
    return max(1e6 * work * spec.batch_size / FLOPS, SHORTEST_STEP_SECONDS)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        params_file = Path(shutil.copy("params.yaml", folder))
        with edit_params(params_file) as params:
            params.update(profile="paper", allow_cpu=True)
        draft = draw_up(params_file)
    searches = [s.args.jobs for s in draft.stages.values() if isinstance(s.args, SearchArgs)]
    jobs = [job for job in chain(draft.jobs, *searches) if job.spec.paper != "own"]
    trials = [each for job in jobs for each in trial_jobs(job, OFFICIAL[job.spec.task].train_rows)]
    specs = [job.spec for job in (*draft.jobs, *trials) if job.spec.paper != "own"]
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for spec in (spec for spec in specs if spec.epochs):
        task = "domains" if spec.task in DOMAIN_ARTICLES else spec.task
        count = training_steps(spec, OFFICIAL[spec.task].train_rows)
        kind = spec.kind if spec.trial is None else "trials"
        for group in (task if kind == "main" else kind, "total"):
            seconds = round(count * step_seconds(spec))
            totals[group].update(runs=1, steps=count, seconds=seconds)
    print("| Runs of | Runs | Steps | GPU hours |\n| --- | ---: | ---: | ---: |")
    for group in sorted(totals, key=lambda name: name == "total"):
        total = totals[group]
        print(
            f"| {group} | {total['runs']} | {total['steps']:,} | {total['seconds'] / 3600:,.1f} |"
        )


if __name__ == "__main__":
    main()
