"""Estimate a profile's training steps and GPU hours from its plan. Nothing is trained.

Run it in the checkout: python benchmarks/paper_cost.py paper
"""

import math
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path

from promptrig.config.resolve import load_profile
from promptrig.config.validate import edit_params
from promptrig.plan.build import draw_up
from promptrig.scheduler.dry_run import DOMAIN_ARTICLES, official_size, stage_runs
from promptrig.scheduler.probe import LOAD_SECONDS, WEIGHTS_LOADED_A_SECOND, Measurement
from promptrig.scheduler.timing import DataSize, Timer
from promptrig.schema import Job
from promptrig.search import training_steps
from promptrig.specs import RunSpec, Sizes

# A third of an A100's bf16 peak.
FLOPS = 100e12
# Launching a layer's kernels, forward and backward, takes at least this long.
LAYER_SECONDS = 0.0017
# A stage imports its libraries and starts CUDA.
START_SECONDS = 15
# Generation takes this many examples at once, and goes on until the longest has ended.
GENERATED_AT_ONCE, LONGEST_OVER_MEAN = 100, 2
# In millions, the weights of the encoder, the decoder and the output head. Then the layers.
SHAPES = {
    "facebook/bart-large": (151, 201, 51, 24),
    "facebook/bart-base": (42, 57, 39, 12),
    "google/t5-small-lm-adapt": (19, 25, 16, 16),
    "google/t5-xl-lm-adapt": (1158, 1560, 66, 48),
    "distilbert/distilgpt2": (0, 42, 39, 6),
}


class ModelledTimer(Timer):
    """With arithmetic in place of timed batches."""

    def rates_of(self, spec: RunSpec, size: DataSize) -> Measurement:
        """2 FLOP for each weight and token forward, 2 to pass gradients back, and 2 to train it."""
        encoder, decoder, head, layers = SHAPES[spec.backbone]
        assert isinstance(size.data, tuple)
        source, target = size.data
        prompt = (spec.prompt_length or 0) if spec.family == "prompt" else 0
        encoded = source + (prompt if spec.prompt_position in ("encoder", "both") else 0)
        read = (prompt if spec.prompt_position != "encoder" else 0) + (0 if encoder else source)
        # A sixth of the decoder's weights make cross-attention's keys and values from the source.
        of_source = encoder * encoded + (decoder / 6 * source if encoder else 0)
        of_target = (decoder + head) * target

        passes = 6 if spec.family in ("finetune", "causal") else 4
        passes += 2 if spec.gradient_checkpointing else 0
        work = (2 if spec.prompt_position == "decoder" else passes) * of_source
        work += passes * (decoder * read + of_target)
        launches = layers * LAYER_SECONDS
        at_once = min(spec.micro_batch_size or spec.batch_size, spec.batch_size)

        def answer(beams: int) -> float:
            # Decoding reads a cache for each product, so it gets a quarter of the speed.
            work = 2 * (of_source + decoder * read + 4 * beams * of_target)
            steps = min(LONGEST_OVER_MEAN * target, spec.max_new_tokens)
            return 1e6 * work / FLOPS + steps * launches / 3 / GENERATED_AT_ONCE

        return Measurement(
            load=LOAD_SECONDS + 1e6 * (encoder + decoder + head) / WEIGHTS_LOADED_A_SECOND,
            encode=0,
            train=max(1e6 * work / FLOPS, launches / at_once),
            answer={beams: answer(beams) for beams in (1, spec.num_beams)},
            rambling=LONGEST_OVER_MEAN,
        )


def costs(profile: str, params_file: Path) -> dict[str, list[tuple[int, float]]]:
    """By group, each run's steps and seconds."""
    with tempfile.TemporaryDirectory() as folder:
        with edit_params(copy := Path(shutil.copy(params_file, folder))) as params:
            params.update(profile=profile, seeds=load_profile(profile).seeds, allow_cpu=True)
            params.update(search={"trials": None}, own_tasks={})
        draft = draw_up(copy)
    limits = load_profile(profile).data

    def size_of(job: Job) -> DataSize:
        name = "domains" if job.spec.task in DOMAIN_ARTICLES else job.spec.task
        stated = limits[name].model_dump(include=set(Sizes.model_fields)) if name in limits else {}
        return official_size(job.spec.task, Sizes(**stated))

    timer, encoded, found = ModelledTimer(), set[Hashable](), defaultdict(list)
    for stage in draft.stages.values():
        runs = stage_runs(stage, lambda _: None, size_of) or []
        for job, size in runs:
            spec = job.spec
            task = "domains" if spec.task in DOMAIN_ARTICLES else spec.task
            group = (
                "trials" if spec.trial is not None else task if spec.kind == "main" else spec.kind
            )
            seconds = (timer.seconds(spec, size, encoded) or math.nan) + START_SECONDS / len(runs)
            found[group].append((training_steps(spec, size.train_rows), seconds))
    return found


def main(profile: str = "paper") -> None:
    groups = costs(profile, Path("params.yaml"))
    groups["all"] = [run for runs in groups.values() for run in runs]
    print("| Runs of | Runs | Steps | GPU hours |\n| --- | ---: | ---: | ---: |")
    for group, runs in groups.items():
        steps, seconds = map(sum, zip(*runs, strict=True))
        print(f"| {group} | {len(runs):,} | {steps:,} | {seconds / 3600:,.1f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
