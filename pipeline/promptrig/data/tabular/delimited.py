"""CSV and TSV: the separator and the header are those under which the wanted columns appear."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from promptrig.data.tabular import limits
from promptrig.data.tabular.header import Fields, has_columns, is_blank, missing_columns, positions
from promptrig.errors import UserError

SEPARATORS = ",;\t|"
LINE = re.compile(r"[^\n]*\n|[^\n]+")
QUOTED_TEXT = re.compile(r'"[^"]*(?:"|$)')
PART_OF_QUOTED_FIELD = re.compile(r'"?[^"]*+(?:""[^"]*+)*"?')
MARKDOWN_RULE = re.compile(r"(?=.*---)[ :|-]+")
MOST_HEADER_LINES = 5

# Each row with the number of its first line. The header comes first.
Grid = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Layout:
    separator: str
    lines_above: int
    # Typed by hand as "a, b" or "a | b": those spaces belong to the separator.
    space_after: bool
    space_before: bool


def read(text: str, columns: Sequence[str], name: str, usual_separator: str) -> list[Fields]:
    csv.field_size_limit(limits.MOST_BYTES)
    layout = _layout(text, columns, name, usual_separator)
    _check_size(text, layout, name)
    if layout.separator == "\t" and '"' in text:
        grid = _tab_grid(text, layout, columns, name)
    else:
        grid = _grid(text, layout, name, quoted=True)
    line, header = grid[0]
    wanted = positions(header, columns, f"{name}, line {line}")
    rows = [row for _, row in grid[1:]]
    if layout.separator == "|" and rows and MARKDOWN_RULE.fullmatch("|".join(rows[0])):
        del rows[0]
    padding = " " if layout.space_before else ""
    return [{column: row[at].strip(padding) for column, at in wanted.items()} for row in rows]


def _lines(text: str) -> Iterator[str]:
    # io.StringIO would copy the text at four bytes a character.
    return (match[0] for match in LINE.finditer(text))


def _layout(text: str, columns: Sequence[str], name: str, usual_separator: str) -> Layout:
    top = list(islice(_lines(text), limits.HEADER_WITHIN_ROWS + MOST_HEADER_LINES))
    separators = sorted(SEPARATORS, key=lambda separator: separator != usual_separator)
    seen: list[tuple[str, Sequence[str]]] = []
    for at in range(min(len(top), limits.HEADER_WITHIN_ROWS)):
        # Each line starts afresh, so that a quote in a title cannot swallow the header.
        lines = top[at : at + MOST_HEADER_LINES]
        splits = {
            separator: next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
            for separator in separators
        }
        for separator in sorted(separators, key=lambda separator: -len(splits[separator])):
            if has_columns(splits[separator], columns):
                return Layout(separator, at, *_spacing(top[at:], separator))
            seen.append((f"{name}, line {at + 1}", splits[separator]))
    raise missing_columns(seen, columns)


def _spacing(lines: list[str], separator: str) -> tuple[bool, bool]:
    """Whether a space follows each separator, the header's too, and whether one also leads it."""
    unquoted = QUOTED_TEXT.sub("", "".join(lines)).split("\n")
    rows = [line.split(separator) for line in unquoted if not MARKDOWN_RULE.fullmatch(line)]
    after = all(field.startswith(" ") for row in rows for field in row[1:] if field)
    before = all(field.endswith(" ") for row in rows for field in row[:-1] if field)
    after = after and any(field for row in rows[:1] for field in row[1:])
    return after, after and before and any(field for row in rows[1:] for field in row[:-1])


def _check_size(text: str, layout: Layout, name: str) -> None:
    """Counting the rows is much quicker than keeping them."""
    if text.count("\n") > limits.MOST_ROWS:
        lines = islice(_lines(text), layout.lines_above + 1, None)
        rows = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
        limits.check_rows(sum(islice(filter(None, map(any, rows)), limits.MOST_ROWS + 1)), name)


def _grid(text: str, layout: Layout, name: str, *, quoted: bool) -> Grid:
    reader = csv.reader(
        islice(_lines(text), layout.lines_above, None),
        delimiter=layout.separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=layout.space_after,
        strict=True,
    )
    grid: Grid = []
    line = layout.lines_above + 1
    try:
        for row in reader:
            if not is_blank(row):
                limits.check_rows(len(grid), name)
                grid.append((line, row))
            line = layout.lines_above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name}, line {line} opens a quote that is not closed at the end of a field. Either "
            'the file is cut short, or a quote inside a quoted field needs doubling ("").'
        ) from error
    _check_rows(grid, layout, name)
    return grid


def _check_rows(grid: Grid, layout: Layout, name: str) -> None:
    header, rows = grid[0][1], grid[1:]
    named = max((at + 1 for at, cell in enumerate(header) if cell.strip()), default=0)
    # A separator may close every row, or the header alone. In only some rows it shifts columns.
    is_even = len({len(row) for _, row in rows}) == 1
    for line, row in rows:
        # Files joined end to end each bring a header, and perhaps a byte-order mark.
        if named > 1 and row[1:] == header[1:] and row[0].strip('\ufeff"') == header[0]:
            raise UserError(f"{name}, line {line} repeats the header. Delete that line.")
        if len(row) == len(header) or (is_even and len(row) >= named and is_blank(row[named:])):
            continue
        if len(row) < len(header):
            cause = "it is cut short, is no row of data, or has a line break outside quotes"
        else:
            cause = f"a field that holds {layout.separator!r} needs double quotes around it"
        raise UserError(
            f"{name}, line {line} has {len(row)} field{'s' * (len(row) != 1)}, and the header "
            f"has {len(header)}: {cause}."
        )


def _tab_grid(text: str, layout: Layout, columns: Sequence[str], name: str) -> Grid:
    """Spreadsheets quote fields in TSV, and scripts write quotes as text. The file must tell."""
    try:
        bare = _grid(text, layout, name, quoted=False)
    except UserError as fault:
        if not re.search(r'(?:^|\t)"[^"\t\n]*(?:""[^"\t\n]*)*(?:[\t\n]|"[\t\n])', text, re.M):
            raise fault from None  # No field looks quoted, so quotes are not to blame.
        return _grid(text, layout, name, quoted=True)
    if not has_columns(bare[0][1], columns):
        return _grid(text, layout, name, quoted=True)
    quotes_are_text = _quotes_are_text([cell for _, row in bare for cell in row])
    if quotes_are_text is False:
        return _grid(text, layout, name, quoted=True)
    if quotes_are_text:
        return bare
    try:
        quoted = _grid(text, layout, name, quoted=True)
    except UserError:
        return bare
    differing = (row for row, other in zip(bare, [*quoted, None], strict=False) if row != other)
    if first := next(differing, None):
        raise UserError(
            f"{name}, line {first[0]} has a field in double quotes, and nothing in this "
            "tab-separated file tells whether they belong to the text. Save it as CSV or xlsx."
        )
    return bare


def _quotes_are_text(cells: list[str]) -> bool | None:
    """What the cells, split at every tab, say of their quotes; None if they do not agree."""
    enclosed = [cell for cell in cells if cell.startswith('"') and cell.endswith('"')]
    others = [cell for cell in cells if not (cell.startswith('"') and cell.endswith('"'))]
    doubled = any('""' in cell[1:-1] for cell in enclosed)
    # A program that quotes leaves no quote in the middle of a field undoubled.
    single = not all(PART_OF_QUOTED_FIELD.fullmatch(cell) for cell in cells if '"' in cell)
    if doubled != single:
        return single
    # Excel also quotes every field that holds a comma.
    if enclosed and all("," in cell for cell in enclosed):
        return None if any("," in cell or '"' in cell for cell in others) else False
    return None
