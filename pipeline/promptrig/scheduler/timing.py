"""How long a run takes on this machine, from a few timed batches of each kind of run.

The preflight runs this module as a script on the training hardware. Its argument is a file of
`STAGE_RUNS`, and it prints JSON: each stage's `Estimate`, and why any could not be timed.
"""

import gc
import json
import math
import sys
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pydantic import TypeAdapter

from promptrig.config.params import GPU_PROFILES
from promptrig.console import say
from promptrig.data.datasets.domains import DOMAINS
from promptrig.errors import UserError
from promptrig.files import read_json
from promptrig.specs import RunSpec

if TYPE_CHECKING:
    from promptrig.scheduler.probe import Measurement

# Starting a stage, recording it in DVC, and mirroring it to MLflow.
STAGE_SECONDS = 2.0
# Validation is the forward pass, which is this share of a step.
FORWARD_SHARE = 0.4
# A run usually asks the untuned model for this many outputs.
UNTUNED_EXAMPLES = 24


class DataSize(NamedTuple):
    train_rows: float
    train_bytes: float
    test_bytes: float
    validation_rows: float
    test_rows: float
    # The prepared data, or else the mean tokens of a source and of a target.
    data: Path | tuple[int, int]

    @classmethod
    def of(cls, folder: Path) -> "DataSize":
        files = {path.stem: path.stat().st_size for path in folder.glob("*.*")}
        train_bytes = files.pop("train", 0) + files.pop("validation", 0)
        splits = read_json(folder / "manifest.json")["splits"]
        rows = {name: each["rows"] for name, each in splits.items()}
        train, validation = rows.pop("train"), rows.pop("validation", 0)
        return cls(train, train_bytes, sum(files.values()), validation, sum(rows.values()), folder)


Runs = Sequence[tuple[RunSpec, DataSize]]
STAGE_RUNS = TypeAdapter(dict[str, Runs])


class Estimate(NamedTuple):
    """Of one stage. Its seconds are None if a run could not be timed."""

    seconds: float | None
    peak_mb: int


def probe_kind(spec: RunSpec) -> Hashable:
    """What runs must have in common to share a probe."""
    task = "domains" if spec.task in DOMAINS else spec.task
    return task, spec.cost_kind, spec.rows_per_pass


class Timer:
    """`at_once` stages would run side by side, each with `threads`."""

    def __init__(self, threads: int | None = None, at_once: int = 1) -> None:
        self.at_once, self._threads = at_once, threads
        self._rates: dict[Hashable, Measurement | None] = {}
        # Why a run could not be timed.
        self.problems: set[str] = set()

    def stage(self, runs: Runs, encoded: set[Hashable]) -> Estimate:
        times = [self.seconds(spec, size, encoded) for spec, size in runs]
        peaks = [rates.peak_mb for run in runs if (rates := self.rates_of(*run))]
        seconds = None if None in times else STAGE_SECONDS + sum(filter(None, times))
        return Estimate(seconds, max(peaks, default=0))

    def seconds(self, spec: RunSpec, size: DataSize, encoded: set[Hashable]) -> float | None:
        """`encoded` collects the data whose encoder outputs later runs will find in the cache."""
        if not (rates := self.rates_of(spec, size)):
            return None
        rows, epochs = spec.training_rows(size.train_rows), spec.epochs * (spec.step_share or 1)
        validation = spec.validation_rows(size.validation_rows) if spec.shots is None else 0
        checks = 1 + math.ceil(epochs * spec.validations_per_epoch) if epochs else 0
        seconds = rates.train * (rows * epochs + FORWARD_SHARE * checks * validation)
        if rates.encode and (data := (spec.task, spec.variant, spec.backbone)) not in encoded:
            encoded.add(data)
            seconds += rates.encode * rows
        answers, loads = 0.0 if spec.loss_only else validation, 1
        if spec.trial is None:
            answers += size.test_rows * (4 if spec.tests_all_positions else 1)
            if not spec.is_seeded:
                answers *= rates.rambling
            else:
                # A run compares itself with the untuned model.
                answers += min(UNTUNED_EXAMPLES, size.test_rows) * rates.rambling
                loads = 2
        seconds += rates.answer[spec.num_beams] * answers
        return loads * rates.load + seconds / spec.devices_per_run

    def rates_of(self, spec: RunSpec, size: DataSize) -> "Measurement | None":
        # Prompts within a factor of two share a probe, or Figure 3 alone would need dozens.
        length = round(math.log2(spec.tuning.virtual_tokens() or 1))
        kind = (probe_kind(spec), length)
        if kind not in self._rates:
            self._rates[kind] = self._probe(spec, size)
        elif (known := self._rates[kind]) and spec.num_beams not in known.answer:
            again = self._probe(spec, size)
            self._rates[kind] = again and again._replace(answer=known.answer | again.answer)
        return self._rates[kind]

    def _probe(self, spec: RunSpec, size: DataSize) -> "Measurement | None":
        # Only now, since a plan without training needs no probe.
        import torch

        from promptrig.runs.model import memory_shortfall
        from promptrig.scheduler.probe import measure

        if self._threads:
            torch.set_num_threads(self._threads)
        if (
            spec.profile in GPU_PROFILES
            and not spec.protocol.for_deployment
            and not torch.cuda.is_available()
        ):
            self.problems.add(f"The {spec.profile} profile is timed only on a GPU.")
            return None
        try:
            if shortfall := memory_shortfall(spec):
                raise UserError(shortfall)
            say(f"Timing {spec.family} on {spec.task}.")
            return measure(spec, size.data)
        except UserError as error:
            self.problems.add(str(error))
            return None
        finally:
            gc.collect()


def main(file: str) -> None:
    timer, encoded = Timer(), set[Hashable]()
    stages = STAGE_RUNS.validate_json(Path(file).read_bytes())
    estimates = {name: timer.stage(runs, encoded) for name, runs in stages.items()}
    print(json.dumps([estimates, sorted(timer.problems)]))


if __name__ == "__main__":
    main(sys.argv[1])
