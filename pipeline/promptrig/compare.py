"""`promptrig compare`: the paired difference between two runs, methods or DVC experiments."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from promptrig.config.catalogue import ANALOGY_METHODS
from promptrig.config.validate import read_params
from promptrig.console import say
from promptrig.environment import project_root
from promptrig.errors import UserError
from promptrig.evaluation.intervals import Estimate, interval, measure, weighted_sum
from promptrig.evaluation.metrics import get_metric
from promptrig.methods import known_methods
from promptrig.report.inputs import references_of, scale_of, score_run
from promptrig.runs.folder import RECORD, RunFolder

WORKSPACE = "workspace"
ANALOGY_SCORES = ("pa/accuracy", "unseen/accuracy", "sa/accuracy")

# One method's runs on one task: a run for each seed.
Runs = list[RunFolder]


class Difference(NamedTuple):
    """A line of the command's output. `difference` is a - b, and its interval is at 95%."""

    metric: str
    a: float
    b: float
    difference: float
    low: float
    high: float
    task: str
    method: str
    seeds: int


def compare(a: str, b: str, task: str | None = None, method: str | None = None) -> list[Difference]:
    """`task` and `method` select among the runs of two methods or experiments."""
    folders = [Path(name).expanduser() for name in (a, b)]
    methods = {*known_methods(), *ANALOGY_METHODS}
    with tempfile.TemporaryDirectory(prefix="promptrig-") as scratch:
        if any((path / RECORD).exists() for path in folders):
            pairs = [([RunFolder.open(folders[0])], [RunFolder.open(folders[1])])]
        elif {a, b} <= methods:
            pairs = _methods(a, b, _by_row(project_root(), task))
        else:
            roots = [_checked_out(name, Path(scratch, side)) for name, side in ((a, "a"), (b, "b"))]
            pairs = _experiments(a, b, *(_by_row(root, task, method) for root in roots))
        lines = [line for pair in pairs for line in _differences(*pair)]
    if any(line.seeds < 2 for line in lines):
        say("With one seed, an interval covers test examples alone. Another seed may differ more.")
    return lines


def _by_row(root: Path, task: str | None, method: str | None = None) -> dict[tuple[str, str], Runs]:
    """A project's main runs by task and method. Seeds that params.yaml has dropped are left out."""
    params = read_params(root / "params.yaml")[0]
    seeds, rows = {*params.seeds, *params.extra_seeds.seeds}, defaultdict(list)
    for record in sorted(root.glob(f"results/{params.profile}/runs/[!.]*/{RECORD}")):
        spec = (run := RunFolder.open(record.parent)).spec
        wanted = task in (None, spec.task, _task(run)) and method in (None, spec.method)
        if wanted and (spec.seed in seeds or spec.family == "untuned"):
            rows[_task(run), spec.method].append(run)
    return rows


def _task(run: RunFolder) -> str:
    """As it is named under `overrides`."""
    return "_".join(filter(None, (run.spec.task, run.spec.variant)))


def _methods(a: str, b: str, rows: dict[tuple[str, str], Runs]) -> list[tuple[Runs, Runs]]:
    tasks = [task for task, method in rows if method == a and (task, b) in rows]
    if not tasks:
        raise UserError(f"No task here has finished runs of both {a} and {b}. Run `dvc repro`.")
    return [(rows[task, a], rows[task, b]) for task in tasks]


def _experiments(
    a: str, b: str, ours: dict[tuple[str, str], Runs], theirs: dict[tuple[str, str], Runs]
) -> list[tuple[Runs, Runs]]:
    """The rows that the two trained differently. Those that they share have nothing to show."""
    pairs = [(runs, theirs[row]) for row, runs in ours.items() if row in theirs]
    if not pairs:
        raise UserError(f"{a} and {b} have no task and method in common.")
    differing = [pair for pair in pairs if len({frozenset(r.key for r in s) for s in pair}) > 1]
    if not differing:
        raise UserError(f"{a} and {b} have the same runs, so there is nothing to compare.")
    return differing


def _checked_out(revision: str, folder: Path) -> Path:
    """A project root with an experiment's params.yaml, records and predictions."""
    if revision == WORKSPACE:
        return project_root()
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    try:
        files = DVCFileSystem(str(project_root()), rev=revision)
        folder.mkdir()
        files.get_file("params.yaml", str(folder / "params.yaml"))
        runs = f"results/{read_params(folder / 'params.yaml')[0].profile}/runs"
        for name in files.glob(f"{runs}/*/*.json*"):
            (path := folder / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            files.get_file(name, str(path))
    except (DvcException, FileNotFoundError) as error:
        raise UserError(
            f"{revision} is no run folder, and no experiment or commit with results here: "
            f"{error}. Give two run folders, two methods, or two experiments of `dvc exp list`."
        ) from None
    return folder


def _differences(a: Runs, b: Runs) -> Iterator[Difference]:
    spec = a[0].spec
    a, b = _paired(a, b)
    names = ANALOGY_SCORES if spec.task_type == "analogy" else _scores(a[0], b[0])
    # A user's task may share a paper's data, and both sides need the same words.
    any_script = "own" in (spec.paper, b[0].spec.paper)
    for name in names:
        test_set = name.rpartition("/")[0]
        for run in (*a[1:], *b):
            if _examples(run, test_set) != _examples(a[0], test_set):
                raise UserError(
                    f"{a[0].spec.name} and {run.spec.name} have different test sets, so their "
                    "scores cannot be compared. They need the same data, data_seed and test_rows."
                )
        ours, theirs = _estimate(a, name, any_script), _estimate(b, name, any_script)
        difference = weighted_sum([(1, ours), (-1, theirs)])
        method = " - ".join(dict.fromkeys((spec.method, b[0].spec.method)))
        values = (ours.value, theirs.value, difference.value, *interval(difference))
        yield Difference(name, *values, _task(a[0]), method, max(len(a), len(b)))
    for run in (*a, *b):
        for warning in run.warnings:
            say(f"Warning: {run.spec.name}: {warning}")


def _paired(a: Runs, b: Runs) -> tuple[Runs, Runs]:
    """The seeds that both have. Two single runs are paired by example alone."""
    if len(a) == len(b) == 1 or "untuned" in (a[0].spec.family, b[0].spec.family):
        return a, b
    if not (seeds := {run.spec.seed for run in a} & {run.spec.seed for run in b}):
        raise UserError(f"The runs of {a[0].spec.search_name} have no seed in common.")
    return [r for r in a if r.spec.seed in seeds], [r for r in b if r.spec.seed in seeds]


def _scores(a: RunFolder, b: RunFolder) -> Sequence[str]:
    ours, theirs = (get_metric(r.spec.metric).columns or (r.spec.metric,) for r in (a, b))
    if a.spec.task_type == b.spec.task_type and ours != theirs:
        raise UserError(f"{a.spec.name} is scored by {ours[0]}, and {b.spec.name} by {theirs[0]}.")
    return ours


def _examples(run: RunFolder, test_set: str) -> list[Any]:
    """What identifies a test set. How an input is worded may differ, as in two templates."""
    if (run.spec.task_type == "analogy") != bool(test_set):
        return []
    rows = run.predictions(test_set)
    if test_set:
        return [row["terms"] for row in rows if row["position"] == "D"]
    return [(row.get("content_id", row["id"]), references_of(row)) for row in rows]


def _estimate(runs: Runs, name: str, any_script: bool) -> Estimate:
    test_set, _, metric = name.rpartition("/")
    scored = [score_run(run, test_set, any_script) for run in runs]
    seeds = [run.spec.seed for run in runs] if len(runs) > 1 else []
    scores = [each.scores[metric] for each in scored]
    return measure(scores, seeds, test_set, scored[0].groups, scale_of(runs[0], metric))
