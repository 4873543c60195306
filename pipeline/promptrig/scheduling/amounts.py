"""How much data a run has: counted where it is prepared, and else from its official size."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from promptrig.config.catalogue import DOMAINS
from promptrig.config.run_specs import RunSpec
from promptrig.config.stages import Job
from promptrig.files import read_json
from promptrig.scheduling.planned import planned
from promptrig.scheduling.project import Node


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


def steps(spec: RunSpec, train_rows: float) -> int:
    """If it does not stop early."""
    rows = math.ceil(round(train_rows * spec.train_share, 6)) if spec.shots is None else spec.shots
    return spec.epochs * math.ceil(rows / spec.batch_size)


def official_amount(task: str, sizes: dict[str, Any]) -> Amount:
    """`sizes` are the most rows that the plan keeps."""
    known = OFFICIAL[task]
    train = min(known.train_rows, sizes.get("train_rows") or math.inf)
    test = min(known.test_rows, sizes.get("test_rows") or math.inf)
    row = BYTES_A_TOKEN * (known.source_tokens + known.target_tokens) + BYTES_AROUND_A_ROW
    return Amount(train, train * row, test * row)


class Amounts:
    def __init__(self, nodes: Sequence[Node], stale: Collection[Node]) -> None:
        self._stale_folders = [out for node in stale for out in node.outs]
        stages = filter(None, map(planned, nodes))
        data_stages = [stage for stage in stages if stage.step in ("prepare", "split")]
        self._sizes = {Path(stage.args["out"]): stage.args["spec"] for stage in data_stages}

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
        sizes = self._sizes.get(job.data) or self._sizes.get(job.data.parent, {})
        return official_amount(job.spec.task, sizes)

    def is_prepared(self, folder: Path) -> bool:
        stale = any(folder.absolute().is_relative_to(out) for out in self._stale_folders)
        return folder.exists() and not stale
