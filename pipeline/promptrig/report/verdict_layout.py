"""Verdicts as a grid for a reader, and as the lines of claims.csv."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from promptrig.claims.verdicts import ONE_RUN, Verdict
from promptrig.evaluation.health import summary
from promptrig.report.csv_text import csv_text
from promptrig.report.sheet import PAPER, Grid, Text

SEVERAL_SEEDS, ONE_SEED = "Over several seeds", ONE_RUN.capitalize()
FAILED_RUNS, NO_EVIDENCE = "Resting on failed runs", "No evidence"
GROUPS = (SEVERAL_SEEDS, ONE_SEED, FAILED_RUNS, NO_EVIDENCE)


def grouped(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    """By how much they rest on, the firmest first."""
    groups: dict[str, list[Verdict]] = {title: [] for title in GROUPS}
    for verdict in verdicts:
        groups[_group(verdict)].append(verdict)
    return {title: group for title, group in groups.items() if group}


def _group(verdict: Verdict) -> str:
    if not verdict.scope:
        return NO_EVIDENCE
    if verdict.rests_on_failed_runs:
        return FAILED_RUNS
    return SEVERAL_SEEDS if verdict.headline else ONE_SEED


def numbered_bases(verdicts: Iterable[Verdict]) -> dict[str, int]:
    """Many verdicts rest on the same runs, so a grid refers to each basis by its number."""
    texts = dict.fromkeys(rests_on(each) for each in verdicts if each.effect)
    return {text: number for number, text in enumerate(texts, 1)}


def verdict_grid(verdicts: Sequence[Verdict], title: str, bases: Mapping[str, int]) -> Grid:
    columns = {
        "Claim": [Text(each.says) for each in verdicts],
        "Verdict": [Text(each.reading) for each in verdicts],
        "Effect": [shown_effect(each) for each in verdicts],
        PAPER: [Text(signed(each.paper)) for each in verdicts],
        "Basis": [Text(str(bases[rests_on(each)]) if each.effect else "") for each in verdicts],
    }
    shown = {name: texts for name, texts in columns.items() if any(each.text for each in texts)}
    return Grid(list(shown), list(zip(*shown.values(), strict=True)), labels=2, title=title)


def verdict_notes(verdicts: Sequence[Verdict]) -> list[str]:
    levels = (
        f"An effect is in points, and positive if its claim holds. {correction(each)}"
        for each in verdicts
        if each.effect
    )
    bases = (f"Basis {number}: {text}" for text, number in numbered_bases(verdicts).items())
    reasons = filter(None, (each.why_none for each in verdicts))
    warnings = (
        f"Warning for “{each.says.rstrip('.')}”: {'; '.join(map(summary, each.warnings)).lower()}."
        for each in verdicts
        if each.caveat
    )
    return list(dict.fromkeys([*warnings, *levels, *bases, *reasons]))


def shown_effect(verdict: Verdict) -> Text:
    if not (effect := verdict.effect):
        return Text("")
    return Text(signed(effect.value), interval=(signed(effect.low), signed(effect.high)))


def signed(value: float | None) -> str:
    return "" if value is None else f"{value:+.2f}"


def correction(verdict: Verdict) -> str:
    reason = f", which corrects for {verdict.claims} claims" * (verdict.claims > 1)
    return f"Its interval is at {verdict.confidence:.4g}%{reason}."


def rests_on(verdict: Verdict) -> str:
    seeds = f"seed{'s' * (len(verdict.seeds) > 1)} {', '.join(map(str, verdict.seeds))}"
    basis = verdict.basis
    return f"{basis.backbone}; {basis.size}; {seeds}. {basis.unlike_in}".strip()


def claims_csv(verdicts: Iterable[Verdict]) -> str:
    header = (
        *("claim", "verdict", "scope", "effect", "low", "high", "confidence", "paper"),
        *("wording", "where", "table", "seeds", "backbone", "size", "data", "unlike_paper", "note"),
    )
    return csv_text(header, _lines(verdicts))


def _lines(verdicts: Iterable[Verdict]) -> Iterator[tuple[Any, ...]]:
    for each in verdicts:
        effect = astuple(each.effect) if each.effect else (None, None, None)
        yield (
            *(each.claim, each.word, each.scope, *effect, each.confidence, each.paper),
            *(each.says, each.where, each.table, " ".join(map(str, each.seeds))),
            *(each.basis.backbone, each.basis.size, each.basis.data, each.basis.unlike_paper),
            " ".join(
                filter(
                    None, (each.why_none, *map("Warning: {}".format, each.warnings), each.remark)
                )
            ),
        )
