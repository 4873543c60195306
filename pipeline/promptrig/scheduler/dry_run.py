"""`promptrig run --dry`: the stale stages, and the steps, time and disk space that they need."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from promptrig.data import user
from promptrig.data.datasets.domains import DOMAINS
from promptrig.data.subsets import smaller_folder
from promptrig.errors import UserError
from promptrig.files import read_json, scratch_folder
from promptrig.plan.code import reachable_type
from promptrig.runs.folder import BYTES_PER_WEIGHT
from promptrig.scheduler.attempts import earlier_attempts
from promptrig.scheduler.dvc_adapter import Node
from promptrig.scheduler.schedule import hours_taken
from promptrig.scheduler.stale import forecast, planned_stage
from promptrig.scheduler.timing import DataSize, Runs, Timer
from promptrig.schema import (
    DomainArgs,
    Job,
    PrepareArgs,
    SearchArgs,
    SplitArgs,
    Stage,
    planned_jobs,
)
from promptrig.search import expected_trials, training_steps
from promptrig.specs import AnalogySplitSpec, DataSpec, OwnDataSpec, RunSpec, Sizes

BYTES_PER_TOKEN, ROW_OVERHEAD_BYTES = 5, 100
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
    validation_rows: float


XSUM = DatasetStats(204_045, 11_334, 465, 28, 11_332)
# The articles of each domain, in a sample of 356 XSum test articles.
DOMAIN_ARTICLES = dict(zip(DOMAINS, (100, 12, 7, 7, 6), strict=True))
OFFICIAL = {
    "qrecc": DatasetStats(0.9 * 63_501, 16_451, 109, 15, 6_350),
    "xsum": XSUM,
    "qqp": DatasetStats(0.9 * 363_846, 40_430, 37, 2, 36_385),
    "mrpc": DatasetStats(3_668, 1_725, 65, 2, 408),
    "analogy": DatasetStats(1_500_000, 3_000, 25, 8, 1_000),
    **{
        name: XSUM._replace(
            train_rows=XSUM.train_rows * count / 356,
            test_rows=XSUM.test_rows * count / 356,
            validation_rows=XSUM.validation_rows * count / 356,
        )
        for name, count in DOMAIN_ARTICLES.items()
    },
}


class DiskUsage(NamedTuple):
    kept: int
    # This space is needed only while the stage runs.
    checkpoints: int = 0


def listing(nodes: Sequence[Node], timer: Timer | None = None) -> str:
    """A table of the stale stages, with the cost of each and the reason that it is stale."""
    if not (stale := forecast(nodes)):
        return "Every stage is up to date."
    to_run, started = [each.node for each in stale if not each.cached], earlier_attempts()
    with scratch_folder() as scratch:
        costs = Costs(nodes, [each.node for each in stale], scratch)
        steps = {node: costs.steps(node) for node in to_run}
        disks = {node: costs.disk(node) for node in to_run}
        times = {node: costs.seconds(node, timer) for node in to_run} if timer else {}
    rows = [("Stage", "Steps", "Disk", "Time" if timer else "", "Why")]
    for each in stale:
        node, more = each.node, len(each.reasons) - MAX_REASONS
        why = "; ".join(each.reasons[:MAX_REASONS]) + (f"; and {more} more" if more > 0 else "")
        if each.cached:
            action = "the cache restores it" if node.commands() else "it is recorded as it is"
            rows.append((node.name, "", "", "", f"{why}; {action}"))
            continue
        count, disk = steps[node], disks[node]
        why += "; an earlier `promptrig run` has started it" if node.name in started else ""
        counted = "?" if count is None else f"{count:,}" if count else ""
        taken = _duration(times[node]) if timer else ""
        rows.append((node.name, counted, size_text(disk.kept) if disk else "?", taken, why))
    known = [disk for disk in disks.values() if disk]
    total = f"{len(to_run)} to run, {len(stale) - len(to_run)} from the cache"
    kept = size_text(sum(disk.kept for disk in known))
    seconds = sum(filter(None, times.values()))
    taken = _duration(seconds) if timer else ""
    rows.append(("Total", f"{sum(filter(None, steps.values())):,}", kept, taken, total))
    notes = []
    if timer and None not in times.values():
        known_times = {node.name: each or 0 for node, each in times.items()}
        hours = hours_taken(to_run, known_times, timer.at_once)
        pace = f"{timer.at_once} stages at once" if timer.at_once > 1 else "one stage at a time"
        notes.append(f"This takes about {hours:,.2f} hours on this machine, with {pace}.")
    notes += sorted(timer.problems) if timer else []
    if largest := max((disk.checkpoints for disk in known), default=0):
        notes.append(f"Checkpoints take up to {size_text(largest)} for each running stage.")
    if None in (*steps.values(), *disks.values(), *times.values()):
        notes.append("The totals leave out each ?, which needs prepared data or a model's size.")
    return "\n".join([*_aligned(rows), *notes])


class Costs:
    """Estimates for each stage, or None where they need data or a model that is missing."""

    def __init__(
        self, nodes: Sequence[Node], stale: Collection[Node], scratch: Path | None = None
    ) -> None:
        """With a `scratch` folder, a user's files are prepared there if need be, to count them."""
        self._data_sizes = _DataSizes(nodes, stale, scratch)
        self._encoded: set[Hashable] = set()

    def runs(self, node: Node) -> Runs | None:
        runs = self._runs(planned_stage(node))
        return None if runs is None else [(job.spec, size) for job, size in runs]

    def seconds(self, node: Node, timer: Timer) -> float | None:
        runs = self.runs(node)
        return None if runs is None else timer.stage(runs, self._encoded).seconds

    def steps(self, node: Node) -> int | None:
        if (runs := self._runs(planned_stage(node))) is None:
            return None
        return sum(training_steps(job.spec, size.train_rows) for job, size in runs)

    def disk(self, node: Node) -> DiskUsage | None:
        stage = planned_stage(node)
        if stage is None or (runs := self._runs(stage)) is None:
            return None
        if isinstance(stage.args, PrepareArgs | SplitArgs):
            if isinstance(stage.args.spec, OwnDataSpec):
                if not (folder := self._data_sizes.prepared(stage.args.out)):
                    return None
                return DiskUsage(sum(each.stat().st_size for each in folder.rglob("*")))
            return _data_disk(stage.args.spec)
        if not runs:
            return DiskUsage(SMALL_FILES_BYTES)
        longest = max((job for job, _ in runs), key=lambda job: job.spec.tuning.virtual_tokens())
        counted_jobs = [longest, *(job for job, _ in runs if job.keep_weights)]
        counts = [count for job in counted_jobs if (count := trained_weights(job.spec)) is not None]
        if len(counts) < len(counted_jobs):
            return None
        texts = sum(size.test_bytes + SMALL_FILES_BYTES for _, size in runs)
        kept = round(texts) + BYTES_PER_WEIGHT * sum(counts[1:])
        return DiskUsage(kept, CHECKPOINT_BYTES_PER_WEIGHT * max(counts))

    def _runs(self, stage: Stage | None) -> list[tuple[Job, DataSize]] | None:
        return stage_runs(stage, self._data_sizes.prepared, self._data_sizes.of)


def trained_weights(spec: RunSpec) -> int | None:
    """The number of trainable parameters. None if the model is unavailable."""
    # Imported here, since a command without a preflight should not wait for torch.
    from promptrig.runs.model import trainable_weights

    try:
        return (
            trainable_weights(spec)
            if reachable_type(spec.backbone, spec.backbone_revision)
            else None
        )
    except UserError as error:
        raise UserError(f"{spec.name}: {error}") from error


def stage_runs(
    stage: Stage | None,
    prepared: Callable[[Path], Path | None],
    size_of: Callable[[Job], DataSize | None],
) -> list[tuple[Job, DataSize]] | None:
    """The stage's runs and trials, each with the size of its data. None if one is unknown."""
    jobs, args = planned_jobs(stage), stage and stage.args
    is_search = isinstance(args, SearchArgs)
    if jobs and (isinstance(args, DomainArgs) or (isinstance(args, SearchArgs) and args.domains)):
        if not (folder := prepared(jobs[0].data)):
            return None
        domains = list(read_json(folder / "domains.json"))
        if isinstance(args, DomainArgs) and args.transfer:
            domains = [end for _, end in permutations(domains, 2)]
        jobs = [*(jobs if is_search else []), *(jobs[0].in_domain(domain) for domain in domains)]
    runs = []
    for job in jobs:
        if not (size := size_of(job)):
            return None
        own = [] if is_search else [job]
        runs += [(each, size) for each in (*own, *trial_jobs(job, size.train_rows))]
    return runs


def trial_jobs(job: Job, train_rows: float) -> list[Job]:
    """One for each trial that the job's search is expected to train, at the job's own settings."""
    specs = expected_trials(job.spec, job.search, train_rows) if job.search else []
    return [job.model_copy(update={"spec": spec, "keep_weights": False}) for spec in specs]


def _duration(seconds: float | None) -> str:
    minutes, rest = divmod(int(seconds or 0), 60)
    return "?" if seconds is None else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e5) / 10} MB"


class _DataSizes:
    """The size of each run's data: measured if it is prepared, and otherwise estimated."""

    def __init__(
        self, nodes: Sequence[Node], stale: Collection[Node], scratch: Path | None
    ) -> None:
        self._stale_folders, self._scratch = [out for node in stale for out in node.outs], scratch
        stages = filter(None, map(planned_stage, nodes))
        self._specs: dict[Path, Sizes] = {
            stage.args.out: stage.args.spec
            for stage in stages
            if isinstance(stage.args, PrepareArgs | SplitArgs)
        }

    def of(self, job: Job) -> DataSize | None:
        """None for a user's own data that has not been prepared yet."""
        if (folder := self.prepared(job.data)) and (folder / "manifest.json").exists():
            return DataSize.of(folder)
        rows, whole = job.spec.train_rows, job.data.parent.parent
        if rows and job.data == smaller_folder(whole, rows):
            size = self.of(job.model_copy(update={"data": whole}))
            return size and size._replace(train_rows=min(rows, size.train_rows))
        sizes = self._specs.get(job.data) or self._specs.get(job.data.parent, Sizes())
        # A user's task may be on a built-in data set.
        task = job.spec.task if job.spec.task in OFFICIAL else getattr(sizes, "name", "")
        return official_size(task, sizes) if task in OFFICIAL else None

    def prepared(self, folder: Path) -> Path | None:
        """The folder itself if it is up to date, or else a copy from a user's files."""
        stale = any(folder.absolute().is_relative_to(out) for out in self._stale_folders)
        if folder.exists() and not stale:
            return folder
        for out, spec in self._specs.items():
            is_source = folder.is_relative_to(out)
            if self._scratch and is_source and isinstance(spec, OwnDataSpec) and spec.file:
                if not (self._scratch / out).exists():
                    user.prepare(spec, self._scratch / out)
                return self._scratch / folder
        return None


def official_size(task: str, sizes: Sizes) -> DataSize:
    """The size of a published data set, within the plan's row limits in `sizes`."""
    known = OFFICIAL[task]
    train = min(known.train_rows, sizes.train_rows or math.inf)
    validation = min(known.validation_rows, sizes.validation_rows or math.inf)
    # Analogies have three test sets of the given size.
    test = min(known.test_rows, (3 if task == "analogy" else 1) * (sizes.test_rows or math.inf))
    tokens = known.source_tokens, known.target_tokens
    row = BYTES_PER_TOKEN * sum(tokens) + ROW_OVERHEAD_BYTES
    return DataSize(train, train * row, test * row, validation, test, tokens)


def _data_disk(spec: DataSpec | AnalogySplitSpec) -> DiskUsage | None:
    name = spec.name if isinstance(spec, DataSpec) else "analogy"
    tasks = DOMAINS if name == "domains" else [name]
    if not OFFICIAL.keys() >= set(tasks):
        return None
    found = [official_size(task, spec) for task in tasks]
    return DiskUsage(round(sum(each.train_bytes + 2 * each.test_bytes for each in found)))


def _aligned(rows: Sequence[tuple[str, ...]]) -> list[str]:
    """The name is on the left, the numbers on the right, and an empty column is left out."""
    first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join(
            [
                name.ljust(first),
                *(n.rjust(w) for n, w in zip(numbers, widths, strict=True) if w),
                why,
            ]
        )
        for name, *numbers, why in rows
    ]
