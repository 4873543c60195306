"""Verdicts, tables and the validation curve, from the stored scores alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import stdtrit

from promptrig.claims.rules import CellSource, Key
from promptrig.claims.verdicts import Measured, Verdict, decide, footnotes, marks, span
from promptrig.evaluation.intervals import ALPHA, Estimate, interval, measure, weighted_sum
from promptrig.files import staged, write_text
from promptrig.report import trials
from promptrig.report.figures import BLUE, GREY, WIDE, panels
from promptrig.report.render import claims_csv, markdown, signed, verdicts_markdown
from promptrig.report.table import Grid, Sheet, Text, metric_name
from promptrig.report.writing import figure_images
from promptrig.scoring import scale_of
from promptrig.studies import published
from tools.findings.declaration import DECLARATION
from tools.findings.store import Store, StoredRun, StoredSeed
from tools.record import PART

PAGE, CLAIMS, CURVE = "README.md", "claims.csv", "validation.png"


class Finding:
    def __init__(self, store: Store, claims: int) -> None:
        """`claims` is the number declared, for which the interval is corrected."""
        self.experiment, self.claim, self._claims = store.experiment, store.experiment.claim, claims
        self.seeds, self.controls = store.seeds(), store.seeds(control=True)
        self.searches = store.searches()
        self.runs = _runs(self.seeds)

    @property
    def is_complete(self) -> bool:
        """No score is shown before, since a study that is watched is soon one that stops early."""
        return len(self.seeds) == self.experiment.seeds

    @property
    def cells(self) -> dict[Key, CellSource]:
        return self.claim.cell_sources([each.run.spec for each in self.runs])

    def runs_of(self, cell: CellSource) -> list[StoredRun]:
        return [each for each in self.runs if cell.includes(each.run.spec)]

    def measured(self, cell: CellSource) -> Measured:
        stored = self.runs_of(cell)
        starts = {each.record.provenance.init_from for each in stored}
        sources = [each for each in self.runs if each.run.key in starts]
        return Measured(_estimate(stored, cell), [each.run for each in (*sources, *stored)])

    def verdict(self) -> Verdict:
        cells = self.cells if self.is_complete else {}
        verdict = decide(
            self.claim,
            self._claims,
            {key: self.measured(cell) for key, cell in cells.items()},
            {key: float(text) for key, text in published(self.claim.table).items()},
            [f"as in {DECLARATION}"],
            self.experiment.margin,
        )
        waiting = f"It awaits all its {self.experiment.seeds} seeds, and has {len(self.seeds)}."
        return verdict if self.is_complete else replace(verdict, why_none=waiting)

    @property
    def needs_control(self) -> bool:
        has_effect = self.verdict().word in ("supported", "contradicted")
        return self.experiment.shuffled_control and has_effect


def _runs(seeds: dict[int, StoredSeed]) -> list[StoredRun]:
    return [run for seed in seeds.values() for run in seed.runs]


def _estimate(stored: Sequence[StoredRun], cell: CellSource) -> Estimate:
    first, (test_set, _, name) = stored[0], cell.metric.rpartition("/")
    return measure(
        [each.score for each in stored],
        [each.run.spec.seed for each in stored],
        f"{first.record.provenance.data_hash}/{test_set}",
        first.groups,
        scale_of(first.run.spec, name),
    )


def write_results(findings: Sequence[Finding], folder: Path) -> list[Path]:
    """Fills the marked parts of the folder's page. Returns the files that it wrote."""
    verdicts = [finding.verdict() for finding in findings]
    complete = [finding for finding in findings if finding.is_complete]
    pairs = [finding for finding in complete if len(finding.cells) == 2]
    parts = {
        "verdicts": verdicts_markdown(verdicts),
        "scores": "\n".join(map(_scores, complete)).strip() or "No claim has all its seeds yet.",
        "curve": f"![The paired difference over training]({CURVE})" if pairs else "None yet.",
        "provenance": _provenance(findings),
    }
    write_text(folder / CLAIMS, claims_csv(verdicts))
    page = (folder / PAGE).read_text(encoding="utf-8")
    write_text(folder / PAGE, PART.sub(lambda m: f"{m[1]}\n{parts[m[2]]}\n\n{m[3]}", page))
    if not pairs:
        return [folder / CLAIMS, folder / PAGE]
    with staged(folder / CURVE) as draft:
        draft.write_bytes(figure_images(lambda f: _draw(pairs, f), CURVE, WIDE, "png")["png"])
    return [folder / CLAIMS, folder / PAGE, folder / CURVE]


def _scores(finding: Finding) -> str:
    cells, rows = finding.cells, []
    for cell in cells.values():
        stored, measured = finding.runs_of(cell), finding.measured(cell)
        rates = {each.run.spec.learning_rate for each in stored}
        rows.append(
            [
                Text(stored[0].run.spec.name.rpartition("-")[0]),
                replace(_with_interval(measured.estimate), marks=marks(measured.runs)),
                Text(f"{stored[0].record.baseline[cell.metric]:.2f}"),
                Text(" to ".join(f"{rate:g}" for rate in sorted({min(rates), max(rates)}))),
                Text(span({each.record.training.steps for each in stored})),
                Text(" ".join(f"{score:.1f}" for score in measured.estimate.by_seed)),
            ]
        )
    metric = metric_name(next(iter(cells.values())).metric.rpartition("/")[2])
    header = ["Run", metric, "Trivial baseline", "Learning rate", "Steps", "Each seed"]
    searches = [each.search for each in finding.searches.values()]
    found = footnotes(each.run for each in _runs(finding.seeds | finding.controls))
    warnings = [f"Warning ({mark}): {text}" for mark, text in found.items()]
    if edges := sum(bool(each.search_warnings) for each in finding.runs):
        warnings.append(f"Warning: {edges} transfers' searches failed or chose at an edge.")
    sheet = Sheet(
        finding.claim.name,
        finding.claim.says,
        [Grid(header, rows)],
        notes=list(_control_notes(finding)),
        warnings=warnings + trials.search_warnings(searches),
    )
    return "#" + markdown(sheet)


def _with_interval(estimate: Estimate) -> Text:
    low, high = interval(estimate)
    return Text(f"{estimate.value:.2f}", interval=(f"{low:.2f}", f"{high:.2f}"))


def _control_notes(finding: Finding) -> Iterator[str]:
    if not finding.experiment.shuffled_control:
        return
    if not finding.needs_control:
        yield "The control with shuffled inputs was not run, since there is no effect to explain."
    elif len(finding.controls) < finding.experiment.seeds:
        yield f"The control with shuffled inputs awaits its seeds, and has {len(finding.controls)}."
    else:
        kinds = defaultdict(list)
        for each in _runs(finding.controls):
            spec = each.run.spec
            kinds["control" if spec.spc_shuffled else "SPC" if spec.loss else "no SPC"].append(each)
        cell = next(iter(finding.cells.values()))
        control = _estimate(kinds.pop("control"), cell)
        for name, stored in kinds.items():
            lead = weighted_sum([(1, control), (-1, _estimate(stored, cell))])
            low, high = map(signed, interval(lead))
            yield f"Shuffled SPC minus {name}: {signed(lead.value)} (95%: {low} to {high})."


def paired_curves(finding: Finding) -> tuple[list[int], np.ndarray]:
    """The steps that all runs reached, and [seeds, steps] of one cell's loss less the other's."""
    sides = [[dict(run.curve) for run in finding.runs_of(cell)] for cell in finding.cells.values()]
    steps = sorted(set.intersection(*(set(curve) for side in sides for curve in side)))
    first, second = (np.array([[curve[n] for n in steps] for curve in side]) for side in sides)
    return steps, first - second


def _draw(findings: Sequence[Finding], figure: Any) -> None:
    for axes, finding in zip(panels(figure, len(findings)), findings, strict=True):
        steps, gaps = paired_curves(finding)
        seeds, mean = len(gaps), gaps.mean(axis=0)
        margin = stdtrit(seeds - 1, 1 - ALPHA / 2) * gaps.std(axis=0, ddof=1) / np.sqrt(seeds)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.plot(steps, gaps.T, color=GREY, linewidth=0.5, alpha=0.5)[0].set_label("One seed")
        axes.plot(steps, mean, color=BLUE, marker="o", label=f"Mean of {seeds}")
        ends = (mean - margin, mean + margin)
        axes.fill_between(steps, *ends, color=BLUE, alpha=0.2, label="95%, over seeds")
        axes.set(xlabel="Step", ylabel="Difference in validation cross-entropy")
        axes.set_title(" minus ".join(row for row, _ in finding.cells), fontsize="medium")
        axes.legend(frameon=False, fontsize="small")


def _provenance(findings: Sequence[Finding]) -> str:
    lines = ["| Claim | Searches | Seeds | Minutes | Commits | Machines, with their runs |"]
    lines.append("| --- | --: | --: | --: | --- | --- |")
    for finding in findings:
        files = [*finding.searches.values(), *finding.seeds.values(), *finding.controls.values()]
        runs = {each.run.key: each.run for each in (*finding.runs, *_runs(finding.controls))}
        origins = [run.record.provenance for run in runs.values()]
        minutes = sum(run.record.seconds for run in runs.values()) / 60
        commits = (
            each.commit[:7] + (" with edits" if "," in each.commit else "") for each in files
        )
        machines = (
            f"{name} ({count})" for name, count in Counter(each.machine for each in origins).items()
        )
        lines.append(
            f"| `{finding.claim.name}` | {len(finding.searches)} "
            f"| {len(finding.seeds)} of {finding.experiment.seeds} | {minutes:.0f} "
            f"| {', '.join(dict.fromkeys(commits))} | {'; '.join(machines)} |"
        )
    return "\n".join(lines)


def pilot_summary(scores: Sequence[dict[str, float]], seeds: int, claims: int) -> str:
    """`scores` are each pilot seed's on validation data, by method."""
    names = list(scores[0])
    lines = [f"{name}: {' '.join(f'{each[name]:.2f}' for each in scores)}" for name in names]
    for name in names[1:]:
        gaps = [each[name] - each[names[0]] for each in scores]
        margin = stdtrit(seeds - 1, 1 - ALPHA / claims / 2) * stdev(gaps) / seeds**0.5
        lines.append(
            f"{name} minus {names[0]}: mean {fmean(gaps):+z.2f}, standard deviation "
            f"{stdev(gaps):.2f}. With {seeds} seeds, that alone gives {margin:.2f} on each side."
        )
    return "\n".join(lines)
