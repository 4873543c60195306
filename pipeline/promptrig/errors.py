"""The one kind of error that is shown without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake or fault that the user can mend. The message names the cause."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence with the closest known word or, failing that, with all of them."""
    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
