"""The test examples on which two methods differ most, in either direction."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from promptrig.claims.rules import Key
from promptrig.claims.verdicts import Verdict, has_failed
from promptrig.evaluation.metrics import get_metric, score
from promptrig.report.page import Difference, Differences, heading, short_name, shortened
from promptrig.report.table import Table
from promptrig.runs.folder import RunFolder
from promptrig.scoring import Scorer, examples_of, references_of

EXAMPLES_EACH_WAY = 2


def differences(table: Table, verdicts: Sequence[Verdict], scorer: Scorer) -> list[Differences]:
    """For each claim that compares two cells, and for the method to ship and its runner-up."""
    found = []
    for claim, keys in _pairs(table, verdicts):
        ours, theirs = (_by_seed(table.cells[key].runs) for key in keys)
        pairs = [(ours[seed], theirs[seed]) for seed in sorted(ours.keys() & theirs.keys())]
        # A row without seeds goes with any.
        if not pairs and not all(run.spec.is_seeded for run in (*ours.values(), *theirs.values())):
            pairs = list(product(ours.values(), theirs.values()))
        if not pairs or not _share_a_text_task(*pairs[0]):
            continue
        # Two methods can score alike on every example for one seed, and differ for the next.
        for pair in pairs:
            if (compared := _compared(claim, *pair, scorer)).examples:
                break
        found.append(compared)
    return found


def _share_a_text_task(first: RunFolder, second: RunFolder) -> bool:
    is_text = first.spec.task_type == second.spec.task_type == "text"
    return is_text and examples_of(first.predictions()) == examples_of(second.predictions())


def _pairs(table: Table, verdicts: Sequence[Verdict]) -> Iterator[tuple[str, Sequence[Key]]]:
    claimed = [each for each in verdicts if each.effect and len(each.cells) == 2]
    if table.advice:  # The examples are those of the main test set, by the main metric.
        main = next(iter(table.cells.values())).runs[0].spec.metric
        claimed = [each for each in claimed if each.cells[0][1] == main]
    validation = {
        row: value
        for (row, column), value in table.values().items()
        if column == "validation" and not math.isnan(value) and (row, "recommended") in table.cells
    }
    if table.advice and len(validation) > 1:
        leader = table.advice.leader
        rows = sorted(validation, key=lambda row: (row != leader, -validation[row]))[:2]
        scored = [key for key, cell in table.cells.items() if cell.runs]
        if not any({row for row, _ in each.cells} == set(rows) for each in claimed):
            yield "", [next(key for key in scored if key[0] == row) for row in rows]
    yield from ((each.claim, each.cells) for each in claimed)


def _by_seed(runs: Sequence[RunFolder]) -> dict[int, RunFolder]:
    """A cell lists the sources of its transfers first, so the tested run of each seed remains."""
    failed = {run.spec.seed for run in runs if has_failed([run])}
    return {run.spec.seed: run for run in runs if run.spec.seed not in failed}


def _compared(claim: str, first: RunFolder, second: RunFolder, scorer: Scorer) -> Differences:
    leads = [a - b for a, b in zip(_scores(first, scorer), _scores(second, scorer), strict=True)]
    rows = list(zip(first.predictions(), second.predictions(), strict=True))
    examples = []
    for better, sign in enumerate((1, -1)):
        ahead = sorted((-sign * lead, at) for at, lead in enumerate(leads) if sign * lead > 0)
        for a, b in (rows[at] for _, at in ahead[:EXAMPLES_EACH_WAY]):
            source, reference = shortened(a["source"]), shortened(a["reference"])
            outputs = shortened(a["prediction"]), shortened(b["prediction"])
            examples.append(Difference(source, reference, outputs, better))
    return Differences(
        claim=claim,
        heading=heading(first.spec),
        names=(short_name(first.spec), short_name(second.spec)),
        wins=(sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)),
        ties=leads.count(0),
        examples=examples,
    )


def _scores(run: RunFolder, scorer: Scorer) -> list[float]:
    """An example's part in F1, BLEU or chrF depends on all the others, so each has a stand-in.

    For F1 it is right or wrong. For the others it is chrF, since a sentence's BLEU is often 0.
    """
    metric = get_metric(run.spec.metric)
    if metric.pooled and not metric.labels:
        rows = run.predictions()
        return [score("chrf", [references_of(row)], [row["prediction"]])["chrf"] for row in rows]
    scores = scorer.score(run).scores
    return scores.get("accuracy", scores[run.spec.metric]).by_example
