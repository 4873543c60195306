"""The problems, and their runs. Each run is kept, so the benchmark resumes."""

import gc
import gzip
import json
import random
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from promptrig.config.params import Params
from promptrig.config.resolve import Resolver
from promptrig.data.prepared import Row, write_prepared
from promptrig.files import read_json, scratch_folder, value_hash, write_json
from promptrig.runs.runner import Runner
from promptrig.scoring import Scorer
from promptrig.specs import RunSpec
from promptrig.tasks.text import TextTask

T5, PYTHIA = "google-t5/t5-small", "EleutherAI/pythia-70m"
VALIDATION_ROWS = 64
TEST_ROWS = {"rewrites": 200, "topics": 400}
TASKS: dict[str, dict[str, Any]] = {
    "rewrites": {"metric": "rouge2", "max_source_length": 32, "max_target_length": 20},
    "topics": {"metric": "accuracy", "max_source_length": 16, "max_target_length": 4},
}


class Problem(NamedTuple):
    task: str
    backbone: str
    method: str
    train_rows: int
    batch_size: int
    epochs: int
    # The search was designed without a look at these.
    held_out: bool = False

    @property
    def name(self) -> str:
        return f"{self.task}-{self.backbone.partition('/')[2]}-{self.method}"

    @property
    def steps(self) -> int:
        return self.train_rows // self.batch_size * self.epochs


PROBLEMS = (
    Problem("rewrites", T5, "lora", 120, 4, 2),
    Problem("rewrites", T5, "prompt_vocab", 200, 4, 2),
    Problem("topics", PYTHIA, "finetune", 200, 8, 2),
    Problem("topics", T5, "lora", 600, 4, 2),
    Problem("topics", T5, "finetune", 200, 8, 2, held_out=True),
    Problem("rewrites", "EleutherAI/pythia-14m", "lora", 1000, 2, 1, held_out=True),
)


class _Runner(Runner):
    def _untuned(self, *_: Any) -> dict[str, Any]:
        """It would load and test the untuned model in every run."""
        return {}


class Runs:
    def __init__(self, problem: Problem, data_dir: Path, folder: Path) -> None:
        self.problem, self._folder = problem, folder / problem.name
        self._data = self._folder / "data"
        if not (self._data / "manifest.json").exists():
            _prepare(problem, data_dir, self._data)

    def resolver(self, **params: Any) -> Resolver:
        problem = self.problem
        settings = TASKS[problem.task] | {
            "backbone": problem.backbone,
            "batch_size": problem.batch_size,
            "epochs": problem.epochs,
            "prompt_length": 8,
            "num_beams": 1,
            "precision": "fp32",
        }
        overrides = {problem.task: {"all": settings}}
        return Resolver(Params.model_validate({"profile": "own", "overrides": overrides} | params))

    def spec(self, seed: int, **settings: Any) -> RunSpec:
        return self.resolver().run(self.problem.task, self.problem.method, seed, **settings)

    def result(self, spec: RunSpec) -> dict[str, Any]:
        """The run's `record` and `history`, any `error`, and its CPU `seconds`."""
        # A trial's number only names it.
        named = spec.model_dump(mode="json", exclude_none=True, exclude={"trial"})
        path = self._folder / f"{value_hash([named, spec.trial is None])}.json"
        if not path.exists():
            runner, started = _Runner(TextTask(self._data, spec), code=""), time.process_time()
            with scratch_folder() as scratch:
                record = Scorer([self._data]).judged(runner.run(scratch / "run", False)).record
            outcome = {"error": record.error, "seconds": time.process_time() - started}
            stored = {"record": record.model_dump(mode="json"), "history": runner.history}
            write_json(path, stored | outcome)
            gc.collect()
        return dict(read_json(path))


def _prepare(problem: Problem, data_dir: Path, out: Path) -> None:
    if problem.task == "rewrites":
        # The two files share no conversation.
        seen = _shuffled(_turns(data_dir / "qrecc/qrecc_train.json.gz"))
        unseen = _shuffled(_turns(data_dir / "qrecc/qrecc_test.json.gz"))
    else:
        seen = unseen = _shuffled(_headlines(data_dir / "bbc2004/articles.jsonl.gz"))
    splits = {
        "test": list(islice(unseen, TEST_ROWS[problem.task])),
        "validation": list(islice(unseen, VALIDATION_ROWS)),
        "train": list(islice(seen, problem.train_rows)),
    }
    count = sum(map(len, splits.values()))
    write_prepared(out, splits, description=problem.task, read=count, dropped={}, inputs={})


def _shuffled(rows: list[Row]) -> Iterator[Row]:
    random.Random(0).shuffle(rows)
    return (row | {"id": str(number)} for number, row in enumerate(rows))


def _turns(path: Path) -> list[Row]:
    """Each question that has a history, followed by its conversation's first question."""
    return [
        {
            "source": f"{turn['Question']} | {turn['Context'][0]}",
            "target": turn["Rewrite"],
            "baseline": turn["Question"],
        }
        for turn in json.loads(gzip.decompress(path.read_bytes()))
        if turn["Context"]
    ]


def _headlines(path: Path) -> list[Row]:
    articles = map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
    topics = {article["title"]: article["domain"] for article in articles}
    return [
        {"source": title, "target": each, "baseline": "sport"} for title, each in topics.items()
    ]
