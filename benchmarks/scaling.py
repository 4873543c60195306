"""Time and memory at ten times the rows: python -m benchmarks.scaling"""

import csv
import random
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.prepare_xsum import ARTICLES, generate
from benchmarks.speed.measuring import in_own_process
from promptrig.config.params import Params
from promptrig.config.resolve import Resolver
from promptrig.data import user
from promptrig.data.datasets import xsum
from promptrig.environment import turn_telemetry_off
from promptrig.runs.provenance import peak_memory_mb
from promptrig.runs.runner import Runner
from promptrig.specs import DataSpec, OwnDataSpec
from promptrig.tasks.text import TextTask

WORDS = ("river", "stone", "light", "house", "green", "music", "paper", "north", "table", "cloud")

Work = Callable[[], object]


def preparing_xsum(folder: Path, rows: int) -> Work:
    generate(folder, rows / sum(ARTICLES.values()))
    spec = DataSpec(name="xsum", origin="folder", data_dir=str(folder))
    return lambda: xsum.prepare(spec, folder / "prepared")


def preparing_a_csv(folder: Path, rows: int) -> Work:
    rng = random.Random(0)
    with (folder / "rows.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["source", "target"])
        for words in (rng.choices(WORDS, k=12) for _ in range(rows)):
            writer.writerow([" ".join(words), " ".join(words[:4])])
    spec = OwnDataSpec(file=str(folder / "rows.csv"), source=("source",), target="target")
    return lambda: user.prepare(spec, folder / "prepared")


def training(folder: Path, rows: int) -> Work:
    """A whole run: loading, the encoder cache, an epoch, validation, generation and scoring."""
    preparing_a_csv(folder, rows)()
    settings = {
        "backbone": "google-t5/t5-small",
        "epochs": 1,
        "max_target_length": 8,
        "batch_size": 16,
    }
    params = Params(profile="own", overrides={"rows": {"all": settings}})
    task = TextTask(folder / "prepared", Resolver(params).run("rows", "prefix_dec_vocab", 0))
    return lambda: Runner(task, "").run(folder / "run")


def measure(set_up: Callable[[Path, int], Work], rows: int) -> tuple[float, int]:
    with TemporaryDirectory() as folder:
        work = set_up(Path(folder), rows)
        started = time.perf_counter()
        work()
        return time.perf_counter() - started, peak_memory_mb(torch.device("cpu"))


def main() -> None:
    turn_telemetry_off()
    print("| Work | Rows | Seconds | Peak MB |\n| --- | --- | --- | --- |")
    for set_up, rows in ((preparing_xsum, 10_000), (preparing_a_csv, 20_000), (training, 200)):
        few, many = (in_own_process(measure, set_up, count) for count in (rows, 10 * rows))
        print(
            f"| {set_up.__name__.replace('_', ' ').capitalize()} | {rows:,} to {10 * rows:,} "
            f"| {few[0]:.1f} to {many[0]:.1f} ({many[0] / few[0]:.1f}x) "
            f"| {few[1]:,} to {many[1]:,} ({many[1] / few[1]:.1f}x) |"
        )


if __name__ == "__main__":
    main()
