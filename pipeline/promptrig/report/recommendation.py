"""The table of which method to ship, and its advice in words."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from promptrig.claims.advice import (
    SEEDS_TO_SHIP,
    Advice,
    Candidate,
    State,
    baseline_alpha,
    cheapest_of_the_best,
    state_of,
)
from promptrig.claims.verdicts import DEFAULT_MARGIN, Measured, difference, has_failed
from promptrig.evaluation.health import CUT_OFF, DIVERGED, failures, summary
from promptrig.methods import method_name, without_loss
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Column, Table, metric_name
from promptrig.runs.folder import BYTES_PER_WEIGHT, RunFolder
from promptrig.search import USUAL_TRIALS

LEAD = "lead_of_recommended"
COSTS = [
    Column("Trained parameters", "trainable", ",.0f"),
    Column("Training seconds", "training_seconds", ",.0f"),
    Column("Peak memory (MB)", "peak_memory_mb", ",.0f"),
    Column("Predictions a second", "predictions_per_second", ",.1f"),
]

Runs = Sequence[RunFolder]


def recommend(
    table: Table, inputs: Inputs, runs: Mapping[str, Runs], baseline: tuple[str, str]
) -> Advice:
    """One of the rows in `runs`, whose test scores the table has already.

    `baseline` is the trivial answer's key and name.
    """
    metric = inputs.runs[0].spec.metric
    for row, seeds in inputs.rows().items():
        table.cells |= {(row, key): cell for key, cell in _details(inputs, seeds, metric).items()}
    values, margin = table.values(), inputs.margin or DEFAULT_MARGIN
    scores = {row: _measured(table.cells[row, metric]) for row in (*runs, baseline[0])}
    usable = [row for row in runs if not table.cells[row, metric].is_void]
    # Another system may have predicted the test set alone, and test data must not choose.
    unranked = [row for row in usable if (row, "validation") not in values]
    candidates = [
        _candidate(runs[row], values[row, "validation"], scores[row], inputs)
        for row in usable
        if row not in unranked
    ]
    candidates.sort(key=lambda each: -each.validation)
    chosen = cheapest_of_the_best(candidates, margin)
    leader = chosen.row
    rivals = [row for row in unranked if values[row, metric] > values[leader, metric] + margin]
    chosen = chosen._replace(unranked_rivals=rivals)
    state = state_of(chosen, scores[baseline[0]].estimate, len(runs))

    order = dict.fromkeys([leader, *(each.row for each in candidates), *runs])
    names = {row: method_name(row) for row in order} | {baseline[0]: baseline[1]}
    for row in [*(row for row in usable if row != leader), baseline[0]]:
        alpha = baseline_alpha(len(runs))
        if row in runs:
            alpha = inputs.family.alpha(runs[leader][0].spec, runs[row][0].spec, metric)
        lead = difference(scores[leader], scores[row], alpha)
        table.cells[row, LEAD] = Cell(lead.value, lead.low, lead.high, read_from=scores[row].runs)
    for row in runs:
        table.cells[row, "recommended"] = Cell(int(row == leader and state != "none"))
    _lay_out(table, names, metric, runs, margin)
    if unranked:
        table.notes.append(
            f"Without predictions for validation data, {', '.join(map(method_name, unranked))} "
            f"cannot be chosen. `{_rows_command(inputs)}` prints those rows."
        )

    lead_cell = table.cells[baseline[0], LEAD]
    standing = _standing(chosen, candidates[0], metric, margin)
    reason = _reason(state, chosen, runs[leader], standing, lead_cell, baseline[1])
    cost = "" if state == "none" else _cost(leader, runs[leader], values)
    command = _command(chosen, runs[leader], inputs) if state == "provisional" else ""
    return Advice(table.target, state, leader, names[leader], reason, cost, command)


def _measured(cell: Cell) -> Measured:
    assert cell.measured
    return cell.measured


def _candidate(runs: Runs, validation: float, test: Measured, inputs: Inputs) -> Candidate:
    """Cost is counted in weights, since times and memory change from run to run."""
    spec, trainable = runs[0].spec, runs[0].record.parameters.trainable
    # Each row's total has its method's weights too, so the least is the backbone's own.
    size: float = min(
        run.record.parameters.total
        for run in inputs.where(backbone=spec.backbone)
        if not run.record.error
    )
    if not spec.backbone:
        size = 0 if trainable else math.inf
    cost = (size, trainable, spec.in_context, bool(spec.loss))
    return Candidate(
        row=spec.row,
        validation=validation,
        cost=cost,
        test=test.estimate,
        searched=not spec.epochs or all(run.record.searched for run in runs),
        healthy=not has_failed(runs),
    )


def _details(inputs: Inputs, runs: Runs, metric: str) -> dict[str, Cell]:
    first, records = runs[0].record, [run.record for run in runs if not run.record.error]
    # What another system's predictions have cost is not known.
    is_ours = first.config.backbone or first.parameters.trainable
    values: dict[str, float] = {"trainable": first.parameters.trainable} if is_ours else {}
    if records and is_ours:
        timed = [record.prediction for record in records]
        values |= {
            "training_seconds": fmean(record.training.seconds for record in records),
            "peak_memory_mb": max(record.provenance.peak_memory_mb for record in records),
            "predictions_per_second": fmean(t.examples / t.seconds for t in timed),
        }
    cells = {key: Cell(value) for key, value in values.items()}
    validation = fmean(run.record.validation.get(metric, 0) for run in runs)
    if is_ours or first.validation:
        cells["validation"] = Cell(validation, read_from=[] if records else runs)
    for run in (run for run in runs if run.spec.is_seeded):
        score = inputs.score([run], metric).value
        cells[f"seed_{run.spec.seed}"] = Cell(score, read_from=[run] if run.record.error else [])
    return cells


def _lay_out(
    table: Table, names: Mapping[str, str], metric: str, runs: Mapping[str, Runs], margin: float
) -> None:
    seeds = sorted({run.spec.seed for each in runs.values() for run in each if run.spec.is_seeded})
    columns = [
        Column("Validation", "validation"),
        Column("Test points behind the first", LEAD, "z.2f", "z.1f"),
        *(Column(f"Test, seed {seed}", f"seed_{seed}") for seed in seeds),
        *COSTS,
    ]
    title = f"Which method to ship, by {metric_name(metric)}"
    table.lay_out(["Method"], {row: [name] for row, name in names.items()}, columns, title=title)
    table.notes.append(
        f"Of the methods within {margin:g} of the best mean score on validation data, the first "
        "has the smallest backbone, and then the fewest trained parameters. Its leads on test "
        "data are paired, and a row with a figure below zero is ahead of it. Its lead over the "
        f"trivial baseline has a {100 * (1 - baseline_alpha(len(runs))):.4g}% interval, which "
        "corrects for the choice among methods. One that a claim is about has that verdict's, and "
        "any other a 95% interval. Failed runs give none. "
        "Times are means over the seeds, and leave out loading and validation."
    )


def _standing(chosen: Candidate, best: Candidate, metric: str, margin: float) -> str:
    if chosen.validation == best.validation:
        return f"has the best {metric_name(metric)} on validation data"
    return (
        f"is the cheapest method within {margin:g} of the best {metric_name(metric)} on "
        f"validation data, which {method_name(best.row)} has"
    )


def _reason(
    state: State, chosen: Candidate, runs: Runs, standing: str, lead: Cell, trivial: str
) -> str:
    ends = "" if lead.low is None else f" ({lead.low:+z.1f} to {lead.high:+z.1f})"
    by = f"“{trivial}” on test data"
    amount = f"{lead.value:+z.1f} points{ends}"
    kinds = "; ".join(
        sorted({summary(each).lower() for run in runs for each in failures(run.record.warnings)})
    )
    failed = "" if chosen.healthy else f"it has a failed run ({kinds})"
    if state == "none":
        found = " and ".join(filter(None, (f"its lead is {amount}", failed)))
        return f"{method_name(chosen.row)} {standing}, but does not clearly beat {by}: {found}."
    doubts = []
    if not chosen.searched:
        doubts.append("its settings were not searched")
    if chosen.lacks_seeds:
        doubts.append("it has one seed" if len(runs) == 1 else f"it has only {len(runs)} seeds")
    if failed:
        doubts.append(failed)
    for rival in map(method_name, chosen.unranked_rivals):
        doubts.append(f"{rival}, without predictions for validation data, leads it on test data")
    reason = f"It {standing}, and leads {by} by {amount}"
    return f"{reason}, but {' and '.join(doubts)}." if doubts else f"{reason}."


def _cost(row: str, runs: Runs, values: Mapping[tuple[str, str], float]) -> str:
    if (row, "trainable") not in values:
        return "Its cost is not known here."
    weights, seconds, memory, speed = (values[row, column.key] for column in COSTS)
    predicts = f"predicts {speed:,.1f} rows a second"
    if not weights:
        return f"It needs no training and {memory:,.0f} MB of memory, and {predicts}."
    metric = runs[0].spec.metric
    best = max(runs, key=lambda run: run.record.validation[metric])
    time = (
        f"{seconds:.{0 if seconds >= 10 else 1}f} seconds"
        if seconds < 120
        else f"{seconds / 60:,.0f} minutes"
    )
    return (
        f"It trains {BYTES_PER_WEIGHT * weights / 1e6:,.2f} MB of weights in {time} with "
        f"{memory:,.0f} MB of memory, and {predicts}. Its best run on validation data is "
        f"{best.path.as_posix()}."
    )


def _rows_command(inputs: Inputs) -> str:
    return f"promptrig rows {inputs.target} --split validation"


def _command(chosen: Candidate, runs: Runs, inputs: Inputs) -> str:
    if chosen.unranked_rivals:
        return _rows_command(inputs)
    spec, seeds, changes = runs[0].spec, list(chosen.test.seeds), []
    kinds = {
        summary(each)
        for run in runs
        for each in failures(run.record.warnings)
        if not chosen.healthy
    }
    if not chosen.searched:
        changes.append(f"search.trials={USUAL_TRIALS}")
    if CUT_OFF in kinds:
        key = f"++overrides.{spec.task}.all.max_new_tokens"
        changes.append(f"{key}={2 * spec.max_new_tokens}")
    elif DIVERGED in kinds and chosen.searched:
        # The searched setting is unstable, so the search is held below it.
        rates = f"{spec.learning_rate / 10:.2g},{spec.learning_rate / 3:.2g}"
        key = f"++search.overrides.{spec.task}.{without_loss(spec.method)}.learning_rate"
        changes.append(f"'{key}=[{rates}]'")
    elif kinds and chosen.searched:
        # It has not learnt the task.
        changes.append(f"++overrides.{spec.task}.all.epochs={2 * spec.epochs}")
    if chosen.lacks_seeds:
        seeds += [seed for seed in range(SEEDS_TO_SHIP) if seed not in seeds]
        changes.append(f"'seeds=[{','.join(map(str, sorted(seeds[:SEEDS_TO_SHIP])))}]'")
    # In a checkout, no target would mean the papers' tables too.
    target = [] if inputs.profile == "own" else [f"own_table@{spec.task}"]
    return " ".join(["dvc exp run", *(f"-S {each}" for each in changes), *target])
