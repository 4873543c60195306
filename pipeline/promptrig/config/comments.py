"""Keep each comment of a YAML file above its key, while the file is edited.

ruamel.yaml ties a comment to the value before it, so what is added there lands below the comment.
"""

from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode

# The keys and list positions that lead to an entry. None is the end of the file.
Place = tuple[Any, ...] | None
Comments = dict[Place, list[str]]


def take_comments(text: str) -> tuple[str, Comments]:
    """The text without its lines of comment and blank lines, and those by the entry below them."""
    places, in_values = dict[int, Place](), set[int]()
    for place, line, value in _entries(text):
        places.setdefault(line, place)
        if isinstance(value, ScalarNode):
            in_values.update(range(value.start_mark.line + 1, value.end_mark.line))
            in_values.update([value.end_mark.line] if value.end_mark.column else [])
    kept, waiting, comments = [], list[str](), Comments()
    for number, content in enumerate(text.removesuffix("\n").split("\n")):
        if content.strip()[:1] in ("", "#") and number not in in_values:
            waiting.append(content)
            continue
        kept.append(content)
        if waiting and number in places:
            comments[places[number]], waiting = waiting, []
    return "\n".join([*kept, ""]), comments | {None: waiting}


def put_comments(text: str, comments: Comments) -> str:
    """A comment whose entry is gone moves to the entry that held it, or to the end."""
    lines = text.removesuffix("\n").split("\n")
    starts: dict[Place, int] = {place: line for place, line, _ in _entries(text)}
    above: dict[int, list[str]] = {}
    for place, block in comments.items():
        while place and place not in starts:
            place = place[:-1]
        above.setdefault(starts.get(place, len(lines)), []).extend(block)
    return "\n".join(
        each for number, line in enumerate([*lines, ""]) for each in (*above.get(number, ()), line)
    )


def _entries(text: str) -> Iterator[tuple[Place, int, Any]]:
    """Each key and list item, outermost first, with its first line and its value's node."""
    seen: set[int] = set()

    def under(node: Any, place: tuple[Any, ...]) -> Iterator[tuple[Place, int, Any]]:
        if node is None or isinstance(node, ScalarNode):
            return
        is_mapping = isinstance(node, MappingNode)
        for number, entry in enumerate(node.value):
            key, value = entry if is_mapping else (entry, entry)
            here = (*place, str(key.value) if is_mapping else number)
            # An alias is the node of its anchor again, with the anchor's lines.
            if id(key) not in seen:
                yield here, key.start_mark.line, value
            if id(value) not in seen:
                seen.add(id(value))
                yield from under(value, here)

    return under(YAML(typ="safe", pure=True).compose(text), ())
