"""Which method to ship: it is chosen on validation data, and then compared on test data."""

from collections.abc import Sequence
from statistics import fmean

from promptrig.claims.verdicts import Measured
from promptrig.evaluation.health import STILL_IMPROVING, summary
from promptrig.evaluation.intervals import ALPHA, interval, weighted_sum
from promptrig.methods import method_name
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Column, Table, metric_name
from promptrig.runs.folder import RunFolder

LEAD = "lead_of_recommended"
COSTS = [
    Column("Trained parameters", "trainable", ",.0f"),
    Column("Training seconds", "training_seconds", ",.0f"),
    Column("Predictions a second", "predictions_per_second", ",.1f"),
]


def recommend(table: Table, inputs: Inputs, metric: str, baseline: tuple[str, str]) -> None:
    """The table has its test scores already. `baseline` is the trivial answer's key and name."""
    main = {"kind": "main", "variant": None}
    runs = {name: inputs.where(method=name, **main) for name in inputs.distinct("method", **main)}
    if not all(
        metric in run.record.get("validation", ()) for each in runs.values() for run in each
    ):
        table.notes.append("No method is recommended, since there is no validation data.")
        return
    for method, seeds in runs.items():
        table.cells |= {
            (method, key): cell for key, cell in _details(inputs, seeds, metric).items()
        }
    values = table.values()
    # Of equal scores, the smaller method wins.
    order = sorted(runs, key=lambda row: (-values[row, "validation"], values[row, "trainable"]))
    best, names = order[0], {row: method_name(row) for row in order} | {baseline[0]: baseline[1]}
    others = list(names)[1:]
    alpha = ALPHA / len(others)
    for row in others:
        table.cells[row, LEAD] = _lead(table.cells[best, metric], table.cells[row, metric], alpha)
    table.cells |= {(row, "recommended"): Cell(int(row == best)) for row in runs}
    seeds_shown = sorted(
        {run.spec.seed for each in runs.values() for run in each if _is_seeded(run)}
    )
    columns = [
        Column("Validation", "validation"),
        Column(f"Test lead of {names[best]}", LEAD, "+z.2f", "+z.1f"),
        *(Column(f"Seed {seed}", f"seed_{seed}") for seed in seeds_shown),
        *COSTS,
    ]
    title = f"Which method to ship, by {metric_name(metric)}"
    table.lay_out(["Method"], {row: [name] for row, name in names.items()}, columns, title=title)
    table.notes.append(
        f"The method to ship has the best mean score on validation data. Its leads on test data "
        f"are paired, with intervals at {100 * (1 - alpha):.4g}%, which corrects for "
        f"{len(others)} comparisons. Times are one run's, and leave out loading and validation."
    )
    leads = {names[row]: table.cells[row, LEAD] for row in others}
    table.recommendation = _advice(runs[best], metric, leads, baseline[1])


def _details(inputs: Inputs, runs: Sequence[RunFolder], metric: str) -> dict[str, Cell]:
    records = [run.record for run in runs]
    values = {
        "validation": fmean(record["validation"][metric] for record in records),
        "trainable": records[0]["parameters"]["trainable"],
        "training_seconds": fmean(record["training"]["seconds"] for record in records),
    }
    if timed := [record["prediction"] for record in records if "prediction" in record]:
        values["predictions_per_second"] = fmean(t["examples"] / t["seconds"] for t in timed)
    for run in runs:
        if _is_seeded(run) and (score := inputs.score([run], metric).value) is not None:
            values[f"seed_{run.spec.seed}"] = score
    return {key: Cell(value) for key, value in values.items()}


def _is_seeded(run: RunFolder) -> bool:
    return bool(run.spec.epochs) or run.spec.in_context


def _lead(ours: Cell, other: Cell, alpha: float) -> Cell:
    assert ours.measured and other.measured
    difference = weighted_sum([(1, ours.measured.estimate), (-1, other.measured.estimate)])
    measured = Measured(difference, other.runs)
    return Cell(difference.value, *interval(difference, alpha), measured)


def _advice(runs: Sequence[RunFolder], metric: str, leads: dict[str, Cell], trivial: str) -> str:
    name = method_name(runs[0].spec.method)
    best_run = max(runs, key=lambda run: run.record["validation"][metric])
    beats = [other for other, cell in leads.items() if (cell.low or 0) > 0]
    loses = [other for other, cell in leads.items() if (cell.high or 0) < 0]
    ties = [other for other in leads if other not in (*beats, *loses)]
    failures = {summary(each) for run in runs for each in run.warnings} - {STILL_IMPROVING}
    opening = f"Ship {name}. It has"
    if failures or trivial in loses:
        opening = f"No method is ready to ship. {name} has"
    sentences = [f"{opening} the best {metric_name(metric)} on validation data."]
    if failures:
        sentences.append(f"But its runs have warnings: {'; '.join(sorted(failures)).lower()}.")
    outcomes = {"beats": beats, "cannot be told apart from": ties, "loses to": loses}
    clauses = [f"it {verb} {_listed(rows)}" for verb, rows in outcomes.items() if rows]
    sentences.append(f"On test data {', and '.join(clauses)}.")
    if len(runs) == 1 and _is_seeded(runs[0]):
        sentences.append("This rests on one seed, and another may change it.")
    return " ".join([*sentences, f"Its best run on validation data is {best_run.spec.name}."])


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
