"""CPU time and peak memory of mining and of streaming: python benchmarks/mining.py TREES"""

import argparse
import multiprocessing
import resource
import string
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from promptrig.analogy.mining import mine_analogies
from promptrig.analogy.parsing import extract_phrases, read_trees
from promptrig.analogy.store import save_set, write_manifest
from promptrig.data.splitting import shuffle_key
from promptrig.data.text import read_lines
from promptrig.environment import turn_telemetry_off

COPIES = 10
STREAMED = 1_500_000
TRAINING_STEPS = 3


def phrases_of(trees: Path) -> list[str]:
    found = extract_phrases(read_trees("\n".join(read_lines(trees))), 2, 6)
    return sorted(found.phrases, key=lambda phrase: shuffle_key(0, phrase))


def scaled(phrases: list[str], scale: float, shared: Sequence[str]) -> list[str]:
    """A random share of the phrases, or copies of them that have only `shared` words in common."""
    if scale <= 1:
        return phrases[: round(scale * len(phrases))]
    return [
        " ".join(word if word in shared else word + letter for word in phrase.split())
        for letter in string.ascii_lowercase[: int(scale)]
        for phrase in phrases
    ]


def mine(trees: Path, scale: float, shared: Sequence[str] = ()) -> str:
    phrases = scaled(phrases_of(trees), scale, shared)
    started = time.process_time()
    mined = mine_analogies(phrases)
    seconds = time.process_time() - started
    counts = f"{len(phrases):,} phrases, {len(mined.analogies):,} analogies"
    return " ".join([f"{counts}: mining {seconds:.1f} s", *mined.notes])


def write_training_set(trees: Path, folder: Path) -> str:
    analogies = mine_analogies(phrases_of(trees)).analogies
    repeated = analogies[np.arange(STREAMED) % len(analogies)]
    write_manifest(folder, splits={"train": save_set(folder, "train", repeated)})
    return f"wrote {STREAMED:,} analogies"


def stream(folder: Path) -> str:
    """Start an epoch of `any_term` with the paper profile's model and batch size."""
    from promptrig.models.hardware import choose_hardware
    from promptrig.models.revisions import PINNED
    from promptrig.runs.model import build_model
    from promptrig.specs import RunSpec
    from promptrig.studies.analogy import METHODS as ANALOGY_METHODS
    from promptrig.tasks.analogy import AnalogyTask
    from promptrig.training.batches import Batch
    from promptrig.training.loop import train

    backbone = "facebook/bart-base"
    spec = RunSpec.model_validate(
        {"paper": "analogy", "profile": "paper", "task": "analogy", "method": "any_term"}
        | {"backbone": backbone, "backbone_revision": PINNED[backbone][1]}
        | {"batch_size": 64, "backbone_dropout": True, "precision": "fp32"}
        | ANALOGY_METHODS["any_term"]
    )
    loaded = build_model(spec)
    loaded.model.put_on(choose_hardware(spec.precision))
    examples = AnalogyTask(folder, spec).training_examples(loaded.tokenizer)
    before, started = peak_megabytes(), time.process_time()
    order = np.random.default_rng(0).permutation(len(examples))[:64_000]
    for indices in order.reshape(-1, spec.batch_size).tolist():
        examples.batch(indices, 0)
    rate, growth = len(order) / (time.process_time() - started), peak_megabytes() - before

    class FirstSteps:
        steps = 0

        def __len__(self) -> int:
            return len(examples)

        def batch(self, indices: Any, epoch: int) -> Batch:
            self.steps += 1
            if self.steps > TRAINING_STEPS:
                raise InterruptedError
            return examples.batch(indices, epoch)

    with suppress(InterruptedError):
        train(loaded.model, FirstSteps(), None, spec, lambda _: None)
    return f"{rate:,.0f} prompts a second in {growth:.0f} MB more, then {TRAINING_STEPS} steps"


def peak_megabytes() -> float:
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e6


def measured(work: Callable[..., str], *arguments: Any) -> str:
    result = work(*arguments)
    return f"{result}; in all {time.process_time():.1f} s, peak {peak_megabytes():.0f} MB"


def report(work: Callable[..., str], *arguments: Any) -> None:
    # A process of its own, since a peak never falls.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        print(process.submit(measured, work, *arguments).result(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", type=Path)
    parser.add_argument("--stream", action="store_true", help="measure training, on bart-base")
    arguments = parser.parse_args()
    turn_telemetry_off()
    if arguments.stream:
        with TemporaryDirectory() as scratch:
            report(write_training_set, arguments.trees, Path(scratch))
            report(stream, Path(scratch))
    else:
        for scale in (1 / COPIES, 1, COPIES):
            report(mine, arguments.trees, scale)
        # With a word in common, copies make analogies with each other, and pass the limit.
        report(mine, arguments.trees, COPIES, ["of"])


if __name__ == "__main__":
    main()
