"""The analogy paper's tables of scores, and its examples with our models' answers."""

from collections.abc import Mapping
from itertools import product

from promptrig.report.comparison import headline
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Column, Table

SETS = {"pa": "PA", "sa": "SA", "unseen": "Unseen"}
SETS_NOTE = (
    "PA is the random test set of phrase analogies, SA the sentence analogies, and Unseen the "
    "phrase analogies whose patterns never occur in training."
)
SOLVER = "solver"
MODELS = {
    "gpt2": "GPT-2",
    "term_d": "BART, term D",
    "any_term": "BART, any term",
    "any_span": "BART, any span",
    "gpt2_bare": "GPT-2, bare",
    "any_term_bare": "BART, bare",
    SOLVER: "Symbolic solver",
}
TEMPLATES = {"symbolic": "A : B :: C : D", "textual": "A is to B as C is to D", "bare": "A B C D"}
POSITIONS = ("A", "B", "C", "D", "all")


def models(inputs: Inputs) -> Table:
    table = Table(inputs.target, "Solving A : B :: C : x, by model and masking scheme")
    rows = _by_set(table, inputs, {key: key for key in ("accuracy", "distance")})
    for row in rows:
        # The slides print this in place of an interval.
        cell = table.cells[row, "distance"]
        assert cell.measured and cell.high is not None
        table.cells[row, "distance_margin"] = Cell(cell.high - cell.measured.estimate.value)
    columns = [
        Column("Accuracy", "accuracy", ".1f"),
        Column("Distance", "distance", interval_format=".2f"),
        Column("\N{PLUS-MINUS SIGN}", "distance_margin"),
    ]
    table.lay_out(["Data", "Model"], rows, columns)
    table.notes.append("Distance is Levenshtein's, in characters, with its 95% margin.")
    headline(table, "analogy", "accuracy", ["pa/any_term", "sa/any_term"])
    return table


def positions(inputs: Inputs) -> Table:
    table = Table(inputs.target, "Accuracy by the masked term")
    rows = _by_set(table, inputs, {position: f"accuracy_{position}" for position in POSITIONS})
    table.lay_out(["Data", "Model"], rows, [Column(key, key, ".1f") for key in POSITIONS])
    table.notes.append("All is the share of analogies with each of the four terms right.")
    return table


def layers(inputs: Inputs) -> Table:
    table, rows = Table(inputs.target, "Accuracy by the layers that are tuned"), {}
    for choice in inputs.distinct("tuned_layers"):
        sides = choice or ("all", "all")
        names = [side.replace("_", " ").capitalize() for side in sides]
        rows["/".join(sides)] = (names, {"tuned_layers": choice})
    _by_run(table, inputs, ["Encoder", "Decoder"], rows)
    table.notes.append(
        "The All/All row also tunes the embeddings and the output head. No other does."
    )
    return table


def templates(inputs: Inputs) -> Table:
    table = Table(inputs.target, "Accuracy by the prompt's template")
    families = {"gpt2": ("GPT-2", "causal"), "bart": ("BART", "finetune")}
    rows = {
        f"{template}/{model}": ([shown, name], {"template": template, "family": family})
        for template, shown in TEMPLATES.items()
        for model, (name, family) in families.items()
    }
    _by_run(table, inputs, ["Template", "Model"], rows)
    return table


def examples(inputs: Inputs) -> Table:
    table = Table(inputs.target, "The slides' sentence analogies, with our models' answers")
    answers = {
        method: inputs.where(method=method)[0].predictions("examples")
        for method in inputs.distinct("method")
    }
    for position in "DA":
        asked = {m: [r for r in rows if r["position"] == position] for m, rows in answers.items()}
        asked = {method: rows for method, rows in asked.items() if rows}
        body = []
        for number, rows in enumerate(zip(*asked.values(), strict=True), 1):
            terms = dict(zip("ABCD", rows[0]["terms"], strict=True)) | {position: "x"}
            texts = {"question": "{A} : {B} :: {C} : {D}".format_map(terms)}
            texts["reference"] = rows[0]["reference"]
            texts |= {method: row["prediction"] for method, row in zip(asked, rows, strict=True)}
            table.cells |= {
                (f"{number}/{position}", key): Cell(text) for key, text in texts.items()
            }
            body.append(list(texts.values()))
        header = ["Question", "Reference", *(MODELS[method] for method in asked)]
        table.add_prose(header, body, f"Solving for {position}")
    table.notes.append("The analogies are from Wang and Lepage's slides. The first seed answers.")
    return table


def _by_set(table: Table, inputs: Inputs, metrics: Mapping[str, str]) -> dict[str, list[str]]:
    """Fill a row for each test set and model, and return the rows' names."""
    rows = {}
    for (key, name), model in product(SETS.items(), [*inputs.distinct("method"), SOLVER]):
        rows[f"{key}/{model}"] = [name, MODELS[model]]
        runs = inputs.where(method="any_term" if model == SOLVER else model)
        score = inputs.baseline if model == SOLVER else inputs.score
        for column, metric in metrics.items():
            table.cells[f"{key}/{model}", column] = score(runs, f"{key}/{metric}")
    table.notes.append(SETS_NOTE)
    return rows


def _by_run(
    table: Table,
    inputs: Inputs,
    labels: list[str],
    rows: Mapping[str, tuple[list[str], Mapping[str, object]]],
) -> None:
    """A row for each choice of settings, and a column for each test set."""
    for (row, (_, settings)), key in product(rows.items(), SETS):
        table.cells[row, key] = inputs.score(inputs.where(**settings), f"{key}/accuracy")
    for key in SETS:
        table.cells[SOLVER, key] = inputs.baseline(inputs.runs, f"{key}/accuracy")
    names = {row: shown for row, (shown, _) in rows.items()} | {SOLVER: [MODELS[SOLVER], ""]}
    table.lay_out(labels, names, [Column(name, key, ".1f") for key, name in SETS.items()])
    table.notes += [SETS_NOTE, "BART is trained with any-term masking, and tested on D."]
