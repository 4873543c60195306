"""From an input to the tokens that a model reads, and from its tokens to an answer.

An example is written out whole, by the model's own chat template if it has one, and then tokenised
in one piece. An export holds a copy of this file, so it imports nothing of promptrig.
"""

import re
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial, reduce
from typing import Any

# No token is nearly this long, so a longer text can be shortened before it is tokenised.
MAX_CHARACTERS_PER_TOKEN = 100
BETWEEN_EXAMPLES = "\n\n"
# Unicode keeps these two for a program's own use. MARK goes around a control token that the data
# spells, and SLOT shows where a chat template puts an answer.
MARK, SLOT = "\ufdd0", "\ufdd1"
# Some chat templates print today's date. A run's text must not change from day to day.
# transformers passes a template no functions, so a macro stands in for the one that it offers.
FIXED_DAY = {f"%{code}": date(2025, 1, 1).strftime(f"%{code}") for code in "aAbBdHIjmMpSyY"}
FIXED_DAY |= {"%-d": "1", "%-m": "1", "%e": " 1", "%F": "2025-01-01"}
FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set now = namespace(text=format) %}"
    "{% for code, value in fixed_day.items() %}{% set now.text = now.text.replace(code, value) %}"
    "{% endfor %}{{ now.text }}{% endmacro %}\n"
)
INSTRUCTING_ROLES = ("system", "developer")
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
REASONING_TAG = re.compile(r"</?(?:\w+:)?think>|\[/?THINK\]")
OPEN_REASONING = re.compile(r"<(?:\w+:)?think>\s*$")
ONE_SPACE = re.compile(r"^ (?=\S)")
EMPTY_REASONING = re.compile(r"^\s*<think>\s*</think>\s*")

Message = dict[str, Any]
# A text or a conversation, alone or by the names of a template's fields.
Source = str | list[Message] | Mapping[str, str | list[Message]]
Fields = dict[str, str | list[Message]]


class FormatError(ValueError):
    """The input cannot be put to this model."""


@dataclass
class Formatter:
    tokenizer: Any
    # The task's template. Its texts and the names of its fields alternate.
    literals: Sequence[str]
    slots: Sequence[str]
    chat: bool
    decoder_only: bool
    # The most tokens of one input with its templates, without any examples in context.
    room: int
    # Whether the model is asked to reason, and what ends reasoning that an answer leaves out.
    thinking: bool = False
    reasoning_end: str = ""
    # Whether an answer keeps the spaces at its start.
    indented: bool = False
    # The cue's last characters, where they share a token with an answer. The model writes them.
    overlap: str = ""
    # In version 1, a message is trimmed, a template holds no control tokens, and a chat ends with
    # its generation prompt.
    version: int = 2

    def __post_init__(self) -> None:
        self._context: list[Message] = []
        self._takes_texts = self._takes_parts = True
        added = self.tokenizer.added_tokens_decoder.values()
        control = {*self.tokenizer.all_special_tokens, *(t.content for t in added if t.special)}
        # The spaces before an answer in a chat, and what follows the answer.
        self._lead = self._closing = ""
        self._known_roles = {"user": "user", "assistant": "assistant"}
        if self.chat:
            self._takes_parts = self._shows([{"type": "text", "text": SLOT}])
            self._takes_texts = self._shows(SLOT)
            turns = self._render([_user("a"), _assistant(SLOT)])
            if turns.count(SLOT) != 1 or not (self._takes_texts or self._takes_parts):
                raise FormatError(
                    "The model's chat template does not take plain turns of a user and an "
                    "assistant. Set chat_template to false."
                )
            before, _, self._closing = turns.partition(SLOT)
            self._lead = before.removeprefix(before.rstrip(" "))
            # DeepSeek's tokenizers, for one, do not call the tokens of their turns special.
            words = (token.content for token in added if token.content[0] in "<[")
            control |= {word for word in words if word in turns and not REASONING_TAG.match(word)}
        longest_first = sorted(control, key=lambda text: (-len(text), text))
        self._control = re.compile("|".join(map(re.escape, longest_first)))
        self._marked = re.compile(f"{MARK}({self._control.pattern}){MARK}|{MARK}")
        self._anchor = self._plain("a")
        ending = self._control.search(self._closing)
        # The token with which the chat template ends an answer, if it has one.
        self.end_of_turn = ending[0] if ending else ""
        self._ending = self._closing[: ending.end()] if ending else ""
        if (fixed := len(self._prompt(self._fields(self.blank)))) >= self.room:
            raise FormatError(
                f"The template takes {fixed} tokens, which leaves the data no room within "
                "max_source_length. Raise it."
            )

    @property
    def blank(self) -> Source:
        return dict.fromkeys(self.slots, "")

    @property
    def any_input(self) -> Source:
        return dict.fromkeys(self.slots, "a")

    @property
    def gap(self) -> str:
        """In version 1, what goes between a template's cue and an answer that continues it."""
        return "" if self.chat or self.literals[-1].endswith("\n") else " "

    def source(self, source: Source) -> tuple[list[int], bool]:
        """What the model reads before it answers, and whether the input was shortened."""
        fields, tokens, shortened = self._fit(self._fields(source))
        return (self._prompt(fields, self._context) if self._context else tokens), shortened

    def example(self, source: Source, answer: str | Message) -> tuple[list[int], list[int], bool]:
        """For a decoder-only model: the whole example's tokens, split where the answer starts."""
        reply = reply_of(answer)
        thinks = self.thinking and self.thinks(reply)
        fields, prompt, shortened = self._fit(self._fields(source), thinks)
        whole = self._tokens(self._whole(self._messages(fields), reply, thinks))
        start = _shared_length(prompt, whole)
        return whole[:start], whole[start:], shortened

    def answer(self, tokens: Sequence[int]) -> str:
        """The text of what the model wrote."""
        # At the start of a text, SentencePiece would drop a space.
        answer = self._after_reasoning(tokens)
        text = self._decode([*self._anchor, *answer])[len(self._decode(self._anchor)) :]
        text = text.removesuffix(self.end_of_turn).removeprefix(self.overlap)
        text = text.removeprefix(self._lead) if self.chat else ONE_SPACE.sub("", text)
        if self.thinking:
            text = EMPTY_REASONING.sub("", text).lstrip("\n")
        return text.rstrip() if self.indented else text.strip()

    def _after_reasoning(self, tokens: Sequence[int]) -> Sequence[int]:
        def has_ended(count: int) -> bool:
            return self.reasoning_end in self._decode(tokens[:count], special=True)

        if not self.reasoning_end or not has_ended(len(tokens)):
            return tokens
        return tokens[bisect(range(len(tokens)), False, key=has_ended) :]

    def show(self, examples: Sequence[tuple[Source, str | Message]], room: int | None) -> int:
        """Put the first examples that fit in `room` tokens before every input. Returns how many."""
        shown = []
        for source, answer in examples:
            messages = self._messages(self._fit(self._fields(source))[0])
            reply = _mapped(reply_of(answer), self._as_text)
            reply = _mapped(reply, str.strip) if self.version == 1 else reply
            shown.append([*messages[_instructions(messages) :], reply])

        def turns(count: int) -> list[Message]:
            return [message for example in shown[:count] for message in example]

        def length(count: int) -> int:
            return len(self._prompt(self._fields(self.blank), turns(count)))

        count = len(shown) if room is None else bisect(range(1, len(shown) + 1), room, key=length)
        self._context = turns(count)
        return count

    def thinks(self, reply: Message) -> bool:
        """Whether the model gets to see reasoning in this answer."""
        if not self.chat:
            return False
        # To a model whose template does not know them, the tags are words like any other.
        tags = REASONING_TAG.findall(text_of(reply))
        is_known = any(tag in self.tokenizer.get_chat_template() for tag in tags)
        return is_known or bool(self.end_of_reasoning(reply))

    def end_of_reasoning(self, reply: Message) -> str:
        """What the chat template writes between a reply's separate reasoning and its text."""
        if not self.chat or not reasoning_of(reply):
            return ""
        texts = {key: reply[key] for key in ("role", "content", *REASONING_KEYS) if key in reply}
        pieces = self._render([_user("a"), _mapped(texts, lambda _: SLOT)], True).split(SLOT)
        end = next(filter(None, map(str.strip, pieces[1:-1])), "")
        if self.end_of_turn and self.end_of_turn in end:
            raise FormatError(
                f"The model's chat template ends both reasoning and an answer with "
                f"{self.end_of_turn}. Put the reasoning into the answer's text, or leave it out."
            )
        return end

    # Truncation

    def _fields(self, source: Source) -> Fields:
        if isinstance(source, Mapping):
            return {name: source[name] for name in self.slots}
        if len(set(self.slots)) > 1:
            names = ", ".join(dict.fromkeys(self.slots))
            raise FormatError(f"The template needs the columns {names} apart.")
        return {self.slots[0]: source}

    def _fit(self, whole: Fields, thinks: bool | None = None) -> tuple[Fields, list[int], bool]:
        """The oldest turns go first. Then the longest texts lose their ends, the question last."""
        longest = MAX_CHARACTERS_PER_TOKEN * self.room
        prompt = partial(self._prompt, thinks=thinks)
        fields = _cut(whole, longest, longest)
        if len(tokens := prompt(fields)) <= self.room:
            return fields, tokens, fields != whole

        def fits(candidate: Fields) -> bool:
            return len(prompt(candidate)) <= self.room

        turns = max((len(_questions(each)) for each in fields.values()), default=0)
        kept = bisect(range(2, turns + 1), False, key=lambda n: not fits(_latest(fields, n))) + 1
        recent = _latest(fields, kept)
        if fits(recent):
            return recent, prompt(recent), True
        spares_question = turns > 0 and fits(_cut(recent, 0, longest))

        def shortened(limit: int) -> Fields:
            return _cut(recent, limit, longest if spares_question else limit)

        most = max(len(text_of(message)) for each in recent.values() for message in _turns(each))
        limit = bisect(range(most), False, key=lambda n: not fits(shortened(n))) - 1
        if limit < 0:
            raise FormatError("A conversation's last turns exceed max_source_length. Raise it.")
        fitting = shortened(limit)
        return fitting, prompt(fitting), True

    # Texts

    def _messages(self, fields: Fields) -> list[Message]:
        """A conversation keeps its turns. Within a task's template, it is one of the texts."""
        first = fields[self.slots[0]]
        if self.chat and isinstance(first, list) and list(self.literals) == ["", ""]:
            return [_mapped(m, self._as_text) | {"role": self._role(m["role"])} for m in first]
        texts = [self._as_text(transcript(fields[name])) for name in self.slots]
        text = "".join(map(str.__add__, self.literals, [*texts, ""]))
        if self.version == 1:
            text = self._as_text(text.strip() if self.chat else text)
        # A space belongs to the next word's token.
        return [_user(text if self.chat else text.rstrip(" "))]

    def _role(self, role: str) -> str:
        """A chat template leaves out the turns of a role that it does not know."""
        if role not in self._known_roles:
            names = [role, "system"] if role in INSTRUCTING_ROLES else [role]
            if not (name := next(filter(self._writes, names), None)):
                raise FormatError(
                    f"The model's chat template leaves out the turns of the role `{role}`. Rename "
                    "that role, or set chat_template to false."
                )
            self._known_roles[role] = name
        return self._known_roles[role]

    def _writes(self, role: str) -> bool:
        turn = {"role": role, "content": SLOT}
        first = role in INSTRUCTING_ROLES
        turns = [turn, _user("a")] if first else [_user("a"), _assistant("a"), turn]
        try:
            return SLOT in self._render(turns, add_generation_prompt=True)
        except FormatError:  # If it refuses the real conversation too, it says why.
            return role != "developer"

    def _prompt(
        self, fields: Fields, context: Sequence[Message] = (), thinks: bool | None = None
    ) -> list[int]:
        messages = self._messages(fields)
        start = _instructions(messages)
        messages = [*messages[:start], *context, *messages[start:]]
        cue = self._cue(messages, self.thinking if thinks is None else thinks)
        cue = cue.removesuffix(self.overlap)
        if self.decoder_only and self.version > 1 and cue.endswith("\n"):
            # To GPT-2, two line breaks are one token at a text's end, and two before a word.
            *tokens, last = self._tokens(cue + "a")
            if self._decode([last]) == "a":
                return tokens
        return self._tokens(cue)

    def _cue(self, messages: list[Message], thinks: bool) -> str:
        """All that stands before an answer. A generation prompt may stop short of it."""
        if not self.chat:
            return reduce(self._continued, messages, "")
        if self.version == 1 or self._loses_instructions(messages):
            return self._render(messages, add_generation_prompt=True)
        if thinks:
            return OPEN_REASONING.sub("", self._render(messages, True, add_generation_prompt=True))
        return self._render([*messages, _assistant(SLOT)]).partition(SLOT)[0].rstrip(" ")

    def _loses_instructions(self, messages: list[Message]) -> bool:
        """Mistral's templates write the system turn only while the user's turn is the last."""
        return bool(_instructions(messages)) and self._drops_system

    @cached_property
    def _drops_system(self) -> bool:
        asked = [{"role": "system", "content": SLOT}, _user("a")]
        with suppress(FormatError):
            prompt = self._render(asked, add_generation_prompt=True)
            return SLOT in prompt and SLOT not in self._render([*asked, _assistant("a")])
        return False

    def _continued(self, text: str, message: Message) -> str:
        if message["role"] != "assistant":
            return text + text_of(message)
        return self._answered(text, text_of(message)) + BETWEEN_EXAMPLES

    def _answered(self, cue: str, answer: str) -> str:
        if self.version == 1:
            return cue + self.gap + answer
        return cue + answer if cue.endswith("\n") or answer[:1].isspace() else f"{cue} {answer}"

    def _whole(self, messages: list[Message], reply: Message, thinks: bool) -> str:
        reply = _mapped(reply, self._as_text)
        if not self.chat:
            return self._answered(self._cue(messages, False), text_of(reply))
        text = self._render([*messages, reply], thinks)
        if self._loses_instructions(messages):
            without = self._render(messages[_instructions(messages) :], add_generation_prompt=True)
            text = self._cue(messages, thinks) + text.removeprefix(without)
        if thinks and (tags := REASONING_TAG.findall(text_of(reply))):
            # Some templates drop a reply's block of reasoning, and some add an empty one to it.
            cue = self._cue(messages, True)
            if REASONING_TAG.findall(text[_shared_length(cue, text) :]) != tags:
                return cue + text_of(reply) + self._ending
        if self._closing and text.endswith(self._closing):
            return text.removesuffix(self._closing) + self._ending
        return text

    def _render(self, messages: Sequence[Message], thinks: bool = False, **options: Any) -> str:
        # DeepSeek's and Granite's templates have the second name for this.
        options |= {"enable_thinking": thinks} | ({"thinking": True} if thinks else {})
        turns = [message | {"content": self._content(message)} for message in messages]
        try:
            if "strftime_now" in (template := self.tokenizer.get_chat_template()):
                options |= {"chat_template": FIXED_CLOCK + template, "fixed_day": FIXED_DAY}
            return str(self.tokenizer.apply_chat_template(turns, tokenize=False, **options))
        except Exception as error:  # A template is a program, and may fail in any way.
            roles = ", ".join(message["role"] for message in messages[:6])
            raise FormatError(
                f"The model's chat template refuses a conversation with the roles {roles}: "
                f"{str(error).rstrip('.')}. Change the data, or set chat_template to false."
            ) from None

    def _content(self, message: Message) -> Any:
        """Some templates take only a text, and some only typed parts."""
        if not isinstance(content := message["content"], str):
            return content if self._takes_parts else text_of(message)
        return content if self._takes_texts else [{"type": "text", "text": content}]

    def _shows(self, content: Any) -> bool:
        """Whether the chat template writes the text of this content, and not its repr."""
        try:
            return SLOT in self._render([{"role": "user", "content": content}])
        except FormatError:
            return False

    # Tokens

    def _as_text(self, text: str) -> str:
        text = text.replace(MARK, "").replace(SLOT, "")
        return self._control.sub(rf"{MARK}\g<0>{MARK}", text)

    def _tokens(self, text: str) -> list[int]:
        if MARK not in text:
            return self._plain(text)
        pieces = self._marked.split(text)
        if not self.chat and not any(map(self._control.search, pieces[::2])):
            return self._plain(text.replace(MARK, ""), split_special_tokens=True)
        tokens = self._plain(pieces[0])
        for spelled, after in zip(pieces[1::2], pieces[2::2], strict=True):
            tokens += self._spelled(spelled or "") + self._within(after)
        return tokens

    def _spelled(self, control: str) -> list[int]:
        tokens = self._within(control, split_special_tokens=True)
        # A token that is not called special is kept from matching by a break inside it.
        return tokens if len(tokens) != 1 else self._within(control[0]) + self._within(control[1:])

    def _within(self, text: str, **options: bool) -> list[int]:
        """The tokens of a text's later piece. SentencePiece would start it with a space."""
        before, both = self._plain("\n"), self._plain("\n" + text, **options)
        apart = both[: len(before)] == before
        return both[len(before) :] if apart else self._plain(text, **options)

    def _plain(self, text: str, split_special_tokens: bool = False) -> list[int]:
        options = {"add_special_tokens": False, "verbose": False}
        return list(
            self.tokenizer.encode(text, split_special_tokens=split_special_tokens, **options)
        )

    def _decode(self, tokens: Sequence[int], special: bool = False) -> str:
        options = {"skip_special_tokens": not special, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(tokens, **options))


def text_of(message: str | Message) -> str:
    """Without any separate reasoning."""
    content = message if isinstance(message, str) else message["content"]
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


def reasoning_of(message: Message) -> str:
    parts = [] if isinstance(message["content"], str) else message["content"]
    holders = [part for part in parts if part["type"] != "text"]
    texts = [each.get(key) for each in (message, *holders) for key in (*REASONING_KEYS, "text")]
    return "".join(text for text in texts if isinstance(text, str))


def transcript(field: str | list[Message]) -> str:
    """A conversation as a model without a chat template reads it."""
    if len(turns := _turns(field)) == 1:
        return text_of(turns[0])
    return "\n".join(f"{message['role']}: {text_of(message)}" for message in turns)


def _shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Of what both start with."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def reply_of(answer: str | Message) -> Message:
    return _assistant(answer) if isinstance(answer, str) else answer


def _user(text: str) -> Message:
    return {"role": "user", "content": text}


def _assistant(text: str) -> Message:
    return {"role": "assistant", "content": text}


def _turns(field: str | list[Message]) -> list[Message]:
    return [_user(field)] if isinstance(field, str) else field


def _instructions(messages: Sequence[Message]) -> int:
    """How many of the first messages are the system's."""
    return next((at for at, m in enumerate(messages) if m["role"] not in INSTRUCTING_ROLES), 0)


def _questions(field: str | list[Message]) -> list[int]:
    """Where a conversation's user speaks."""
    messages = [] if isinstance(field, str) else field
    return [at for at, message in enumerate(messages) if message["role"] == "user"]


def _latest(fields: Fields, count: int) -> Fields:
    """Each conversation keeps its instructions, and all from its last `count` questions on."""
    kept = dict(fields)
    for name, field in fields.items():
        if isinstance(field, list) and (questions := _questions(field)):
            kept[name] = field[: _instructions(field)] + field[questions[-count:][0] :]
    return kept


def _cut(fields: Fields, limit: int, of_question: int) -> Fields:
    """Each text keeps `limit` characters, and a conversation's last question `of_question`."""

    def cut(field: str | list[Message]) -> str | list[Message]:
        if isinstance(field, str):
            return field[:limit]
        last = _questions(field)[-1:]
        return [_first(of_question if at in last else limit, m) for at, m in enumerate(field)]

    return {name: cut(field) for name, field in fields.items()}


def _first(limit: int, message: Message) -> Message:
    text = text_of(message)
    return message if len(text) <= limit else message | {"content": text[:limit]}


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    """A message with each of its texts changed, but for the names of roles and types."""
    if isinstance(value, dict):
        return {k: v if k in ("role", "type") else _mapped(v, change) for k, v in value.items()}
    if isinstance(value, list):
        return [_mapped(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
