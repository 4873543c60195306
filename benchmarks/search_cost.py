"""What a search of 8 trials costs, and how its choice compares with training all 8 to the end.

python benchmarks/search_cost.py DATA_DIR [METHOD]

It runs the pipeline's own stages on QReCC with flan-t5-small, and counts their CPU seconds.
"""

import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from promptrig.environment import turn_telemetry_off
from promptrig.files import write_json
from promptrig.runs.folder import RunFolder
from promptrig.search import Search
from promptrig.stages import launch

TRIALS, GRID_SEED, FRESH_SEEDS = 8, 100, (0, 1, 2)
TASK = {"dataset": "qrecc", "backbone": "google/flan-t5-small"}
ROWS = {"train_rows": 200, "validation_rows": 48, "test_rows": 48}
SETTINGS = {"max_source_length": 48, "max_target_length": 32, "batch_size": 4}


class Workspace:
    def __init__(self, data_dir: Path, method: str) -> None:
        self._method = method
        self._params = {
            "profile": "own",
            "data_dir": str(data_dir),
            "own_tasks": {"turns": TASK | ROWS},
            "own_methods": [method],
            "overrides": {"turns": {"all": SETTINGS}},
        }

    def stage(self, step: str, name: str, **params: Any) -> float:
        write_json(Path("params.yaml"), self._params | params)
        started = time.process_time()
        if launch.run(["plan_own"]) or launch.run([step, f"results/own/plan/{name}.json"]):
            sys.exit(1)
        return time.process_time() - started

    def search(self) -> tuple[float, Search]:
        name = f"turns-{self._method}"
        seconds = self.stage("search", f"search_own@{name}", search={"trials": TRIALS})
        return seconds, Search.open(Path(f"results/own/searches/{name}/{name}.search.json"))

    def train(self, learning_rate: float, seed: int) -> tuple[float, dict[str, Any]]:
        name = f"turns-{self._method}-{seed}"
        seconds = self.stage(
            "train", f"train_own@{name}", learning_rate=learning_rate, seeds=[seed]
        )
        return seconds, RunFolder.open(Path("results/own/runs", name)).record


def main(data_dir: str, method: str = "lora") -> None:
    turn_telemetry_off()
    # Before any clock starts, so that neither side pays for the imports.
    import promptrig.stages.train  # noqa: F401

    workspace = Workspace(Path(data_dir).resolve(), method)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["DVC_ROOT"] = folder
        workspace.stage("prepare", "prepare_own@turns")
        search_seconds, search = workspace.search()
        print(
            "learning rate\ttrial\tits cross-entropy\tits ROUGE-2\tROUGE-2 at the end", flush=True
        )
        seconds, scores = [], {}
        for trial in search.trials:
            rate = trial.settings["learning_rate"]
            taken, record = workspace.train(rate, GRID_SEED)
            seconds.append(taken)
            scores[rate] = record["validation"]["rouge2"]
            print(
                rate,
                trial.status,
                trial.cross_entropy,
                trial.score,
                scores[rate],
                sep="\t",
                flush=True,
            )
        run = fmean(seconds)
        runs = search_seconds / run
        print(f"The search took {search_seconds:.0f} s, {runs:.2f} runs of {run:.0f} s.")
        choices = {
            "search": search.chosen["learning_rate"],
            "grid": max(scores, key=scores.__getitem__),
        }
        tested = {
            rate: [workspace.train(rate, seed)[1]["metrics"]["rouge2"] for seed in FRESH_SEEDS]
            for rate in set(choices.values())
        }
    for name, rate in choices.items():
        mean, spread = fmean(tested[rate]), stdev(tested[rate])
        print(f"The {name} chose {rate:g}: test ROUGE-2 {mean:.2f}, deviation {spread:.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
