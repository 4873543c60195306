"""`promptrig compare`: the paired difference between two runs, methods or DVC experiments."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from promptrig.claims.advice import at_full_size, baseline_alpha
from promptrig.claims.verdicts import Measured, difference
from promptrig.config.validate import read_params
from promptrig.console import say
from promptrig.data.datasets import DATASETS
from promptrig.environment import project_root
from promptrig.errors import UserError, suggestion
from promptrig.evaluation.intervals import ALPHA
from promptrig.evaluation.metrics import get_metric
from promptrig.methods import known_methods
from promptrig.runs.folder import RECORD, RunFolder
from promptrig.scoring import PLANNED, Scorer, as_planned, examples_of
from promptrig.studies import PAPERS, claim_family

WORKSPACE = "workspace"
# Tables have several names for the trivial baseline, and here each stands for the task's own.
BASELINES = {"baseline", "copy", "copy_source", "commonest_label"} | {
    entry.baseline_key for entry in DATASETS.values()
}
ANALOGY_SCORES = ("pa/accuracy", "unseen/accuracy", "sa/accuracy")

# One method's runs on one task: a run for each seed.
Runs = list[RunFolder]


class Difference(NamedTuple):
    """A line of the command's output. `difference` is a - b. Failed runs give no interval."""

    metric: str
    a: float
    b: float
    difference: float
    low: float | None
    high: float | None
    task: str
    method: str
    seeds: int
    # The interval's level, in percent.
    confidence: float


class Side(NamedTuple):
    runs: Runs
    # If this is named, the side is the trivial baseline on those runs' test set.
    baseline: str = ""


def compare(a: str, b: str, task: str | None = None, method: str | None = None) -> list[Difference]:
    """`task` selects among the runs of two methods or experiments, and `method` of experiments."""
    file = project_root() / "params.yaml"
    rows = {
        *known_methods(read_params(file)[0].variants if file.exists() else None),
        *(name for each in PAPERS for name in each.methods or ()),
        *BASELINES,
    }
    if any(map(_is_run, (a, b))):
        if task or method:
            raise UserError("Two run folders leave nothing for --task or --method to select.")
        lines = list(_differences(*(_folder(*pair) for pair in ((a, b), (b, a)))))
    elif {a.partition("/")[0], b.partition("/")[0]} <= rows:
        if method:
            raise UserError("--method selects among two experiments' runs. A and B are methods.")
        lines = [
            line for pair in _methods(a, b, task) for line in _differences(*pair, in_project=True)
        ]
    else:
        with tempfile.TemporaryDirectory(prefix="promptrig-") as scratch:
            roots = {}
            # An experiment may have a row's name. Beside one, the other name is the doubtful one.
            for name in sorted((a, b), key=lambda name: name in rows):
                try:
                    roots[name] = _checked_out(name, Path(tempfile.mkdtemp(dir=scratch)))
                except UserError:
                    if name in rows or not {a, b} & rows:
                        raise
                    raise UserError(
                        f"There is no method or baseline {name}. {suggestion(name, rows)}"
                    ) from None
            pairs = _experiments(a, b, *(_by_row(roots[name], task, method) for name in (a, b)))
            lines = [line for pair in pairs for line in _differences(*map(Side, pair))]
    if any(line.seeds < 2 for line in lines):
        say("With one seed, an interval covers test examples alone. Another seed may differ more.")
    if any(line.low is None for line in lines):
        say("A difference that rests on failed runs has no interval.")
    return lines


def _is_run(name: str) -> bool:
    return (Path(name).expanduser() / RECORD).exists()


def _open(folder: Path) -> RunFolder:
    """With the metric that its project's tables have."""
    run = RunFolder.open(folder.expanduser().absolute())
    return run.with_settings(dict(as_planned(run.spec, run.path)))


def _folder(name: str, other: str) -> Side:
    if name in BASELINES and not _is_run(name):
        return Side([_open(Path(other))], name)
    return Side([_open(Path(name))])


def _by_row(root: Path, task: str | None, method: str | None = None) -> dict[tuple[str, str], Runs]:
    """A project's main runs by task and method. Seeds that params.yaml has dropped are left out."""
    params = read_params(root / "params.yaml")[0]
    seeds, rows = {*params.seeds, *params.extra_seeds.seeds}, defaultdict(list)
    # With several backbones or sizes, a stage's folder holds a run for each.
    found = (
        root.glob(f"results/{params.profile}/runs/[!.]*/{each}{RECORD}") for each in ("", "[!.]*/")
    )
    for record in sorted(
        path for paths in found for path in paths if "-domains" not in path.parts[-3]
    ):
        spec = (run := _open(record.parent)).spec
        wanted = task in (None, spec.task, _task(run)) and method in (None, spec.method, spec.row)
        if wanted and (spec.seed in seeds or not spec.is_seeded):
            rows[_task(run), spec.row].append(run)
    return rows


def _task(run: RunFolder) -> str:
    """As it is named under `overrides`."""
    return "_".join(filter(None, (run.spec.task, run.spec.variant)))


def _methods(a: str, b: str, task: str | None) -> list[tuple[Side, Side]]:
    """On each task that has both. Either may be the trivial baseline."""
    rows, pairs = _by_row(project_root(), task), []
    for name in dict.fromkeys(name for name, _ in rows):
        sides = [
            Side(rows.get((name, other), []), this)
            if this in BASELINES
            else Side(rows.get((name, this), []))
            for this, other in ((a, b), (b, a))
        ]
        if all(side.runs for side in sides):
            pairs.append((sides[0], sides[1]))
    if not pairs:
        have = ", ".join(dict.fromkeys(row for _, row in rows)) or "none"
        raise UserError(
            f"No task here has finished runs of both {a} and {b}. Run `dvc repro`, or name "
            f"two of its rows: {have}."
        )
    return pairs


def _alpha(a: Side, b: Side, metric: str) -> float:
    """That of the project's own tables."""
    params, spec = read_params(project_root() / "params.yaml")[0], a.runs[0].spec
    if task := params.own_tasks.get(spec.task):
        params.own_tasks[spec.task] = task.model_copy(update={"metric": spec.metric})
    if a.baseline or b.baseline:
        rows = _by_row(project_root(), spec.task).values()
        largest = at_full_size([runs[0] for runs in rows])
        return baseline_alpha(len(largest)) if task else ALPHA
    return claim_family(params, spec.task).alpha(spec, b.runs[0].spec, metric)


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
        files.get_file("params.yaml", str(folder / "params.yaml"))
        results = f"results/{read_params(folder / 'params.yaml')[0].profile}"
        for name in (
            *files.glob(f"{results}/runs/**/*.json*"),
            *files.glob(f"{results}/plan/{PLANNED}"),
        ):
            (path := folder / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            files.get_file(name, str(path))
    except (DvcException, FileNotFoundError) as error:
        raise UserError(
            f"{revision} is no run folder, and no experiment or commit with results here: "
            f"{error}. Give two run folders, two methods, or two experiments of `dvc exp list`."
        ) from None
    return folder


def _differences(a: Side, b: Side, *, in_project: bool = False) -> Iterator[Difference]:
    spec = a.runs[0].spec
    ours, theirs = _paired(a.runs, b.runs)
    a, b = a._replace(runs=ours), b._replace(runs=theirs)
    names = ANALOGY_SCORES if spec.task_type == "analogy" else _scores(ours[0], theirs[0])
    for name in names:
        test_set = name.rpartition("/")[0]
        for run in (*ours[1:], *theirs):
            is_alike = run.spec.task_type == spec.task_type
            if not is_alike or examples_of(run.predictions(test_set)) != examples_of(
                ours[0].predictions(test_set)
            ):
                raise UserError(
                    f"{spec.name} and {run.spec.name} have different test sets, so their "
                    "scores cannot be compared. They need the same data, data_seed and test_rows."
                )
        first, second = _measured(a, b, name)
        alpha = _alpha(a, b, name) if in_project else ALPHA
        lead = difference(first, second, alpha)
        method = " - ".join(dict.fromkeys(s.baseline or s.runs[0].spec.row for s in (a, b)))
        yield Difference(
            *(name, first.estimate.value, second.estimate.value, lead.value, lead.low, lead.high),
            *(_task(ours[0]), method, max(len(ours), len(theirs)), 100 * (1 - alpha)),
        )
    for run in {run.path: run for run in (*ours, *theirs)}.values():
        for warning in run.record.warnings:
            say(f"Warning: {run.spec.name}: {warning}")


def _paired(a: Runs, b: Runs) -> tuple[Runs, Runs]:
    """The seeds that both have. Two single runs are paired by example alone."""
    if len(a) == len(b) == 1 or not (a[0].spec.is_seeded and b[0].spec.is_seeded):
        return a, b
    if not (seeds := {run.spec.seed for run in a} & {run.spec.seed for run in b}):
        raise UserError(f"The runs of {a[0].spec.search_name} have no seed in common.")
    return [r for r in a if r.spec.seed in seeds], [r for r in b if r.spec.seed in seeds]


def _scores(a: RunFolder, b: RunFolder) -> Sequence[str]:
    ours, theirs = (get_metric(r.spec.metric).columns or (r.spec.metric,) for r in (a, b))
    if a.spec.task_type == b.spec.task_type and ours != theirs:
        raise UserError(f"{a.spec.name} is scored by {ours[0]}, and {b.spec.name} by {theirs[0]}.")
    return list(dict.fromkeys([*ours, *(m for m in a.spec.metrics if m in b.spec.metrics)]))


def _measured(a: Side, b: Side, name: str) -> Iterator[Measured]:
    """Both sides, as the first one reads its examples: two templates may word inputs apart."""
    first = a.runs[0]
    tests = project_root().glob(f"results/{first.spec.profile}/data/**/test.jsonl")
    scorer = Scorer([path.parent for path in tests])
    # A user's task may share a paper's data, and both sides need the same words.
    protocol = max((side.runs[0].spec.protocol for side in (a, b)), key=lambda p: p.any_script)
    for runs, baseline in (a, b):
        # A table needs no such check, since DVC builds it from fresh runs alone.
        if len({run.record.provenance.code_hash for run in runs}) > 1:
            raise UserError(
                f"The seeds of {runs[0].spec.search_name} differ in code. Run `dvc repro`."
            )
        alike = [run.with_settings({"protocol": protocol}) for run in runs]
        estimate = scorer.estimate(alike, name, bool(baseline), first)
        # Two single runs are paired by example, whatever their seeds.
        if len(runs) == 1:
            estimate = replace(estimate, seeds=())
        yield Measured(estimate, () if baseline else runs)
