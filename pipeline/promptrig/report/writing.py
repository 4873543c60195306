"""A table's files: CSV, Markdown and LaTeX, its figure, its page, and what DVC shows of it."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from promptrig.claims.verdicts import Verdict, decide, footnotes, span
from promptrig.files import read_json, staged, write_json, write_text
from promptrig.report import trials
from promptrig.report.differences import differences
from promptrig.report.figures import NARROW, WIDE
from promptrig.report.inputs import Inputs
from promptrig.report.page import Page, Provenance, compared_runs, run_summaries, write_page
from promptrig.report.render import csv_text, latex, markdown
from promptrig.report.table import Sheet, Table
from promptrig.runs.folder import RunFolder
from promptrig.search import Search
from promptrig.tracking.tables import LISTING_FORMAT


def write_table(
    table: Table, inputs: Inputs, origin: Provenance, results: Path, search_table: str | None = None
) -> Path:
    """Add the common notes and the verdicts, write the files, and return their listing."""
    name = table.target
    # A Decimal keeps the printed digits, and is not taken for text.
    paper = {key: Decimal(text) for key, text in table.published.items()}
    notes, verdicts = common_notes(inputs, table) + table.notes, judge(table, inputs)
    scored = [run for cell in table.cells.values() for run in cell.runs] or inputs.runs
    warnings = [f"Warning ({mark}): {text}" for mark, text in footnotes(scored).items()]
    warnings += trials.search_warnings(inputs.searches)
    sheet = Sheet(name, table.title, table.grids, notes, verdicts, bool(table.draw), warnings)
    sheet.advice = table.advice
    cells = (
        (*key, None if cell.is_void else cell.value, cell.low, cell.high, paper.get(key))
        for key, cell in table.cells.items()
    )
    texts = {
        f"tables/{name}.csv": csv_text(("row", "column", "value", "low", "high", "paper"), cells),
        f"tables/{name}.md": markdown(sheet),
        f"tables/{name}.tex": latex(sheet),
    }
    if search_table:
        texts[f"tables/{search_table}.csv"] = trials.trials_csv(inputs.searches)
    for file, text in texts.items():
        write_text(results / file, text)
    page = Page(
        *(sheet, origin, run_summaries(inputs.runs)),
        search_figures=[
            figure_images(partial(_draw_search, group), name, NARROW, "svg")["svg"].decode()
            for group in trials.panels(inputs.searches).values()
        ],
        compared={each.claim: compared_runs(table, each) for each in verdicts if each.effect},
        differences=differences(table, verdicts, inputs.scorer),
        study=inputs.study,
    )
    figures = []
    if table.draw:
        for kind, image in (images := figure_images(table.draw, name, WIDE, "png", "svg")).items():
            figures.append(f"figures/{name}.{kind}")
            with staged(results / figures[-1]) as draft:
                draft.write_bytes(image)
        narrow = figure_images(table.draw, name, NARROW, "svg")["svg"]
        page = replace(page, figure=images["svg"].decode(), narrow_figure=narrow.decode())
    write_page(results / f"pages/{name}.json", page)
    if table.metrics is not None:
        write_json(results / f"metrics/{name}.json", table.metrics)
    if table.plot is not None:
        points = (point.values() for point in table.plot)
        write_text(results / f"plots/{name}.csv", csv_text(list(table.plot[0]), points))
    keys = [run.key for run in inputs.runs]
    return write_listing(results, name, inputs.profile, keys, [*texts, *figures], _by_cell(table))


def _by_cell(table: Table) -> list[dict[str, str]]:
    return [
        {"row": row, "column": column, "run": run.spec.name, "warning": warning}
        for (row, column), cell in table.cells.items()
        for run in cell.runs
        for warning in run.record.warnings
    ]


def write_listing(
    results: Path,
    target: str,
    profile: str,
    runs: Sequence[str],
    files: Sequence[str],
    warnings: Sequence[dict[str, str]] = (),
) -> Path:
    """What MLflow shows of a target, and the warnings for a program that reads its CSV."""
    listing = {"target": target, "profile": profile, "runs": runs, "files": files}
    write_json(
        path := results / f"tables/{target}.json",
        {"format": LISTING_FORMAT, **listing, "warnings": warnings},
    )
    return path


def _draw_search(searches: Sequence[Search], figure: Any) -> None:
    trials.draw_searches(searches, figure)
    figure.set_size_inches(NARROW)


def figure_images(
    draw: Callable[[Any], None], name: str, size: tuple[float, float], *kinds: str
) -> dict[str, bytes]:
    import matplotlib
    from matplotlib.figure import Figure

    # With a fixed salt and no date, the same figure gives the same bytes.
    style = {"svg.hashsalt": name, "axes.spines.top": False, "axes.spines.right": False}
    images = {kind: io.BytesIO() for kind in kinds}
    with matplotlib.rc_context(style):  # type: ignore[arg-type]
        draw(figure := Figure(figsize=size, layout="constrained"))
        for kind, image in images.items():
            metadata = {"Date": None} if kind == "svg" else {}
            figure.savefig(image, format=kind, dpi=150, metadata=metadata)
    return {kind: image.getvalue() for kind, image in images.items()}


def judge(table: Table, inputs: Inputs) -> list[Verdict]:
    """The table's claims, corrected for all that the study declares, whichever of them were run."""
    family = inputs.family
    cells = {key: cell.measured for key, cell in table.cells.items() if cell.measured}
    paper = {key: float(text) for key, text in table.published.items()}
    return [
        decide(claim, family.size, cells, paper, inputs.overrides, inputs.margin)
        for claim in family.claims
        if claim.table == table.target
    ]


DEMO = (
    "Demo profile: a few steps on a small sample of invented data. This shows the machinery, and "
    "is no evidence about the papers."
)
SMALLER_PROFILES = {
    "small": (
        "Small profile: less data and training than the papers had, so compare rows with each "
        "other, not with the paper's columns."
    ),
    "day": (
        "Day profile: the papers' backbones, on samples of their data. A run has a few epochs and "
        "stops early, where SPC's had 50 to 200, and the search may leave the learning rates of "
        "that paper's Table 8. So compare rows with each other, not with the paper's columns."
    ),
}
INTERVALS = (
    "With each score is its 95% interval, over test examples (whole groups, where rows belong "
    "together) and over seeds where there are several. Intervals of two methods can overlap "
    "although a paired comparison tells them apart."
)


def common_notes(inputs: Inputs, table: Table) -> list[str]:
    runs, notes = inputs.runs, []
    if inputs.profile == "demo" and inputs.published is not None:
        notes.append(DEMO)
    elif inputs.profile in SMALLER_PROFILES and runs and inputs.published is not None:
        notes.append(SMALLER_PROFILES[inputs.profile])
    if runs:
        backbones = _listed(filter(None, (run.spec.backbone for run in runs)))
        notes.append(f"Backbone: {backbones}. {_seeds(runs)}".strip())
        if any(cell.measured for cell in table.cells.values()):
            notes.append(INTERVALS)
        notes += _data(runs)
        notes += [note for run in runs for note in run.record.data.notes]
        notes += _truncation(runs)
        notes += _loss_notes(runs)
        notes += trials.search_notes(inputs.searches)
    elif inputs.data:
        manifest = read_json(inputs.data / "manifest.json")
        notes += [f"Data: {manifest['description']}.", *manifest["notes"]]
    if inputs.overrides:
        notes.append(f"Overrides: {', '.join(inputs.overrides)}.")
    return list(dict.fromkeys(notes))


def _seeds(runs: list[RunFolder]) -> str:
    seeds = defaultdict(set)
    for run in runs:
        if run.spec.is_seeded:
            seeds[run.spec.method].add(run.spec.seed)
    if not seeds:
        return ""
    methods = defaultdict(list)
    for method, own in seeds.items():
        methods[_listed(sorted(own))].append(method)
    if all(len(own) == 1 for own in seeds.values()):
        return f"One run each (seed {_listed(methods)}), which cannot show how far runs differ."
    if len(methods) == 1:
        return f"Means over the seeds {_listed(methods)}."
    groups = "; ".join(f"{own} for {_listed(names)}" for own, names in methods.items())
    return f"Means over these seeds: {groups}."


def _data(runs: list[RunFolder]) -> Iterator[str]:
    sizes: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for run in runs:
        rows = sizes[run.record.data.description]
        for split, count in run.record.data.rows.items():
            if count and (run.spec.kind != "transfer" or split == "test"):
                rows[split].add(count)
    for description, rows in sizes.items():
        splits = sorted(rows, key=lambda split: (split != "train", split != "validation"))
        counts = ", ".join(f"{span(rows[split])} {split}" for split in splits)
        yield f"Data: {description}; {counts}."
    for kind, name in ((False, "Training"), (True, "Transfer")):
        chosen = [run for run in runs if (run.spec.kind == "transfer") == kind and run.spec.epochs]
        if chosen := [run for run in chosen if not run.record.error]:
            steps = span({run.record.training.steps for run in chosen})
            examples = span({run.spec.batch_size for run in chosen})
            yield f"{name}: {steps} steps on {'one batch' if kind else 'batches'} of {examples}."
    if adapted := sorted({name for run in runs for name in run.record.adapted}):
        yield f"Adapted projections: {', '.join(adapted)}."


def _truncation(runs: list[RunFolder]) -> Iterator[str]:
    for side in ("source", "target"):
        truncated = [
            (
                getattr(run.spec, f"max_{side}_length"),
                100 * count / run.record.data.rows[split],
            )
            for run in runs
            for split in ("train", "test")
            if (count := run.record.data.truncated.get(f"{split} {side}s"))
            and run.record.data.rows.get(split)
            and run.spec.task_type == "text"
        ]
        if truncated:
            limits = span({limit for limit, _ in truncated})
            most = max(share for _, share in truncated)
            yield f"Up to {most:.3g}% of a split's {side}s were truncated, at {limits} tokens."


def _loss_notes(runs: list[RunFolder]) -> Iterator[str]:
    methods = defaultdict(list)
    for run in (run for run in runs if run.spec.epochs):
        for note in run.spec.auxiliary.notes(run.record.decoder_only) if run.spec.auxiliary else ():
            methods[note].append(run.spec.method)
    return (note.replace("{methods}", _listed(names)) for note, names in methods.items())


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(dict.fromkeys(map(str, values)))
