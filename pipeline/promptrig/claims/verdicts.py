"""A verdict on a claim: its effect and interval, the runs that it rests on, and their warnings."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase
from typing import Literal, NamedTuple

from promptrig.claims.rules import Alternatives, Claim, Contrast, Key, PaperSetup
from promptrig.evaluation.health import SUMMARIES, failures, summary
from promptrig.evaluation.intervals import (
    ALPHA,
    POWER,
    Estimate,
    StudySize,
    interval,
    shared_seeds,
    study_size,
    weighted_sum,
)
from promptrig.runs.folder import RunFolder

RUNS_NAMED = 4
# Each kind of warning has the same footnote mark in every table.
MARKS = dict(zip(SUMMARIES, ascii_lowercase, strict=False))


def marks(runs: Iterable[RunFolder]) -> str:
    """Such as "a,g"."""
    return ",".join(sorted({MARKS[summary(each)] for run in runs for each in run.record.warnings}))


def footnotes(runs: Iterable[RunFolder]) -> dict[str, str]:
    """By mark, each kind of warning with the first runs that have it."""
    found: dict[str, dict[str, str]] = {kind: {} for kind in SUMMARIES}
    for run in runs:
        for warning in run.record.warnings:
            kind, _, figures = warning.partition(": ")
            found[kind][run.spec.name] = figures.partition(". ")[0].rstrip(".")
    return {MARKS[kind]: f"{kind}: {_named_runs(named)}." for kind, named in found.items() if named}


def _named_runs(figures: dict[str, str]) -> str:
    shown = [f"{name} ({text})" for name, text in figures.items()][:RUNS_NAMED]
    more = len(figures) - len(shown)
    return "; ".join(shown) + (f"; and {more} more" if more else "")


# Validation data held out of a whole training set does not make it another set.
NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Basis:
    backbone: str = ""
    size: str = ""
    data: str = ""
    # The differences in a few words, and in full.
    unlike_in: str = ""
    unlike_paper: str = ""


def basis(claim: Claim, runs: Sequence[RunFolder], overrides: Sequence[str]) -> Basis:
    if not runs:
        return Basis()
    differences = _differences(claim, runs, overrides)
    return Basis(
        backbone=", ".join(_distinct(filter(None, (run.spec.backbone for run in runs)))),
        size=_size(runs),
        data=", ".join(_distinct(run.record.data.description for run in runs)),
        unlike_in=f"Not the paper's {' or '.join(differences)}." if differences else "",
        unlike_paper=" ".join(differences.values()),
    )


def span(counts: Collection[int]) -> str:
    return f"{min(counts):,}" if len(set(counts)) == 1 else f"{min(counts):,} to {max(counts):,}"


def _size(runs: Sequence[RunFolder]) -> str:
    # The claims about analogies are all about sentences.
    test_set = "sa" if runs[0].spec.task_type == "analogy" else "test"
    counts = {
        "training": [
            run.record.data.rows["train"]
            for run in runs
            if run.spec.shots is None and run.record.data.rows["train"]
        ],
        "transfer": [run.spec.shots for run in runs if run.spec.shots is not None],
        "test": [run.record.data.rows[test_set] for run in runs],
    }
    return ", ".join(f"{span(each)} {name}" for name, each in counts.items() if each) + " examples"


def _differences(
    claim: Claim, runs: Sequence[RunFolder], overrides: Sequence[str]
) -> dict[str, str]:
    setups = {task: setup for setup in claim.setups for task in setup.tasks}
    pairs = [(run, setups[run.spec.task]) for run in runs if run.spec.task in setups]
    others = [setup for run, setup in pairs if run.spec.backbone not in setup.backbones]
    backbones = " and ".join(_distinct(name for setup in others for name in setup.backbones))
    whole = " and ".join(_distinct(setup.data for run, setup in pairs if _has_less(run, setup)))
    notes = _distinct(note for run, _ in pairs for note in run.record.data.notes)
    settings = [f"Overrides: {', '.join(overrides)}."] if overrides and pairs else []
    if any(run.spec.profile == "day" for run, _ in pairs):
        settings.append("The day profile trains for fewer epochs, and has its own learning rates.")
    texts = {
        "backbone": backbones and f"The paper has {backbones}.",
        "data": " ".join(([f"The paper has {whole}, and we have less."] if whole else []) + notes),
        "settings": " ".join(settings),
    }
    return {name: text for name, text in texts.items() if text}


def _has_less(run: RunFolder, setup: PaperSetup) -> bool:
    if run.spec.profile not in ("day", "paper"):
        return True
    if setup.train_rows is None or run.spec.kind == "transfer":
        return run.spec.profile == "day"
    expected = NEARLY_ALL * run.spec.train_share * setup.train_rows
    return bool(run.record.data.rows["train"] < expected)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


Word = Literal["supported", "contradicted", "inconclusive", "no evidence"]
ONE_RUN = "in this run only"
DEMO = "The demo only shows the machinery."
FAILED = "It rests on failed runs, which say little about their method."
NEGLIGIBLE = "too small to matter"
SHOWN_MISSING = 3
# In points, for a study that declares none.
DEFAULT_MARGIN = 1.0


class Measured(NamedTuple):
    estimate: Estimate
    # With those that they started from. Empty for a baseline.
    runs: Sequence[RunFolder] = ()


@dataclass(frozen=True)
class Effect:
    value: float
    # Failed runs give no interval.
    low: float | None = None
    high: float | None = None


def has_failed(runs: Iterable[RunFolder]) -> bool:
    """Only training can fail. An untuned model's poor answers are its true result."""
    return any(failures(run.record.warnings) for run in runs if run.spec.epochs)


def difference(ours: Measured, other: Measured, alpha: float) -> Effect:
    """The paired difference, as every table and command shows it."""
    lead = weighted_sum([(1, ours.estimate), (-1, other.estimate)])
    runs = [
        run for run in (*ours.runs, *other.runs) if run.spec.seed in lead.seeds or not lead.seeds
    ]
    return Effect(lead.value) if has_failed(runs) else Effect(lead.value, *interval(lead, alpha))


@dataclass(frozen=True)
class Verdict:
    claim: str
    says: str
    where: str
    table: str
    rule: str
    remark: str
    # The interval's level, in percent, after the correction for this many claims.
    confidence: float
    claims: int
    word: Word = "no evidence"
    why_none: str = ""
    effect: Effect | None = None
    # The same effect from the paper's own numbers, where it prints them all.
    paper: float | None = None
    cells: tuple[Key, ...] = ()
    # Each lead of a claim that needs several.
    leads: dict[str, float] = field(default_factory=dict)
    seeds: tuple[int, ...] = ()
    basis: Basis = field(default_factory=Basis)
    # Of the runs behind it. A failed run is counted like any other, and never left out.
    warnings: tuple[str, ...] = ()
    # The smallest effect that matters, if the study declared one.
    margin: float | None = None
    # What a new study needs, to detect an effect of the size `detectable`.
    needed: StudySize | None = None
    test_examples: int = 0
    threshold: float = 0.0
    helps: tuple[str, str] | None = None

    @property
    def firm_interval(self) -> tuple[float, float] | None:
        """One seed cannot show how far runs differ, so its interval excludes nothing."""
        effect = self.effect
        if not self.headline or not effect or effect.low is None or effect.high is None:
            return None
        return effect.low, effect.high

    @property
    def excludes_paper(self) -> bool | None:
        if not (ends := self.firm_interval) or self.paper is None:
            return None
        return not ends[0] <= self.paper <= ends[1]

    @property
    def is_negligible(self) -> bool:
        ends = self.firm_interval
        return ends is not None and max(map(abs, ends)) < (self.margin or DEFAULT_MARGIN)

    @property
    def within_margin(self) -> bool | None:
        return self.is_negligible if self.firm_interval and self.margin else None

    @property
    def detectable(self) -> tuple[float, str]:
        """The effect that a new study should be able to detect, and where that comes from."""
        if self.margin:
            return self.margin, "the margin"
        if self.paper:
            return abs(self.paper), "the size of the paper's"
        return abs(self.effect.value if self.effect else 0), "the size seen here"

    @property
    def scope(self) -> str:
        if self.word == "no evidence":
            return ""
        if not self.seeds:  # Neither row has any, so there are none to add.
            return "on these test examples"
        return f"over {len(self.seeds)} seeds" if len(self.seeds) > 1 else ONE_RUN

    @property
    def headline(self) -> bool:
        return self.scope not in ("", ONE_RUN)

    @property
    def caveat(self) -> str:
        """The warnings of runs that have not failed, such as that they were still improving."""
        kinds = "; ".join(map(summary, self.warnings)).lower()
        return f"In some of its runs, {kinds}." if kinds and self.scope else ""

    @property
    def label(self) -> str:
        """“Inconclusive” is kept for an interval that holds zero and an effect that matters."""
        is_small = self.word == "inconclusive" and self.is_negligible and not self.threshold
        return NEGLIGIBLE if is_small else self.word

    @property
    def bound(self) -> float:
        """The largest effect, in either direction, that a firm interval allows."""
        return math.ceil(10 * max(map(abs, self.firm_interval or ()))) / 10

    @property
    def known(self) -> str:
        """What the interval says, whichever word the verdict has."""
        if not (ends := self.firm_interval):
            return ""
        if self.label == NEGLIGIBLE:
            return f"any effect is smaller than {self.bound:g} points"
        return f"the effect lies between {ends[0]:+z.1f} and {ends[1]:+z.1f} points"

    @property
    def reading(self) -> str:
        if self.label == NEGLIGIBLE:
            return f"{self.known}, {self.scope}"
        return f"{self.word} {self.scope}".strip()


def decide(
    claim: Claim,
    claims: int,
    cells: Mapping[Key, Measured],
    paper: Mapping[Key, float],
    overrides: Sequence[str] = (),
    margin: float | None = None,
) -> Verdict:
    """`claims` counts all that were declared with this one, whether or not they were run."""
    alpha = ALPHA / claims
    alternatives = claim.rule.alternatives(list(dict.fromkeys(row for row, _ in cells)))
    keys = tuple(dict.fromkeys(k for each in alternatives for c in each for k in c.weights))
    verdict = Verdict(
        *(claim.name, claim.says, claim.where, claim.table, claim.rule.effect, claim.remark),
        confidence=100 * (1 - alpha),
        claims=claims,
        paper=effect_of(alternatives, paper) if keys and paper.keys() >= set(keys) else None,
        cells=keys,
        margin=margin,
        threshold=claim.threshold,
        helps=claim.helps,
    )
    if (absent := [row for row, column in keys if (row, column) not in cells]) or not keys:
        return replace(verdict, why_none=_not_run(list(dict.fromkeys(absent))))
    seeds = shared_seeds(cells[key].estimate for key in keys)
    if seeds is None:
        return replace(verdict, why_none="The methods that it compares have no seed in common.")
    estimates = {key: cells[key].estimate.on(seeds) for key in keys}
    values = {key: estimate.value for key, estimate in estimates.items()}
    runs = [
        run
        for key in keys
        for run in cells[key].runs
        if run.spec.seed in seeds or not run.spec.is_seeded
    ]
    value, (low, high) = effect_of(alternatives, values), bounds(alternatives, estimates, alpha)
    leads = {each.name: _value(each, values) for each in alternatives[0] if each.name}
    verdict = replace(
        verdict,
        effect=Effect(value) if has_failed(runs) else Effect(value, low, high),
        leads=leads,
        seeds=seeds,
        basis=basis(claim, runs, overrides),
        warnings=tuple(footnotes(runs).values()),
        says=claim.says if claim.setups else _with_spc_weight(claim.says, runs),
    )
    if claim.setups and any(run.spec.profile == "demo" for run in runs):
        return replace(verdict, why_none=DEMO)
    if has_failed(runs):
        return replace(verdict, why_none=FAILED)
    sums = [[_sum(contrast, estimates) for contrast in each] for each in alternatives]
    closest = max(sums, key=lambda contrasts: min(each.value for each in contrasts))
    verdict = replace(
        verdict,
        needed=_needed(closest, verdict.detectable[0], alpha / len(alternatives)),
        test_examples=max(sum(size.examples for size in each.sizes.values()) for each in closest),
    )
    if low > claim.threshold:
        return replace(verdict, word="supported")
    return replace(verdict, word="contradicted" if high < claim.threshold else "inconclusive")


def effect_of(alternatives: Alternatives, values: Mapping[Key, float]) -> float:
    return max(min(_value(contrast, values) for contrast in each) for each in alternatives)


def bounds(
    alternatives: Alternatives, estimates: Mapping[Key, Estimate], alpha: float
) -> tuple[float, float]:
    """Chance needs only one alternative to lift the low end, or one contrast to drop the high end.

    So each end shares `alpha` among those, and among those alone (intersection-union).
    """
    lows, highs = [], []
    for contrasts in alternatives:
        sums = [_sum(contrast, estimates) for contrast in contrasts]
        lows.append(min(interval(each, alpha / len(alternatives))[0] for each in sums))
        highs.append(min(interval(each, alpha / len(contrasts))[1] for each in sums))
    return max(lows), max(highs)


def _needed(contrasts: Sequence[Estimate], effect: float, alpha: float) -> StudySize | None:
    """The claim needs all its contrasts, so they share the chance of a miss."""
    power = 1 - (1 - POWER) / len(contrasts)
    sizes = list(filter(None, (study_size(each, effect, alpha, power) for each in contrasts)))
    if len(sizes) < len(contrasts):
        return None
    return StudySize(*map(max, zip(*sizes, strict=True)))


def _with_spc_weight(says: str, runs: Sequence[RunFolder]) -> str:
    """On a user's task, a verdict on SPC holds for the weight that was used."""
    own = [run for run in runs if run.spec.spc_weight is not None]
    searched = any("spc_weight" in run.record.searched for run in own)
    weights = _distinct(f"{run.spec.spc_weight:g}" for run in own)
    if not searched and weights in ([], ["1"]):
        return says
    return (
        f"{says.rstrip('.')}, at {'the searched' if searched else 'an'} SPC weight of {weights[0]}."
    )


def _sum(contrast: Contrast, estimates: Mapping[Key, Estimate]) -> Estimate:
    terms = [(weight, estimates[key]) for key, weight in contrast.weights.items()]
    return weighted_sum(terms, contrast.constant)


def _value(contrast: Contrast, values: Mapping[Key, float]) -> float:
    return contrast.constant + sum(weight * values[key] for key, weight in contrast.weights.items())


def _not_run(rows: list[str]) -> str:
    if not rows:
        return "It needs two rows or more."
    more = f" and {len(rows) - SHOWN_MISSING} more" if len(rows) > SHOWN_MISSING else ""
    return f"It needs rows that were not run: {', '.join(rows[:SHOWN_MISSING])}{more}."
