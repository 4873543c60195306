"""A task's template, the model's chat template and any examples in context, as tokens."""

import re
from bisect import bisect
from collections.abc import Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateError

from promptrig.data.template import Input, Template
from promptrig.errors import UserError

# No token is nearly this long, so a longer text can be shortened before it is tokenised.
MAX_CHARACTERS_PER_TOKEN = 100
BETWEEN_EXAMPLES = "\n\n"
# It stands for each message while the chat template is rendered.
SLOT = "\ue000"
# Some chat templates print today's date. A run's text must not change from day to day.
FIXED_DAY = date(2025, 1, 1)

Example = tuple[Input, str]


class Formatter:
    """`room` is the most tokens of one input with its templates, without the examples."""

    def __init__(self, tokenizer: Any, template: Template, chat: bool, room: int) -> None:
        self._tokenizer, self.template, self.chat, self.room = tokenizer, template, chat, room
        added = tokenizer.added_tokens_decoder.values()
        special = {*tokenizer.all_special_tokens, *(each.content for each in added if each.special)}
        self._special = re.compile("|".join(map(re.escape, sorted(special))))
        # What stands before and after an input.
        self.frame = self._frames(1)
        self._context: list[str] = []
        self._context_frames = self.frame
        if (fixed := self._length(dict.fromkeys(template.names, ""), 0)) >= room:
            raise UserError(
                f"The template takes {fixed} tokens, which leaves the data no room within "
                "max_source_length. Raise it."
            )

    @property
    def answer_space(self) -> str:
        """What goes between a template's cue and an answer that continues it."""
        return "" if self.chat or self.template.literals[-1].endswith("\n") else " "

    def end_of_turn(self) -> int | None:
        """The special token with which the chat template ends an answer."""
        found = self._special.match(self._frames(2)[-1].lstrip()) if self.chat else None
        return self._tokenizer.convert_tokens_to_ids(found[0]) if found else None

    def show(self, examples: Sequence[Example], room: int | None) -> int:
        """Put the first examples that fit in `room` tokens before every input. Returns how many."""
        messages = [
            text
            for source, target in examples
            for text in (self._content(source, self._limit(source)), target.strip())
        ]

        def length(count: int) -> int:
            return len(self._tokens(self._frames(2 * count + 1), [*messages[: 2 * count], ""]))

        counts = range(1, len(examples) + 1)
        count = len(examples) if room is None else bisect(counts, room, key=length)
        self._context, self._context_frames = messages[: 2 * count], self._frames(2 * count + 1)
        return count

    def encode(self, source: Input) -> tuple[list[int], bool]:
        """Its tokens, and whether its data was shortened."""
        limit = self._limit(source)
        messages = [*self._context, self._content(source, limit)]
        return self._tokens(self._context_frames, messages), limit < self._longest(source)

    def _limit(self, source: Input) -> int:
        """The most characters that each field may keep. So the longest fields lose their ends."""
        longest = min(self._longest(source), MAX_CHARACTERS_PER_TOKEN * self.room)
        if self._length(source, longest) <= self.room:
            return longest
        return bisect(range(longest), self.room, key=lambda n: self._length(source, n)) - 1

    def _longest(self, source: Input) -> int:
        return max(len(self.template.field(source, name)) for name in self.template.names)

    def _length(self, source: Input, limit: int) -> int:
        return len(self._tokens(self.frame, [self._content(source, limit)]))

    def _content(self, source: Input, limit: int) -> str:
        # Most chat templates trim a message. Elsewhere, a space belongs to the next word's token.
        text = self.template.fill(source, limit)
        return text.strip() if self.chat else text.rstrip(" ")

    def _frames(self, messages: int) -> list[str]:
        """The texts around that many messages, which are inputs and answers in turn."""
        if not self.chat:
            between = [(self.answer_space, BETWEEN_EXAMPLES)[n % 2] for n in range(messages - 1)]
            return ["", *between, ""]
        turns = [{"role": ("user", "assistant")[n % 2], "content": SLOT} for n in range(messages)]
        options = {"enable_thinking": False, "strftime_now": FIXED_DAY.strftime}
        try:
            frames: list[str] = self._tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=messages % 2 == 1, **options
            ).split(SLOT)
        except (TemplateError, ValueError):
            frames = []
        if len(frames) != messages + 1:
            raise UserError(
                "The model's chat template does not take plain turns of a user and an assistant. "
                "Set chat_template to false."
            )
        return frames

    def _tokens(self, frames: Sequence[str], messages: Sequence[str]) -> list[int]:
        pieces = [text for pair in zip(frames, [*messages, ""], strict=True) for text in pair]
        # In one piece, the tokens are those that transformers gives. But a message that spells a
        # special token must stay text, and so is tokenised apart.
        if not any(map(self._special.search, messages)):
            pieces = ["".join(pieces)]
        options = {"add_special_tokens": False, "verbose": False}
        return [
            token
            for at, text in enumerate(pieces)
            for token in self._tokenizer.encode(text, split_special_tokens=at % 2 == 1, **options)
        ]
