"""From a nested value to a text: fields of objects, lists of texts, and chats.

A column `a.b` is the field `b` of the object in `a`, unless a column has that very name.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from promptrig.data.tables import MAX_NAMES_SHOWN, fold_name, position
from promptrig.errors import UserError

SEPARATOR = " | "
SURROGATE = re.compile("[\ud800-\udfff]")
INDEX = re.compile("-?[0-9]{1,9}")
MAX_DEPTH = 20
# The keys of a message's speaker and text, in OpenAI's layout and in ShareGPT's.
MESSAGE_KEYS = {"role": "content", "from": "value"}
ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
TEXT_PARTS, REASONING_PARTS = ("text", "input_text", "output_text"), ("reasoning", "thinking")
CHAT_FIELDS = ("prompt", "assistant", "user", "system")
# The value of a field that is not there, unlike None, which is there and empty.
ABSENT: Any = object()


class JsonObject(tuple[tuple[str, Any], ...]):
    """An object's members in order. A dict would hide a repeated key."""

    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self)


class Struct(JsonObject):
    """From Arrow, where an object has every key that any other in its place has."""


class Number(str):
    """A number as its file spells it."""


class Joined(str):
    """A list of texts, or of messages, as one text. `parts` are those that are not blank."""

    parts: tuple[str, ...]
    # As a chat template takes them.
    messages: Sequence[dict[str, Any]] = ()


def parts(text: str) -> tuple[str, ...]:
    """The separate texts of a cell: those of a list, or else the cell's own."""
    return text.parts if isinstance(text, Joined) else (text,)


# Finding a field


def locate(names: tuple[str, ...], column: str, place: str) -> tuple[int, str] | None:
    """Which of `names` holds `column`, and the path that is left inside it."""
    try:
        return _locate(names, column)
    except UserError as error:
        raise UserError(f"{place}{error}") from None


# Most rows have the same names.
@lru_cache(maxsize=1000)
def _locate(names: tuple[str, ...], column: str) -> tuple[int, str] | None:
    dots = [at for at, character in enumerate(column[:-1]) if character == "."]
    for end in (len(column), *reversed(dots)):
        if (at := position(names, column[:end], "")) is not None:
            return at, column[end + 1 :]
    return None


def find(value: Any, path: str, place: str, depth: int = 0) -> Any:
    """What is at `path` inside `value`, or ABSENT."""
    if not path:
        return value
    if isinstance(value, JsonObject):
        found = locate(value.names(), path, place)
        return find(value[found[0]][1], found[1], place) if found else ABSENT
    if not isinstance(value, list) or depth > MAX_DEPTH:
        return ABSENT
    first, _, rest = path.partition(".")
    if INDEX.fullmatch(first):
        in_range = -len(value) <= int(first) < len(value)
        return find(value[int(first)], rest, place) if in_range else ABSENT
    each = [find(item, path, place, depth + 1) for item in value]
    if any(item is not ABSENT for item in each):
        return each
    if fold_name(path) in CHAT_FIELDS and is_chat(value):
        return _chat_field(value, fold_name(path))
    return ABSENT


def field_names(value: Any, start: str = "", depth: int = 0) -> Iterator[str]:
    """The columns that a value offers, for a message that lists them."""
    if start and isinstance(value, JsonObject) and all(map(str.isdigit, value.names())):
        # A column as pandas writes it, with a member for each row.
        yield from field_names([cell for _, cell in value[:1]], start, depth + 1)
    elif depth < MAX_DEPTH and isinstance(value, JsonObject):
        for name, member in value:
            yield from field_names(member, f"{start}.{name}" if start else name, depth + 1)
    elif is_chat(value):
        yield from (f"{start}.{name}" for name in CHAT_FIELDS)
    elif depth < MAX_DEPTH and isinstance(value, list) and value:
        yield from field_names(value[0], start, depth + 1)
    else:
        yield start


# Chats


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_turn, value))


def _turn(value: Any) -> tuple[str, Any] | None:
    """A message's role and content. None for any other value."""
    members = dict(value) if isinstance(value, JsonObject) else {}
    for role, content in MESSAGE_KEYS.items():
        # A call of a tool may have no content.
        if isinstance(members.get(role), str) and (content in members or "tool_calls" in members):
            name = fold_name(members[role])
            return ROLES.get(name, name), members.get(content)
    return None


def _chat_field(messages: list[Any], name: str) -> Any:
    """The assistant's final reply is the target, and `prompt` is all that comes before it."""
    roles = [role for role, _ in filter(None, map(_turn, messages))]
    is_answered = roles[-1] == "assistant"
    if name == "prompt":
        return messages[:-1] if is_answered else messages
    if name == "assistant":
        return messages[-1] if is_answered else None
    # Each in a list of its own, since one role's messages make no conversation.
    return [[message] for message, role in zip(messages, roles, strict=True) if role == name]


def check_chat(row: JsonObject, columns: Sequence[str], place: str) -> None:
    """A whole chat holds its reply, so a model that reads it would be shown its target."""
    found = [locate(row.names(), column, place) for column in columns]
    holders = [each[0] for each in found if each]
    for at, path in filter(None, found):
        if not path and holders.count(at) > 1 and is_chat(row[at][1]):
            name = row[at][0]
            raise UserError(
                f"{place}: `{name}` is a whole chat, with its reply. Use `{name}.prompt` as the "
                f"source and `{name}.assistant` as the target."
            )


def _as_written(value: Any, depth: int = 0) -> Any:
    """Without the keys that Arrow has filled in."""
    if depth > MAX_DEPTH or not isinstance(value, Struct | list):
        return value
    if isinstance(value, list):
        return [_as_written(each, depth + 1) for each in value]
    return JsonObject((key, _as_written(v, depth + 1)) for key, v in value if v is not None)


# Texts


def as_text(value: Any, column: str, place: str) -> str:
    """The text that a model reads or writes. That of a list is a `Joined`."""
    if _turn(value):
        value = [value]
    if not isinstance(value, list):
        return _single_text(value, column, place)
    texts = [_single_text(item, column, place) for item in _flattened(value)]
    while texts and not texts[-1].strip():
        texts.pop()
    joined = Joined(SEPARATOR.join(texts))
    joined.parts = tuple(filter(str.strip, texts))
    if is_chat(value):
        joined.messages = [_message(each, column, place) for each in value]
    return joined


def _message(value: JsonObject, column: str, place: str) -> dict[str, Any]:
    """In OpenAI's layout, with any further keys, such as its reasoning or its calls of tools."""
    role, content = _turn(value) or ("", None)
    others = {
        key: json.loads(as_cell([_as_written(each)], column, place))[0]
        for key, each in value
        if each is not None and key not in (*MESSAGE_KEYS, *MESSAGE_KEYS.values())
    }
    if isinstance(content, list | JsonObject):
        return {"role": role, "content": _parts(content, column, place), **others}
    return {"role": role, "content": _single_text(content, column, place), **others}


def _flattened(items: list[Any]) -> Iterator[Any]:
    waiting = items[::-1]
    while waiting:
        if isinstance(item := waiting.pop(), list):
            waiting += item[::-1]
        else:
            yield item


def _single_text(value: Any, column: str, place: str) -> str:
    if isinstance(value, str):
        if SURROGATE.search(value):
            raise UserError(f"{place}: `{column}` holds a lone surrogate (a \\uD8.. escape).")
        return str(value)
    if value is None or value is ABSENT:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if turn := _turn(value):
        return _single_text(_message_text(turn[1], column, place), column, place)
    if not isinstance(value, JsonObject):
        raise UserError(f"{place}: `{column}` holds {type(value).__name__}, which is not text.")
    names = ", ".join(list(field_names(value, column))[:MAX_NAMES_SHOWN])
    advice = f" Name one of its fields: {names}." if names not in ("", column) else ""
    raise UserError(f"{place}: `{column}` holds an object, which is not text.{advice}")


def _message_text(content: Any, column: str, place: str) -> Any:
    """Without its reasoning."""
    if not isinstance(content, list | JsonObject):
        return content
    found = _parts(content, column, place)
    return "".join(part["text"] for part in found if part["type"] == "text")


def _parts(content: list[Any] | JsonObject, column: str, place: str) -> list[dict[str, str]]:
    """A message's content may be a list of typed parts."""
    found = []
    for each in content if isinstance(content, list) else [content]:
        members = dict(each) if isinstance(each, JsonObject) else {"text": each}
        part = {key: text for key, text in members.items() if isinstance(text, str)}
        kind = part.get("type", "text")
        if kind in TEXT_PARTS and "text" in part:
            part["type"] = "text"
        elif kind not in REASONING_PARTS:
            raise UserError(f"{place}: `{column}` has a message with a part that is not text.")
        found.append({key: _single_text(text, column, place) for key, text in part.items()})
    return found


def as_cell(value: Any, column: str, place: str) -> str:
    """Any value, for a table that is only passed on. A list or an object is written as JSON."""
    if isinstance(value, list | JsonObject):
        try:
            value = dumped(value)
        except RecursionError as error:
            raise UserError(f"{place} is nested too deeply to read.") from error
    return _single_text(str(value) if isinstance(value, bytes) else value, column, place)


def dumped(value: Any) -> str:
    """As JSON, with its numbers as they were spelt."""
    if isinstance(value, JsonObject):
        return "{" + ", ".join(f"{dumped(name)}: {dumped(each)}" for name, each in value) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(dumped, value)) + "]"
    return (
        value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False, default=str)
    )
