"""`promptrig run --dry`: the stale stages, and the steps and disk space that they would take."""

import math
from collections.abc import Collection, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from promptrig.config.catalogue import DOMAINS
from promptrig.files import read_json
from promptrig.scheduler import stale
from promptrig.scheduler.attempts import earlier_attempts
from promptrig.scheduler.dvc_adapter import Node
from promptrig.scheduler.stale import forecast, planned_stage
from promptrig.schema import DomainArgs, Job, PrepareArgs, SplitArgs, Stage
from promptrig.specs import AnalogySplitSpec, DataSpec, OwnDataSpec, RunSpec, Sizes


class Official(NamedTuple):
    train_rows: float
    test_rows: float
    # Means, of a sample.
    source_tokens: int
    target_tokens: int


XSUM = Official(204_045, 11_334, 465, 28)
# Of 356 test articles whose URLs were looked up.
DOMAIN_ARTICLES = dict(zip(DOMAINS, (100, 12, 7, 7, 6), strict=True))
OFFICIAL = {
    "qrecc": Official(0.9 * 63_501, 16_451, 109, 15),
    "xsum": XSUM,
    "qqp": Official(0.9 * 363_846, 40_430, 37, 2),
    "mrpc": Official(3_668, 1_725, 65, 2),
    "analogy": Official(1_500_000, 3_000, 25, 8),
    **{
        name: XSUM._replace(
            train_rows=XSUM.train_rows * count / 356, test_rows=XSUM.test_rows * count / 356
        )
        for name, count in DOMAIN_ARTICLES.items()
    },
}
BYTES_A_TOKEN, BYTES_AROUND_A_ROW = 5, 100


class Amount(NamedTuple):
    train_rows: float
    train_bytes: float
    test_bytes: float


def training_steps(spec: RunSpec, train_rows: float) -> int:
    """If it does not stop early."""
    rows = math.ceil(round(train_rows * spec.train_share, 6)) if spec.shots is None else spec.shots
    return spec.epochs * math.ceil(rows / spec.batch_size)


def official_amount(task: str, sizes: Sizes) -> Amount:
    """`sizes` are the most rows that the plan keeps."""
    known = OFFICIAL[task]
    train = min(known.train_rows, sizes.train_rows or math.inf)
    test = min(known.test_rows, sizes.test_rows or math.inf)
    row = BYTES_A_TOKEN * (known.source_tokens + known.target_tokens) + BYTES_AROUND_A_ROW
    return Amount(train, train * row, test * row)


class Amounts:
    def __init__(self, nodes: Sequence[Node], stale: Collection[Node]) -> None:
        self._stale_folders = [out for node in stale for out in node.outs]
        stages = filter(None, map(planned_stage, nodes))
        self._sizes: dict[Path, Sizes] = {
            stage.args.out: stage.args.spec
            for stage in stages
            if isinstance(stage.args, PrepareArgs | SplitArgs)
        }

    def of(self, job: Job) -> Amount | None:
        """None for a user's own data that is still to be prepared."""
        manifest = job.data / "manifest.json"
        if manifest.exists() and self.is_prepared(job.data):
            files = {path.stem: path.stat().st_size for path in job.data.glob("*.*")}
            train_bytes = files.pop("train", 0) + files.pop("validation", 0)
            rows = read_json(manifest)["splits"]["train"]["rows"]
            return Amount(rows, train_bytes, sum(files.values()))
        if job.spec.task not in OFFICIAL:
            return None
        sizes = self._sizes.get(job.data) or self._sizes.get(job.data.parent, Sizes())
        return official_amount(job.spec.task, sizes)

    def is_prepared(self, folder: Path) -> bool:
        stale = any(folder.absolute().is_relative_to(out) for out in self._stale_folders)
        return folder.exists() and not stale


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
        self._amounts = Amounts(nodes, stale)

    def steps(self, node: Node) -> int | None:
        if (runs := self._runs(stale.planned_stage(node))) is None:
            return None
        return sum(training_steps(job.spec, amount.train_rows) for job, amount in runs)

    def disk(self, node: Node) -> Disk | None:
        stage = stale.planned_stage(node)
        if stage is None or (runs := self._runs(stage)) is None:
            return None
        if isinstance(stage.args, PrepareArgs | SplitArgs):
            return _data_disk(stage.args.spec)
        if not runs:
            return Disk(SMALL_FILES_BYTES)
        # It imports torch, which a run that needs no preflight is spared.
        from promptrig.scheduler.backbones import trained_weights

        longest = max((job for job, _ in runs), key=lambda job: job.spec.prompt_length or 0)
        weighed = [longest, *(job for job, _ in runs if job.keep_weights)]
        counts = [count for job in weighed if (count := trained_weights(job.spec)) is not None]
        if len(counts) < len(weighed):
            return None
        texts = sum(amount.test_bytes + SMALL_FILES_BYTES for _, amount in runs)
        kept = round(texts) + BYTES_A_WEIGHT * sum(counts[1:])
        return Disk(kept, CHECKPOINT_BYTES_A_WEIGHT * max(counts))

    def _runs(self, stage: Stage | None) -> list[tuple[Job, Amount]] | None:
        jobs = stale.planned_jobs(stage)
        if stage and isinstance(stage.args, DomainArgs) and jobs:
            if not self._amounts.is_prepared(jobs[0].data):
                return None
            jobs = _in_each_domain(jobs[0], transfers=bool(stage.args.transfer))
        runs = [(job, amount) for job in jobs if (amount := self._amounts.of(job))]
        return runs if len(runs) == len(jobs) else None


def _in_each_domain(job: Job, transfers: bool) -> list[Job]:
    domains = list(read_json(job.data / "domains.json"))
    ends = [end for _, end in permutations(domains, 2)] if transfers else domains
    return [job.model_copy(update={"data": job.data / "domains" / end}) for end in ends]


def _data_disk(spec: DataSpec | OwnDataSpec | AnalogySplitSpec) -> Disk | None:
    if isinstance(spec, OwnDataSpec):
        return None
    name = spec.name if isinstance(spec, DataSpec) else "analogy"
    tasks = DOMAINS if name == "domains" else [name]
    if not OFFICIAL.keys() >= set(tasks):
        return None
    found = [official_amount(task, spec) for task in tasks]
    return Disk(round(sum(each.train_bytes + 2 * each.test_bytes for each in found)))


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e5) / 10} MB"


MAX_REASONS = 4


def listing(nodes: Sequence[Node]) -> str:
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
            fate = "the cache restores it" if node.commands() else "it is recorded as it is"
            rows.append((node.name, "", "", f"{why}; {fate}"))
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
        notes.append(f"Checkpoints take up to {size_text(largest)} for each stage under way.")
    if None in steps.values() or None in disks.values():
        notes.append("The totals lack each ?, which needs prepared data or a model's size.")
    return "\n".join([*_aligned(rows), *notes])


def _aligned(rows: Sequence[tuple[str, str, str, str]]) -> list[str]:
    first, second, third = (max(len(row[column]) for row in rows) for column in range(3))
    return [f"{a:<{first}}  {b:>{second}}  {c:>{third}}  {why}" for a, b, c, why in rows]
