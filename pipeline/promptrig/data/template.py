"""From a row's columns to a model's input: joined by a separator, or filled into a template."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from promptrig.errors import UserError

SEPARATOR = " | "
# In a template, the source columns joined.
SOURCE = "source"
# A shell and unquoted YAML both leave a typed \n as two characters.
ESCAPES = {"{{": "{", "}}": "}", r"\n": "\n", r"\\n": r"\n"}
MARKUP = re.compile(r"(\{\{|\}\}|\\{1,2}n|\{[^{}\n]+\}|[{}])")

# With `role` and `content`, as a chat template takes it.
Message = dict[str, Any]
# A text, or a conversation that awaits the assistant's reply.
Field = str | list[Message]
# A source, or the fields that a template names.
Input = Field | Mapping[str, Field]
# An answer's text, or its message if that holds more than a text.
Target = str | Message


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

    def fill(self, fields: Mapping[str, str]) -> str:
        values = [fields[name] for name in self.slots]
        return "".join(map(str.__add__, self.literals, [*values, ""]))


@dataclass(frozen=True)
class InputColumns:
    source: tuple[str, ...]
    # What the task's template names, if it has one.
    template_fields: tuple[str, ...] | None = None
    # The columns of a new file that take the places of the run's own.
    stand_ins: tuple[str, ...] | None = None
    # False reads a conversation as one text.
    conversations: bool = True

    @cached_property
    def _names(self) -> tuple[str, ...]:
        others = [name for name in self.template_fields or () if name not in (*self.source, SOURCE)]
        return (*self.source, *others)

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that are read."""
        return self.stand_ins or self._names

    @cached_property
    def fields(self) -> list[str]:
        """The template's, in the order in which a line of text holds them."""
        order = dict.fromkeys(self._names if SOURCE in self.source else (SOURCE, *self._names))
        return [name for name in order if name in (self.template_fields or (SOURCE,))]

    def read_from(self, columns: Sequence[str]) -> "InputColumns":
        """These columns fill the template's fields in order, or else are joined as the source."""
        names = self.template_fields
        if names is None or (names == (SOURCE,) and len(columns) > 1):
            return replace(self, source=tuple(columns), stand_ins=None)
        if len(columns) != len(names):
            raise UserError(
                f"The run's template has {len(names)} field{'s' if names[1:] else ''} "
                f"({', '.join(names)}), so give --source once for each, in that order."
            )
        column_of = dict(zip(names, columns, strict=True))
        stand_ins = tuple(column_of[name] for name in self.fields)
        return replace(self, source=tuple(self.fields), stand_ins=stand_ins)

    def joined(self, row: Mapping[str, str]) -> str:
        return join_source([row[column] for column in self.columns])

    def of_row(self, row: Mapping[str, str]) -> Input:
        if self.template_fields is None:
            return self._field([row[column] for column in self.columns])
        cells = {name: row[column] for name, column in zip(self._names, self.columns, strict=True)}
        known = {SOURCE: self._field([cells[name] for name in self.source])}
        known |= {name: self._conversation(cell) or cell for name, cell in cells.items()}
        return {name: known[name] for name in self.fields}

    def _field(self, cells: Sequence[str]) -> Field:
        return (len(cells) == 1 and self._conversation(cells[0])) or join_source(cells)

    def _conversation(self, cell: str) -> list[Message]:
        """A chat that holds its reply is a text to be read, and no question to be answered."""
        messages = list(getattr(cell, "messages", ())) if self.conversations else []
        return messages if messages and messages[-1]["role"] != "assistant" else []

    def of_line(self, line: str) -> Input:
        if self.template_fields is None:
            return line
        values = line.split(SEPARATOR, len(self.fields) - 1)
        return dict.fromkeys(self.fields, "") | dict(zip(self.fields, values, strict=False))
