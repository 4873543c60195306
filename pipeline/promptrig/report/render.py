"""Tables and verdicts as CSV, Markdown and LaTeX."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from promptrig.claims.advice import Advice
from promptrig.claims.verdicts import DEFAULT_MARGIN, DEMO, FAILED, ONE_RUN, Verdict
from promptrig.report.table import PAPER, Grid, Sheet, Text

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(_field, row) for row in rows)])
    return text.getvalue()


def _field(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(FORMULA_STARTS) else value
    return round(value, 6) if isinstance(value, float) else value


SEVERAL_SEEDS, ONE_SEED = "Over several seeds", ONE_RUN.capitalize()
FAILED_RUNS, NO_EVIDENCE = "Resting on failed runs", "No evidence"
NOT_JUDGED = "“No evidence” means that this study cannot judge a claim, for or against."
ONE_SEED_NOTE = "One seed rules nothing out, and cannot size a new study. Three give an estimate."
GROUPS = (SEVERAL_SEEDS, ONE_SEED, FAILED_RUNS, NO_EVIDENCE)


def grouped(verdicts: Iterable[Verdict]) -> dict[str, list[Verdict]]:
    """By how much they rest on, the firmest first."""
    groups: dict[str, list[Verdict]] = {title: [] for title in GROUPS}
    for verdict in verdicts:
        groups[_group(verdict)].append(verdict)
    return {title: group for title, group in groups.items() if group}


def _group(verdict: Verdict) -> str:
    if verdict.why_none == FAILED:
        return FAILED_RUNS
    if not verdict.scope:
        return NO_EVIDENCE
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
    bases = [f"Basis {number}: {text}" for text, number in numbered_bases(verdicts).items()]
    if bases:
        bases.insert(0, "A verdict's basis is the model, data and seeds that it rests on.")
    reasons = [
        DEMO if each.why_none == DEMO else f"“{each.says.rstrip('.')}”: {each.why_none}"
        for each in verdicts
        if each.why_none
    ]
    if reasons:
        reasons.insert(0, NOT_JUDGED)
    known = (
        f"“{each.says.rstrip('.')}”: {' '.join(statements(each))}"
        for each in verdicts
        if each.scope
    )
    return list(dict.fromkeys([*known, *levels, *bases, *reasons]))


def statements(verdict: Verdict) -> list[str]:
    """What a verdict says besides its word, in sentences. What is known comes first."""
    if not verdict.scope:
        return []
    if not verdict.headline:
        return [ONE_SEED_NOTE, *filter(None, [verdict.caveat])]
    margin = f"the margin of {verdict.margin or DEFAULT_MARGIN:g}"
    size = f"That is within {margin}, too small to matter." if verdict.is_negligible else ""
    if verdict.label == "inconclusive":
        size = f"That holds both zero and an effect beyond {margin}."
    if verdict.threshold:
        size = f"The claim needs the whole interval to lie above {verdict.threshold:g}."
    found = [f"{verdict.known.capitalize()}.", size]
    if verdict.excludes_paper is not None:
        finding = "rules out" if verdict.excludes_paper else "does not rule out"
        found.append(f"At this scale, the interval {finding} the paper's {signed(verdict.paper)}.")
    if verdict.label == "inconclusive":
        found.append(_new_study(verdict))
    return list(filter(None, [*found, verdict.caveat]))


def _new_study(verdict: Verdict) -> str:
    size, origin = verdict.detectable
    goal = f"an effect of {size:.2f} points ({origin})"
    if not (needed := verdict.needed):
        advice = " Declare a margin, the smallest effect that matters, to size a study for that."
        advice = "" if verdict.margin else advice
        return f"No study of a practical size would detect {goal}.{advice}"
    grows = needed.test_examples > verdict.test_examples
    data = f"and {needed.test_examples:,} test examples" if grows else "on a test set of this size"
    return (
        f"To detect {goal} four times in five, a new study needs about {needed.seeds} seeds {data}."
    )


def shown_effect(verdict: Verdict) -> Text:
    if not (effect := verdict.effect):
        return Text("")
    if effect.low is None:
        return Text(signed(effect.value))
    return Text(signed(effect.value), interval=(signed(effect.low), signed(effect.high)))


def signed(value: float | None) -> str:
    return "" if value is None else f"{value:+z.2f}"


def correction(verdict: Verdict) -> str:
    reason = f", which corrects for {verdict.claims} claims" if verdict.claims > 1 else ""
    return f"Its interval is at {verdict.confidence:.4g}%{reason}."


def rests_on(verdict: Verdict) -> str:
    seeds = f"seed{'s' if len(verdict.seeds) > 1 else ''} {', '.join(map(str, verdict.seeds))}"
    basis = verdict.basis
    parts = filter(None, (basis.backbone, basis.size, seeds if verdict.seeds else ""))
    return f"{'; '.join(parts)}. {basis.unlike_in}".strip()


def claims_csv(verdicts: Iterable[Verdict]) -> str:
    header = (
        *("claim", "verdict", "scope", "effect", "low", "high", "confidence", "paper"),
        *("wording", "where", "table", "seeds", "backbone", "size", "data", "unlike_paper", "note"),
        *("excludes_paper", "within_margin", "seeds_needed", "test_examples_needed"),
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
            *(each.excludes_paper, each.within_margin, *(each.needed or (None, None))),
        )


# An underscore inside a word starts no emphasis, and method names are full of them.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
LIST_MARKER = re.compile(r"^(\d*)([-+.)])")
# Viewers such as MLflow's show an HTML tag as it is written.
NO_UNDERLINE = "Markdown has no underline, so italics stand for it."


def markdown(sheet: Sheet) -> str:
    parts = [f"## {escape_markdown(sheet.title)}"]
    if sheet.advice:
        parts.append(advice_markdown(sheet.advice))
    if sheet.has_figure:
        parts.append(f"![{escape_markdown(sheet.title)}](../figures/{sheet.target}.png)")
    underlines = any(entry.underline for grid in sheet.grids for row in grid.rows for entry in row)
    notes = [*sheet.warnings, *sheet.notes, *([NO_UNDERLINE] if underlines else [])]
    parts += [*map(_titled, sheet.grids), _bullets(notes)]
    if sheet.verdicts:
        parts.append(_verdicts({"Claims": sheet.verdicts}))
    return "\n\n".join(filter(None, parts)) + "\n"


def brief_markdown(sheet: Sheet) -> str:
    """For a terminal: the numbers and their warnings, and then the answer."""
    verdicts = [
        f"{each.says} {each.reading.capitalize()}." for each in sheet.verdicts if each.scope
    ]
    parts = [f"## {escape_markdown(sheet.title)}", *map(_titled, sheet.grids)]
    parts += [_bullets(sheet.warnings), _bullets(verdicts)]
    return "\n\n".join(filter(None, parts)) + "\n"


def advice_markdown(advice: Advice) -> str:
    text = f"**{escape_markdown(advice.headline)}** {escape_markdown(advice.details)}"
    return f"{text} To settle it, run `{advice.command}`." if advice.command else text


def recommendations_csv(advice: Iterable[Advice]) -> str:
    lines = ((each.task, each.method, each.state, each.reason) for each in advice)
    return csv_text(("task", "method", "state", "reason"), lines)


def verdicts_markdown(verdicts: Sequence[Verdict]) -> str:
    return _verdicts(grouped(verdicts)) if verdicts else "No claim was tested."


def _verdicts(groups: Mapping[str, Sequence[Verdict]]) -> str:
    verdicts = [verdict for group in groups.values() for verdict in group]
    grids = [verdict_grid(each, title, numbered_bases(verdicts)) for title, each in groups.items()]
    return "\n\n".join([*map(_titled, grids), _bullets(verdict_notes(verdicts))])


def _titled(grid: Grid) -> str:
    return (f"### {escape_markdown(grid.title)}\n\n" if grid.title else "") + _markdown_grid(grid)


def _bullets(notes: Sequence[str]) -> str:
    return "\n".join("- " + LIST_MARKER.sub(r"\1\\\2", escape_markdown(note)) for note in notes)


def escape_markdown(text: str) -> str:
    return MARKUP.sub(r"\\\g<0>", one_line(text))


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_grid(grid: Grid) -> str:
    rows = [
        [_markdown_entry(entry) for entry in row] for row in ([*map(Text, grid.header)], *grid.rows)
    ]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(
        1, ["-" * (w - 1) + ("-" if i < grid.labels else ":") for i, w in enumerate(widths)]
    )
    padded = (
        [
            text.ljust(width) if index < grid.labels else text.rjust(width)
            for index, (text, width) in enumerate(zip(row, widths, strict=True))
        ]
        for row in rows
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _markdown_entry(entry: Text) -> str:
    text = f"**{escape_markdown(entry.text)}**" if entry.bold else escape_markdown(entry.text)
    text = f"*{text}*" if entry.underline else text
    text = f"{text} ({' to '.join(entry.interval)})" if entry.interval else text
    return f"{text} ({entry.marks})" if entry.marks else text


ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as part of the line break before it.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\N{RATIO}": ":",
        "\N{PROPORTION}": "::",
        "\N{PLUS-MINUS SIGN}": r"$\pm$",
        "\N{REPLACEMENT CHARACTER}": "?",
    }
)
PAPER_NUMBER = re.compile(r"^((?:Table|Figure) \d+): (.)(.*)")
# A column of prose gets room for its longest text, within these bounds.
NARROWEST, WIDEST = 8, 28
LONGEST_HEADING = 10
# A float cannot break across pages, and its caption needs the rest of one.
FIT_HEIGHT = r"\resizebox*{!}{\ifdim\totalheight>.88\textheight.88\textheight\else\totalheight\fi}"


def latex(sheet: Sheet) -> str:
    lines = [
        "% Needs booktabs and graphicx.",
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
    ]
    lines.append(FIT_HEIGHT + r"{\parbox{.99\linewidth}{\centering")
    if sheet.has_figure:
        lines.append(rf"\includegraphics[width=0.8\linewidth]{{../figures/{sheet.target}.png}}\par")
    for grid in sheet.grids:
        if grid.title:
            lines.append(rf"\par\medskip {escape_latex(grid.title)}\par\smallskip")
        lines += _latex_grid(grid)
    notes = " ".join(map(escape_latex, [*sheet.warnings, *sheet.notes]))
    lines += [rf"\smallskip\parbox{{\linewidth}}{{\scriptsize {notes}}}", "}}"]
    # LaTeX numbers its floats itself.
    title = PAPER_NUMBER.sub(
        lambda found: f"{found[2].upper()}{found[3]} (the paper's {found[1]})", sheet.title
    )
    lines += [rf"\caption{{{escape_latex(title)}.}}", rf"\label{{tab:{sheet.target}}}"]
    lines.append(r"\end{table*}")
    return "\n".join(lines) + "\n"


def escape_latex(text: str) -> str:
    return one_line(text).translate(ESCAPES).replace("--", "-{}-")


def _latex_grid(grid: Grid) -> list[str]:
    headings = [_heading(text, i >= grid.labels) for i, text in enumerate(grid.header)]
    header, *body = (
        " & ".join(row) + r" \\"
        for row in (headings, *(map(_latex_entry, row) for row in grid.rows))
    )
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{_columns(grid)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}\par",
    ]


def _columns(grid: Grid) -> str:
    if not grid.prose:
        return "l" * grid.labels + "r" * (len(grid.header) - grid.labels)
    columns = zip([*map(Text, grid.header)], *grid.rows, strict=True)
    longest = (max(len(entry.text) for entry in column) for column in columns)
    return "".join(f"p{{{min(max(n, NARROWEST), WIDEST) / 2}em}}" for n in longest)


def _heading(text: str, over_numbers: bool) -> str:
    """A long heading takes two lines, or it would widen its column and shrink the whole table."""
    if not over_numbers or len(text) <= LONGEST_HEADING or " " not in text:
        return escape_latex(text)
    lines = r"\\{}".join(map(escape_latex, text.split(" ", 1)))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{lines}\end{{tabular}}"


def _latex_entry(entry: Text) -> str:
    text = rf"\textbf{{{escape_latex(entry.text)}}}" if entry.bold else escape_latex(entry.text)
    text = rf"\underline{{{text}}}" if entry.underline else text
    if entry.interval:
        low, high = entry.interval
        text = rf"{text}$\,_{{{low}}}^{{{high}}}$"
    return rf"{text}\textsuperscript{{{entry.marks}}}" if entry.marks else text
