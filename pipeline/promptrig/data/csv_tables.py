"""Reading CSV and TSV.

`csv_rows` is the one reader of delimited rows. `read_delimited` puts a user's file through it, with
the separator and the header line under which the wanted columns appear.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice

from promptrig.data import tables
from promptrig.data.tables import (
    HEADER_WITHIN_ROWS,
    Table,
    check_is_header,
    check_rows,
    has_columns,
    is_blank,
    missing_columns,
    numbered_columns,
    positions,
    whole_table,
)
from promptrig.data.text import MAX_BYTES
from promptrig.errors import UserError

# A quoted column name may hold line breaks.
MAX_HEADER_LINES = 5

SEPARATORS = ",;\t|"
LINE = re.compile(r"[^\n]*\n|[^\n]+")
QUOTED_TEXT = re.compile(r'"[^"]*(?:"|$)')
PART_OF_QUOTED_FIELD = re.compile(r'"?[^"]*+(?:""[^"]*+)*"?')
# In prose, a space follows a separator, or digits surround it. Names typed with one are lower case.
IN_PROSE = re.compile(r"[,;|] |\d,\d{3}")
TYPED_NAMES = re.compile(r"[a-z_]+([,;] [a-z_]+)+")
MARKDOWN_RULE = re.compile(r"(?=.*---)[ :|-]+")
# Each row with the number of its first line. The header comes first.
NumberedRows = list[tuple[int, list[str]]]


def csv_rows(
    lines: Iterable[str],
    name: str,
    separator: str,
    *,
    quoted: bool,
    skip_spaces: bool = False,
    first_line: int = 1,
    keep_blank: bool = False,
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line. Blank ones are left out, unless `keep_blank`.

    `lines` keep their line ends. Unless the table is `quoted`, double quotes are ordinary text.
    """
    csv.field_size_limit(MAX_BYTES)
    # pandas would shift the columns of a long row silently, and pyarrow accepts an unclosed quote.
    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=skip_spaces,
        strict=True,
    )
    line = first_line
    try:
        for row in reader:
            if keep_blank or not is_blank(row):
                yield line, row
            line = first_line + reader.line_num
    except csv.Error as error:
        if not quoted:
            raise UserError(f"{name}, line {line} has a line break inside a field.") from error
        raise UserError(
            f"{name}, line {line} opens a quote that is not closed at the end of a field. Either "
            'the file is truncated, or a quote inside a quoted field needs doubling ("").'
        ) from error


@dataclass(frozen=True)
class _Dialect:
    separator: str
    lines_above: int
    # Typed by hand as "a, b" or "a | b": those spaces belong to the separator.
    space_after: bool
    space_before: bool
    # A table that is passed on keeps a row of empty cells.
    keep_blank: bool = False
    # The columns of a table without a header.
    names: Sequence[str] = ()


def read_delimited(
    text: str,
    columns: Sequence[str],
    name: str,
    default_separator: str,
    *,
    whole: bool = False,
    titles: bool = True,
    header: bool = True,
) -> Table:
    """Without `titles`, only blank lines may lie above the header."""
    if header:
        dialect = _find_dialect(text, columns, name, default_separator, titles)
    else:
        dialect = _dialect_without_header(text, name, default_separator)
    dialect = replace(dialect, keep_blank=whole)
    _check_size(text, dialect, name)
    if dialect.separator == "\t" and '"' in text:
        table = _parse_tsv(text, dialect, columns, name)
    else:
        table = _parse(text, dialect, name, quoted=True)
    line, first = table[0]
    wanted = positions(first, columns, f"{name}, line {line}")
    rows = [row for _, row in table[1:]]
    if dialect.separator == "|" and rows and MARKDOWN_RULE.fullmatch("|".join(rows[0])):
        del rows[0]
    padding = " " if dialect.space_before else ""
    fields = [{column: row[at].strip(padding) for column, at in wanted.items()} for row in rows]
    if not whole:
        return Table(fields)
    names, *cells = ([cell.strip(padding) for cell in row] for row in (first, *rows))
    return whole_table(fields, names, cells)


def starts_like_a_table(lines: Sequence[str]) -> bool:
    """Whether they are a header and rows as wide, perhaps below a title."""
    csv.field_size_limit(MAX_BYTES)
    for separator in SEPARATORS:
        read = csv.reader((f"{line}\n" for line in lines), delimiter=separator)
        top = islice(filter(None, read), HEADER_WITHIN_ROWS)
        rows = list(dropwhile(lambda row: len(row) == 1, top))
        if len(rows) > 1 and all(len(row) == len(rows[0]) for row in rows):
            header = separator.join(rows[0])
            if TYPED_NAMES.fullmatch(header) or not IN_PROSE.search(header):
                return True
    return False


def _lines(text: str) -> Iterator[str]:
    # io.StringIO would copy the text at four bytes a character.
    return (match[0] for match in LINE.finditer(text))


def _find_dialect(
    text: str, columns: Sequence[str], name: str, default_separator: str, titles: bool
) -> _Dialect:
    """Try each separator on each of the first lines, until one gives the wanted columns."""
    csv.field_size_limit(MAX_BYTES)
    top = list(islice(_lines(text), HEADER_WITHIN_ROWS + MAX_HEADER_LINES))
    separators = sorted(SEPARATORS, key=lambda separator: separator != default_separator)
    seen: list[tuple[str, Sequence[str]]] = []
    for at in range(min(len(top), HEADER_WITHIN_ROWS)):
        # Each line starts afresh, so that a quote in a title cannot swallow the header.
        lines = top[at : at + MAX_HEADER_LINES]
        splits = {
            separator: next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
            for separator in separators
        }
        for separator in sorted(separators, key=lambda separator: -len(splits[separator])):
            if has_columns(splits[separator], columns):
                above = (line for line in top[:at] if not line.startswith("sep="))
                rows = [next(csv.reader([line], delimiter=separator)) for line in above]
                check_is_header(splits[separator], rows, columns, name)
                return _Dialect(separator, at, *_spacing(top[at:], separator))
            seen.append((f"{name}, line {at + 1}", splits[separator]))
        if not titles and top[at].strip() and not top[at].startswith("sep="):
            break
    raise missing_columns(seen, columns)


def _dialect_without_header(text: str, name: str, default_separator: str) -> _Dialect:
    """Its separator is the one that gives the first rows one width."""
    csv.field_size_limit(MAX_BYTES)
    first_widths, even = {}, []
    is_tsv = name.lower().removesuffix(".gz").endswith(".tsv")
    # A | joins the columns of a source, so texts hold it too.
    for separator in "\t" if is_tsv else ",;\t":
        rows = (row for row in csv.reader(_lines(text), delimiter=separator) if not is_blank(row))
        widths = [len(row) for row in islice(rows, HEADER_WITHIN_ROWS)] or [1]
        first_widths[separator] = widths[0]
        if widths[0] > 1 and len(set(widths)) == 1:
            even.append(separator)
    # Texts hold commas and semicolons, and hardly ever tabs.
    even = ["\t"] if "\t" in even else even
    if len(even) > 1:
        raise UserError(
            f"{name} splits evenly at {' and '.join(map(repr, even))}, and has no header to tell "
            "which separates its columns. Add one."
        )
    separator = even[0] if even else default_separator
    names = numbered_columns(first_widths[separator])
    top = list(islice(_lines(text), HEADER_WITHIN_ROWS))
    return _Dialect(separator, 0, *_spacing(top, separator), names=names)


def _spacing(lines: list[str], separator: str) -> tuple[bool, bool]:
    """Whether a space follows each separator, the header's too, and whether one precedes it."""
    unquoted = QUOTED_TEXT.sub("", "".join(lines)).split("\n")
    rows = [line.split(separator) for line in unquoted if not MARKDOWN_RULE.fullmatch(line)]
    after = all(field.startswith(" ") for row in rows for field in row[1:] if field)
    before = all(field.endswith(" ") for row in rows for field in row[:-1] if field)
    after = after and any(field for row in rows[:1] for field in row[1:])
    return after, after and before and any(field for row in rows[1:] for field in row[:-1])


def _check_size(text: str, dialect: _Dialect, name: str) -> None:
    """Refuse too many rows early, since counting them is much faster than storing them."""
    if text.count("\n") > tables.MAX_ROWS:
        lines = islice(_lines(text), dialect.lines_above + 1, None)
        rows = csv.reader(lines, delimiter=dialect.separator, skipinitialspace=True)
        check_rows(sum(islice(filter(None, map(any, rows)), tables.MAX_ROWS + 1)), name)


def _parse(text: str, dialect: _Dialect, name: str, *, quoted: bool) -> NumberedRows:
    numbered = csv_rows(
        islice(_lines(text), dialect.lines_above, None),
        name,
        dialect.separator,
        quoted=quoted,
        skip_spaces=dialect.space_after,
        first_line=dialect.lines_above + 1,
        keep_blank=dialect.keep_blank,
    )
    if dialect.names:
        numbered = chain([(1, list(dialect.names))], numbered)
    if dialect.keep_blank:
        numbered = _with_empty_rows(numbered)
    # The header, the most rows allowed, and one more to show that the limit is exceeded.
    table = list(islice(numbered, tables.MAX_ROWS + 2))
    check_rows(len(table) - 1, name)
    _check_fields(table, dialect, name)
    return table


def _with_empty_rows(
    numbered: Iterator[tuple[int, list[str]]],
) -> Iterator[tuple[int, list[str]]]:
    """An empty line is a row only in a table of one column. Blank rows at the end are padding."""
    yield (header := next(numbered))
    width, waiting = len(header[1]), NumberedRows()
    for line, row in numbered:
        if not is_blank(row):
            yield from (*waiting, (line, row))
            waiting.clear()
        elif len(row) > 1 or width == 1:
            waiting.append((line, [""] * width))


def _check_fields(table: NumberedRows, dialect: _Dialect, name: str) -> None:
    header, rows = table[0][1], table[1:]
    named = max((at + 1 for at, cell in enumerate(header) if cell.strip()), default=0)
    # A trailing separator is harmless on every row or on the header alone. On only some rows,
    # it means that columns have shifted.
    is_even = len({len(row) for _, row in rows if not is_blank(row)}) == 1
    for line, row in rows:
        # Concatenated files each bring a header, and perhaps a byte-order mark.
        repeats = named > 1 and row[1:] == header[1:] and row[0].strip('\ufeff"') == header[0]
        if repeats and not dialect.names:
            raise UserError(f"{name}, line {line} repeats the header. Delete that line.")
        if len(row) == len(header) or (is_even and len(row) >= named and is_blank(row[named:])):
            continue
        if len(row) < len(header):
            cause = "it is truncated, is not a row of data, or has a line break outside quotes"
        else:
            cause = f"a field that holds {dialect.separator!r} needs double quotes around it"
        first = "the first row" if dialect.names else "the header"
        raise UserError(
            f"{name}, line {line} has {len(row)} field{'s' if len(row) != 1 else ''}, and {first} "
            f"has {len(header)}: {cause}."
        )


def _parse_tsv(text: str, dialect: _Dialect, columns: Sequence[str], name: str) -> NumberedRows:
    """Spreadsheets quote fields and scripts write quotes as text, so the content must decide."""
    try:
        literal = _parse(text, dialect, name, quoted=False)
    except UserError as error:
        if not re.search(r'(?:^|\t)"[^"\t\n]*(?:""[^"\t\n]*)*(?:[\t\n]|"[\t\n])', text, re.M):
            raise error from None  # No field looks quoted, so quotes are not to blame.
        return _parse(text, dialect, name, quoted=True)
    if not has_columns(literal[0][1], columns):
        return _parse(text, dialect, name, quoted=True)
    quotes_are_text = _quotes_are_text([cell for _, row in literal for cell in row])
    if quotes_are_text is False:
        return _parse(text, dialect, name, quoted=True)
    if quotes_are_text:
        return literal
    try:
        quoted = _parse(text, dialect, name, quoted=True)
    except UserError:
        return literal
    differing = (row for row, other in zip(literal, [*quoted, None], strict=False) if row != other)
    if first := next(differing, None):
        raise UserError(
            f"{name}, line {first[0]} has a field in double quotes, and nothing in this "
            "tab-separated file tells whether they belong to the text. Save it as CSV or xlsx."
        )
    return literal


def _quotes_are_text(cells: list[str]) -> bool | None:
    """Whether quotes are text, judged by cells split at every tab. None if that is ambiguous."""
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
