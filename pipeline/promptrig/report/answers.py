"""The report's first screen: what to ship, whether a loss helps, and how sure that is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from promptrig.claims.verdicts import NEGLIGIBLE, Verdict
from promptrig.report.page import Page

DEMO = "The demo cannot say. Its data is invented, and it trains for only a few steps."
HOW_TO_TEST = "List a method in own_methods both with and without spc_."
CANNOT_SAY = "This study cannot say."
SURE = {"ship": "Settled", "provisional": "Not settled", "none": "No clear lead"}
# Past this many, a sentence counts the verdicts instead of naming each.
MOST_NAMED = 3


class Answer(NamedTuple):
    question: str
    sentence: str
    # How sure it is, in a word or two, and why.
    sure: str
    because: str
    # The place in the report that has its evidence.
    link: str
    is_firm: bool = False
    # What would settle it.
    command: str = ""


def answers(pages: Sequence[Page], profile: str) -> list[Answer]:
    papers = [each for page in pages if not page.sheet.advice for each in page.sheet.verdicts]
    found = list(_of_papers(papers, profile)) if papers else []
    own = [page for page in pages if page.sheet.advice]
    for page in own:
        found += _of_a_task(page, f" on {page.sheet.target}" if papers or own[1:] else "")
    return found


def _of_papers(verdicts: Sequence[Verdict], profile: str) -> Iterator[Answer]:
    question = "Which of the papers\N{RIGHT SINGLE QUOTATION MARK} claims hold?"
    if profile == "demo":
        yield Answer(question, DEMO, "No evidence", "", "verdicts")
        return
    if helps := [each for each in verdicts if each.helps]:
        yield _of_a_loss("Does SPC help?", helps)
    yield Answer(question, f"Of {len(verdicts)} claims: {tally(verdicts)}.", *_how_sure(verdicts))


def _of_a_task(page: Page, where: str) -> Iterator[Answer]:
    advice, verdicts = page.sheet.advice, page.sheet.verdicts
    assert advice
    link, is_firm = f"table-{advice.task}", advice.state == "ship"
    yield Answer(
        f"What to ship{where}?",
        advice.headline,
        SURE[advice.state],
        advice.reason,
        link,
        is_firm,
        advice.command,
    )
    losses: dict[str, list[Verdict]] = {}
    for each in verdicts:
        if each.helps:
            losses.setdefault(each.helps[0], []).append(each)
    if not losses:
        yield Answer(f"Does SPC help{where}?", CANNOT_SAY, "Not tested", HOW_TO_TEST, "verdicts")
    for loss, tested in losses.items():
        yield _of_a_loss(f"Does {loss} help{where}?", tested)
    for each in (each for each in verdicts if not each.helps):
        sentence = CANNOT_SAY
        if each.scope:
            sentence = f"{each.label.capitalize()}: the difference is {_points(each)}."
        yield Answer(f"Your claim: {each.says}", sentence, *_how_sure([each]))


def _of_a_loss(question: str, verdicts: Sequence[Verdict]) -> Answer:
    judged = [each for each in verdicts if each.scope]
    if not judged:
        sentence = CANNOT_SAY
    elif len(judged) > MOST_NAMED:
        sentence = f"Of {len(judged)} claims that it does: {tally(judged)}."
    else:
        sentence = f"It {', and '.join(map(_finding, judged))}."
    return Answer(question, sentence, *_how_sure(verdicts))


def _finding(verdict: Verdict) -> str:
    assert verdict.helps
    method = verdict.helps[1]
    if verdict.label == NEGLIGIBLE:
        return f"changes {method} by less than {verdict.bound:g} points"
    if verdict.word == "inconclusive":
        return f"has no clear effect on {method}, at {_points(verdict)}"
    verb = "helps" if verdict.word == "supported" else "hurts"
    return f"{verb} {method} by {_points(verdict, signed=False)}"


def _points(verdict: Verdict, signed: bool = True) -> str:
    effect = verdict.effect
    assert effect and effect.low is not None and effect.high is not None
    if signed:
        return f"{effect.value:+z.1f} points ({effect.low:+z.1f} to {effect.high:+z.1f})"
    low, high = sorted(map(abs, (effect.low, effect.high)))
    return f"{abs(effect.value):.1f} points ({low:.1f} to {high:.1f})"


def _how_sure(verdicts: Sequence[Verdict]) -> tuple[str, str, str, bool]:
    """The fields of an `Answer` from `sure` on."""
    link = "verdicts" if verdicts[1:] else f"claim-{verdicts[0].claim}"
    if not (judged := [each for each in verdicts if each.scope]):
        return "No evidence", verdicts[0].why_none, link, False
    left = len(verdicts) - len(judged)
    others = f"{left} of {len(verdicts)} comparisons could not be judged." if left else ""
    if not all(each.headline for each in judged):
        return "One seed", f"Another seed may turn it. {others}".strip(), link, False
    weakest = min(judged, key=lambda each: len(each.seeds))
    is_open = any(each.label == "inconclusive" for each in judged)
    return weakest.scope.capitalize(), others, link, not is_open


def tally(verdicts: Sequence[Verdict]) -> str:
    counts = Counter(verdict.label for verdict in verdicts)
    return ", ".join(f"{count} {word}" for word, count in counts.most_common())


def as_text(answer: Answer) -> str:
    """For a terminal."""
    lines = [
        answer.question,
        answer.sentence,
        ". ".join(filter(None, (answer.sure, answer.because))),
    ]
    if answer.command:
        lines.append(f"To settle it, run `{answer.command}`.")
    return "\n  ".join(lines)
