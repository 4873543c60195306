"""From a row's columns to a model's input: joined by a separator, or filled into a template."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from promptrig.errors import UserError

SEPARATOR = " | "
# In a template, the source columns joined.
SOURCE = "source"
# A shell and unquoted YAML both leave a typed \n as two characters.
ESCAPES = {"{{": "{", "}}": "}", r"\n": "\n", r"\\n": r"\n"}
MARKUP = re.compile(r"(\{\{|\}\}|\\{1,2}n|\{[^{}\n]+\}|[{}])")

# A source, or the fields that a template names.
Input = str | Mapping[str, str]


def join_source(texts: Sequence[str]) -> str:
    """The source columns joined in order, without the empty ones at the end."""
    last = max((at for at, text in enumerate(texts) if text.strip()), default=-1)
    return SEPARATOR.join(texts[: last + 1])


class Template:
    """A text with names in braces. It is filled in one pass, so braces in the data stay text."""

    def __init__(self, text: str) -> None:
        # One more literal than slots: they alternate.
        self.literals, self.slots = [""], list[str]()
        for at, piece in enumerate(MARKUP.split(text)):
            if at % 2 == 0 or piece in ESCAPES:
                self.literals[-1] += ESCAPES[piece] if at % 2 else piece
            elif len(piece) == 1:
                raise UserError(f"The template has a lone {piece}. Write {piece * 2} for a brace.")
            else:
                self.slots.append(piece[1:-1].strip())
                self.literals.append("")
        if not self.slots:
            raise UserError("The template names no column. Put one in braces, as in {question}.")
        self.names = tuple(dict.fromkeys(self.slots))

    def fill(self, fields: Input, limit: int | None = None) -> str:
        """`limit` is the most characters that each field keeps."""
        values = [self.field(fields, name)[:limit] for name in self.slots]
        return "".join(map(str.__add__, self.literals, [*values, ""]))

    def field(self, fields: Input, name: str) -> str:
        if not isinstance(fields, str):
            return fields[name]
        if len(self.names) > 1:
            raise UserError(f"The template needs the columns {', '.join(self.names)} apart.")
        return fields


@dataclass(frozen=True)
class InputColumns:
    source: tuple[str, ...]
    # What the task's template names, if it has one.
    template_fields: tuple[str, ...] | None = None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        others = [name for name in self.template_fields or () if name not in (*self.source, SOURCE)]
        return (*self.source, *others)

    @cached_property
    def fields(self) -> list[str]:
        """The template's, in the order in which a line of text holds them."""
        order = dict.fromkeys((SOURCE,) * (SOURCE not in self.source) + self.columns)
        return [name for name in order if name in (self.template_fields or (SOURCE,))]

    def joined(self, row: Mapping[str, str]) -> str:
        return join_source([row[column] for column in self.columns])

    def of_row(self, row: Mapping[str, str]) -> Input:
        if self.template_fields is None:
            return self.joined(row)
        known = {SOURCE: join_source([row[column] for column in self.source])}
        known |= {column: row[column] for column in self.columns}
        return {name: known[name] for name in self.fields}

    def of_line(self, line: str) -> Input:
        if self.template_fields is None:
            return line
        values = line.split(SEPARATOR, len(self.fields) - 1)
        return dict.fromkeys(self.fields, "") | dict(zip(self.fields, values, strict=False))
