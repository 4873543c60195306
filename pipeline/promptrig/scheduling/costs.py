"""A stage's training steps and disk, before it runs. None stands for what cannot be known yet."""

import math
from collections.abc import Collection, Sequence
from itertools import permutations
from typing import NamedTuple

from promptrig.config.catalogue import DOMAINS
from promptrig.config.stages import Job, Stage
from promptrig.files import read_json
from promptrig.scheduling import amounts, planned
from promptrig.scheduling.project import Node

BYTES_A_WEIGHT = 4
# Two are kept, each with the weights, the best weights and Adam's two moments.
CHECKPOINT_BYTES_A_WEIGHT = 2 * 4 * BYTES_A_WEIGHT
# A run's record and history, or a table's files.
SMALL_FILES_BYTES = 100_000


class Disk(NamedTuple):
    kept: int
    # Only while the stage runs.
    checkpoints: int = 0


class Costs:
    def __init__(self, nodes: Sequence[Node], stale: Collection[Node]) -> None:
        self._amounts = amounts.Amounts(nodes, stale)

    def steps(self, node: Node) -> int | None:
        if (runs := self._runs(planned.planned(node))) is None:
            return None
        return sum(amounts.steps(job.spec, amount.train_rows) for job, amount in runs)

    def disk(self, node: Node) -> Disk | None:
        stage = planned.planned(node)
        if stage is None or (runs := self._runs(stage)) is None:
            return None
        if stage.step in ("prepare", "split"):
            return _data_disk(stage)
        if not runs:
            return Disk(SMALL_FILES_BYTES)
        # It imports torch, which a run that needs no preflight is spared.
        from promptrig.scheduling.backbones import trained_weights

        longest = max((job for job, _ in runs), key=lambda job: job.spec.prompt_length or 0)
        weighed = [longest, *(job for job, _ in runs if job.keep_weights)]
        counts = [count for job in weighed if (count := trained_weights(job.spec)) is not None]
        if len(counts) < len(weighed):
            return None
        texts = sum(amount.test_bytes + SMALL_FILES_BYTES for _, amount in runs)
        kept = round(texts) + BYTES_A_WEIGHT * sum(counts[1:])
        return Disk(kept, CHECKPOINT_BYTES_A_WEIGHT * max(counts))

    def _runs(self, stage: Stage | None) -> list[tuple[Job, amounts.Amount]] | None:
        jobs = planned.jobs(stage)
        if stage and stage.step == "train_domains" and jobs:
            if not self._amounts.is_prepared(jobs[0].data):
                return None
            jobs = _in_each_domain(jobs[0], transfers=bool(stage.args["transfer"]))
        runs = [(job, amount) for job in jobs if (amount := self._amounts.of(job))]
        return runs if len(runs) == len(jobs) else None


def _in_each_domain(job: Job, transfers: bool) -> list[Job]:
    domains = list(read_json(job.data / "domains.json"))
    ends = [end for _, end in permutations(domains, 2)] if transfers else domains
    return [job.model_copy(update={"data": job.data / "domains" / end}) for end in ends]


def _data_disk(stage: Stage) -> Disk | None:
    name = stage.args.get("reader", "analogy")
    if name == "own":
        return None
    tasks = DOMAINS if name == "domains" else [name]
    found = [amounts.official_amount(task, stage.args["spec"]) for task in tasks]
    return Disk(round(sum(each.train_bytes + 2 * each.test_bytes for each in found)))


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e5) / 10} MB"
