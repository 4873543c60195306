"""`promptrig run --dry`: the stale stages, and the steps and disk space that they would take."""

import math
from collections.abc import Collection, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from promptrig.config.catalogue import DOMAINS
from promptrig.files import read_json
from promptrig.scheduler.attempts import earlier_attempts
from promptrig.scheduler.dvc_adapter import Node
from promptrig.scheduler.stale import forecast, planned_jobs, planned_stage
from promptrig.schema import DomainArgs, Job, PrepareArgs, SplitArgs, Stage
from promptrig.specs import AnalogySplitSpec, DataSpec, OwnDataSpec, RunSpec, Sizes

BYTES_PER_TOKEN, ROW_OVERHEAD_BYTES = 5, 100
BYTES_PER_WEIGHT = 4
# Two checkpoints are kept. Each has the weights, the best weights and Adam's two moments.
CHECKPOINT_BYTES_PER_WEIGHT = 2 * 4 * BYTES_PER_WEIGHT
# A run's record and history, or a table's files.
SMALL_FILES_BYTES = 100_000
MAX_REASONS = 4


class DatasetStats(NamedTuple):
    """The size of a published data set, for estimates made before it is downloaded."""

    train_rows: float
    test_rows: float
    # Mean lengths, measured on a sample.
    source_tokens: int
    target_tokens: int


XSUM = DatasetStats(204_045, 11_334, 465, 28)
# The articles of each domain, in a sample of 356 XSum test articles.
DOMAIN_ARTICLES = dict(zip(DOMAINS, (100, 12, 7, 7, 6), strict=True))
OFFICIAL = {
    "qrecc": DatasetStats(0.9 * 63_501, 16_451, 109, 15),
    "xsum": XSUM,
    "qqp": DatasetStats(0.9 * 363_846, 40_430, 37, 2),
    "mrpc": DatasetStats(3_668, 1_725, 65, 2),
    "analogy": DatasetStats(1_500_000, 3_000, 25, 8),
    **{
        name: XSUM._replace(
            train_rows=XSUM.train_rows * count / 356, test_rows=XSUM.test_rows * count / 356
        )
        for name, count in DOMAIN_ARTICLES.items()
    },
}


class DataSize(NamedTuple):
    train_rows: float
    train_bytes: float
    test_bytes: float


class DiskUsage(NamedTuple):
    kept: int
    # This space is needed only while the stage runs.
    checkpoints: int = 0


def listing(nodes: Sequence[Node]) -> str:
    """A table of the stale stages, with the cost of each and the reason that it is stale."""
    if not (stale := forecast(nodes)):
        return "Every stage is up to date."
    costs, started = Costs(nodes, [each.node for each in stale]), earlier_attempts()
    to_run = [each.node for each in stale if not each.cached]
    steps = {node: costs.steps(node) for node in to_run}
    disks = {node: costs.disk(node) for node in to_run}
    rows = [("Stage", "Steps", "Disk", "Why")]
    for each in stale:
        node, more = each.node, len(each.reasons) - MAX_REASONS
        why = "; ".join(each.reasons[:MAX_REASONS]) + (f"; and {more} more" if more > 0 else "")
        if each.cached:
            action = "the cache restores it" if node.commands() else "it is recorded as it is"
            rows.append((node.name, "", "", f"{why}; {action}"))
            continue
        count, disk = steps[node], disks[node]
        why += "; an earlier `promptrig run` has started it" if node.name in started else ""
        counted = "?" if count is None else f"{count:,}" if count else ""
        rows.append((node.name, counted, size_text(disk.kept) if disk else "?", why))
    known = [disk for disk in disks.values() if disk]
    total = f"{len(to_run)} to run, {len(stale) - len(to_run)} from the cache"
    kept = size_text(sum(disk.kept for disk in known))
    rows.append(("Total", f"{sum(filter(None, steps.values())):,}", kept, total))
    notes = []
    if largest := max((disk.checkpoints for disk in known), default=0):
        notes.append(f"Checkpoints take up to {size_text(largest)} for each running stage.")
    if None in steps.values() or None in disks.values():
        notes.append("The totals leave out each ?, which needs prepared data or a model's size.")
    return "\n".join([*_aligned(rows), *notes])


class Costs:
    """Estimates for each stage, or None where they need data or a model that is missing."""

    def __init__(self, nodes: Sequence[Node], stale: Collection[Node]) -> None:
        self._data_sizes = _DataSizes(nodes, stale)

    def steps(self, node: Node) -> int | None:
        if (runs := self._runs(planned_stage(node))) is None:
            return None
        return sum(training_steps(job.spec, size.train_rows) for job, size in runs)

    def disk(self, node: Node) -> DiskUsage | None:
        stage = planned_stage(node)
        if stage is None or (runs := self._runs(stage)) is None:
            return None
        if isinstance(stage.args, PrepareArgs | SplitArgs):
            return _data_disk(stage.args.spec)
        if not runs:
            return DiskUsage(SMALL_FILES_BYTES)
        # Imported here, since a command without a preflight should not wait for torch.
        from promptrig.scheduler.backbones import trained_weights

        longest = max((job for job, _ in runs), key=lambda job: job.spec.prompt_length or 0)
        counted_jobs = [longest, *(job for job, _ in runs if job.keep_weights)]
        counts = [count for job in counted_jobs if (count := trained_weights(job.spec)) is not None]
        if len(counts) < len(counted_jobs):
            return None
        texts = sum(size.test_bytes + SMALL_FILES_BYTES for _, size in runs)
        kept = round(texts) + BYTES_PER_WEIGHT * sum(counts[1:])
        return DiskUsage(kept, CHECKPOINT_BYTES_PER_WEIGHT * max(counts))

    def _runs(self, stage: Stage | None) -> list[tuple[Job, DataSize]] | None:
        """The stage's runs, each with the size of its data."""
        jobs = planned_jobs(stage)
        if stage and isinstance(stage.args, DomainArgs) and jobs:
            if not self._data_sizes.is_prepared(jobs[0].data):
                return None
            jobs = _in_each_domain(jobs[0], transfers=bool(stage.args.transfer))
        runs = [(job, size) for job in jobs if (size := self._data_sizes.of(job))]
        return runs if len(runs) == len(jobs) else None


def training_steps(spec: RunSpec, train_rows: float) -> int:
    """The number of optimiser steps, without early stopping."""
    rows = math.ceil(round(train_rows * spec.train_share, 6)) if spec.shots is None else spec.shots
    return spec.epochs * math.ceil(rows / spec.batch_size)


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e5) / 10} MB"


class _DataSizes:
    """The size of each run's data: measured if it is prepared, and otherwise estimated."""

    def __init__(self, nodes: Sequence[Node], stale: Collection[Node]) -> None:
        self._stale_folders = [out for node in stale for out in node.outs]
        stages = filter(None, map(planned_stage, nodes))
        self._sizes: dict[Path, Sizes] = {
            stage.args.out: stage.args.spec
            for stage in stages
            if isinstance(stage.args, PrepareArgs | SplitArgs)
        }

    def of(self, job: Job) -> DataSize | None:
        """None for a user's own data that has not been prepared yet."""
        manifest = job.data / "manifest.json"
        if manifest.exists() and self.is_prepared(job.data):
            files = {path.stem: path.stat().st_size for path in job.data.glob("*.*")}
            train_bytes = files.pop("train", 0) + files.pop("validation", 0)
            rows = read_json(manifest)["splits"]["train"]["rows"]
            return DataSize(rows, train_bytes, sum(files.values()))
        if job.spec.task not in OFFICIAL:
            return None
        sizes = self._sizes.get(job.data) or self._sizes.get(job.data.parent, Sizes())
        return _official_size(job.spec.task, sizes)

    def is_prepared(self, folder: Path) -> bool:
        stale = any(folder.absolute().is_relative_to(out) for out in self._stale_folders)
        return folder.exists() and not stale


def _official_size(task: str, sizes: Sizes) -> DataSize:
    """The size of a published data set, within the plan's row limits in `sizes`."""
    known = OFFICIAL[task]
    train = min(known.train_rows, sizes.train_rows or math.inf)
    test = min(known.test_rows, sizes.test_rows or math.inf)
    row = BYTES_PER_TOKEN * (known.source_tokens + known.target_tokens) + ROW_OVERHEAD_BYTES
    return DataSize(train, train * row, test * row)


def _in_each_domain(job: Job, transfers: bool) -> list[Job]:
    domains = list(read_json(job.data / "domains.json"))
    ends = [end for _, end in permutations(domains, 2)] if transfers else domains
    return [job.model_copy(update={"data": job.data / "domains" / end}) for end in ends]


def _data_disk(spec: DataSpec | OwnDataSpec | AnalogySplitSpec) -> DiskUsage | None:
    if isinstance(spec, OwnDataSpec):
        return None
    name = spec.name if isinstance(spec, DataSpec) else "analogy"
    tasks = DOMAINS if name == "domains" else [name]
    if not OFFICIAL.keys() >= set(tasks):
        return None
    found = [_official_size(task, spec) for task in tasks]
    return DiskUsage(round(sum(each.train_bytes + 2 * each.test_bytes for each in found)))


def _aligned(rows: Sequence[tuple[str, str, str, str]]) -> list[str]:
    first, second, third = (max(len(row[column]) for row in rows) for column in range(3))
    return [f"{a:<{first}}  {b:>{second}}  {c:>{third}}  {why}" for a, b, c, why in rows]
