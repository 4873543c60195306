"""The analogy paper's tables: scores, examples, and the data."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from promptrig.files import read_json
from promptrig.report.comparison import headline
from promptrig.report.figures import BLUE, ORANGE, caption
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
    table = inputs.table("Solving A : B :: C : x, by model and masking scheme")
    rows = _by_set(table, inputs, {key: key for key in ("accuracy", "distance")})
    for row in rows:
        # The slides print this in place of an interval.
        cell = table.cells[row, "distance"]
        if cell.measured and cell.high is not None:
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
    table = inputs.table("Accuracy by the masked term")
    if all(run.spec.tests_all_positions for run in inputs.runs):
        metrics = {position: f"accuracy_{position}" for position in POSITIONS}
        note = "All is the share of analogies with each of the four terms right."
    else:
        metrics, note = {"D": "accuracy"}, "With all_positions off, only D was tested."
    rows = _by_set(table, inputs, metrics)
    table.lay_out(["Data", "Model"], rows, [Column(key, key, ".1f") for key in metrics])
    table.notes.append(note)
    return table


def layers(inputs: Inputs) -> Table:
    table, rows = inputs.table("Accuracy by the layers that are tuned"), {}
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
    table = inputs.table("Accuracy by the prompt's template")
    families = {"gpt2": ("GPT-2", None), "bart": ("BART", "any_term")}
    rows = {
        f"{template}/{model}": ([shown, name], {"template": template, "masking": masking})
        for template, shown in TEMPLATES.items()
        for model, (name, masking) in families.items()
    }
    _by_run(table, inputs, ["Template", "Model"], rows)
    return table


def examples(inputs: Inputs) -> Table:
    table = inputs.table("The slides' sentence analogies, with our models' answers")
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


# Which stored set fills each row, for phrases and for sentences.
SPLITS = {
    "train": {"pa": "train"},
    "validation": {"pa": "validation"},
    "test": {"pa": "pa", "sa": "sa"},
    "unseen": {"pa": "unseen"},
}
ROW_NAMES = {"train": "Training", "unseen": "Test, unseen patterns"}
KINDS = {"pa": "Phrase analogies (PA)", "sa": "Sentence analogies (SA)"}
OVERLAPS = {
    "any_term/any_span": "Any-span masks that are a whole term",
    "term_d/any_term": "Any-term masks that are term D",
}


def statistics(inputs: Inputs) -> Table:
    table, manifest = inputs.table("The analogy data"), _manifest(inputs)
    for row, sets in SPLITS.items():
        for kind in KINDS:
            count = manifest["splits"][sets[kind]]["rows"] if kind in sets else 0
            table.cells[row, kind] = Cell(count)
    rows = {row: [ROW_NAMES.get(row, row.capitalize())] for row in SPLITS}
    table.lay_out(["Split"], rows, [Column(kind.upper(), kind, ",") for kind in KINDS])
    _add_patterns(table, manifest, "The commonest patterns in training")
    return table


def lengths(inputs: Inputs) -> Table:
    table, manifest = inputs.table("The lengths of answered prompts"), _manifest(inputs)
    counts = {kind: {int(n): c for n, c in manifest["lengths"][kind].items()} for kind in KINDS}
    seen = [length for each in counts.values() for length in each]
    span = range(min(seen), max(seen) + 1)
    for kind, each in counts.items():
        total = sum(each.values())
        table.cells |= {(str(n), kind): Cell(100 * each.get(n, 0) / total) for n in span}
    rows = {str(length): [str(length)] for length in sorted(set(seen))}
    table.lay_out(["Words"], rows, [Column(f"% of {kind.upper()}", kind, ".1f") for kind in KINDS])
    shares = table.values()

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        for (kind, name), colour, shift in zip(KINDS.items(), (BLUE, ORANGE), (-1, 1), strict=True):
            heights = [shares[str(length), kind] for length in span]
            axes.bar([n + 0.2 * shift for n in span], heights, 0.4, color=colour, label=name)
        axes.set(xlabel="Words in an answered prompt", ylabel="% of the test set")
        figure.legend(frameon=False, loc="outside upper center")
        caption(figure, inputs)

    table.draw = draw
    return table


def overlap(inputs: Inputs) -> Table:
    table = inputs.table("How far the masking schemes overlap")
    table.cells = {(row, "percent"): Cell(_manifest(inputs)["overlaps"][row]) for row in OVERLAPS}
    rows = {row: [name] for row, name in OVERLAPS.items()}
    table.lay_out(["Masks"], rows, [Column("%", "percent", ".1f")])
    return table


def clusters(inputs: Inputs) -> Table:
    table = inputs.table("Analogical clusters among the phrases")
    manifest = _manifest(inputs)
    table.cells = {(name, "count"): Cell(count) for name, count in manifest["counts"].items()}
    rows = {name: [name.replace("_", " ").capitalize()] for name in manifest["counts"]}
    table.lay_out([""], rows, [Column("Count", "count", ",")])
    shown = []
    for number, ratios in enumerate(manifest["examples"], 1):
        texts = [f"{left} : {right}" for left, right in ratios]
        for place, text in enumerate(texts, 1):
            table.cells[f"cluster_{number}", f"ratio_{place}"] = Cell(text)
        shown += [
            ["" if i else str(number), *[*texts, ""][i : i + 2]] for i in range(0, len(texts), 2)
        ]
    quoted = list(dict.fromkeys(row for row, _ in table.cells if row not in rows))
    title = "Examples: any two ratios make an analogy"
    table.add_prose(["Cluster", "A : B", "C : D"], shown, title, quoted)
    _add_patterns(table, manifest, "The commonest patterns")
    return table


def _add_patterns(table: Table, manifest: dict[str, Any], title: str) -> None:
    rows = {}
    for rank, (pattern, share) in enumerate(manifest["patterns"], 1):
        rows[row := f"pattern_{rank}"] = [pattern]
        table.cells |= {(row, "pattern"): Cell(pattern), (row, "percent"): Cell(share)}
    table.lay_out(["Words that change"], rows, [Column("%", "percent", ".1f")], title=title)


def _manifest(inputs: Inputs) -> dict[str, Any]:
    assert inputs.data is not None
    return dict(read_json(inputs.data / "manifest.json"))
