"""The analogy paper's tables and figure about its data."""

from typing import Any

from promptrig.files import read_json
from promptrig.report.drawing import BLUE, ORANGE, caption
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Column, Table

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
    table, manifest = Table(inputs.target, "The analogy data"), _manifest(inputs)
    for row, sets in SPLITS.items():
        for kind in KINDS:
            count = manifest["splits"][sets[kind]]["rows"] if kind in sets else 0
            table.cells[row, kind] = Cell(count)
    rows = {row: [ROW_NAMES.get(row, row.capitalize())] for row in SPLITS}
    table.lay_out(["Split"], rows, [Column(kind.upper(), kind, ",") for kind in KINDS])
    _add_patterns(table, manifest, "The commonest patterns in training")
    return table


def lengths(inputs: Inputs) -> Table:
    table, manifest = Table(inputs.target, "The lengths of answered prompts"), _manifest(inputs)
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
        axes.legend(frameon=False)
        caption(figure, inputs)

    table.draw = draw
    return table


def overlap(inputs: Inputs) -> Table:
    table = Table(inputs.target, "How far the masking schemes overlap")
    table.cells = {(row, "percent"): Cell(_manifest(inputs)["overlaps"][row]) for row in OVERLAPS}
    rows = {row: [name] for row, name in OVERLAPS.items()}
    table.lay_out(["Masks"], rows, [Column("%", "percent", ".1f")])
    return table


def clusters(inputs: Inputs) -> Table:
    table, manifest = (
        Table(inputs.target, "Analogical clusters among the phrases"),
        _manifest(inputs),
    )
    table.cells = {(name, "count"): Cell(count) for name, count in manifest["counts"].items()}
    rows = {name: [name.replace("_", " ").capitalize()] for name in manifest["counts"]}
    table.lay_out([""], rows, [Column("Count", "count", ",")])
    shown = []
    for number, ratios in enumerate(manifest["examples"], 1):
        texts = [f"{left} : {right}" for left, right in ratios]
        for place, text in enumerate(texts, 1):
            table.cells[f"cluster_{number}", f"ratio_{place}"] = Cell(text)
        shown += [
            [str(number) * (not i), *[*texts, ""][i : i + 2]] for i in range(0, len(texts), 2)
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
