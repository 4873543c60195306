"""The errors that are shown without a traceback."""

import difflib
import re
import signal
from collections.abc import Iterable

KILLED_ADVICE = "If memory ran out, lower micro_batch_size. The run still resumes."


class UserError(Exception):
    """A mistake or fault that the user can mend. The message names the cause."""


class Diverged(UserError):
    """A loss that is not finite. The run is stored as failed, and its study goes on."""


class DiskFull(UserError, OSError):
    """No room for a file, whichever library was writing it."""

    @property
    def cause(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"{self.cause} Make room (`promptrig clean` may), and run the command again."


class Stopped(BaseException):
    """A signal ended the work, with a checkpoint after `step` if that is given."""

    def __init__(self, number: int, step: int | None = None) -> None:
        super().__init__(number, step)
        self.number, self.step = number, step

    @property
    def status(self) -> int:
        return 128 + self.number

    def __str__(self) -> str:
        stopped = f"Stopped by {signal.Signals(self.number).name}"
        if self.step is None:
            return f"{stopped}. The same command resumes from the last checkpoint, if there is one."
        return f"{stopped} after step {self.step}. The same command resumes there."


def gated_advice(repository: str, error: Exception) -> str | None:
    """None unless the hub refused because its owner must grant access."""
    # The hub's client, transformers and datasets each have their own words for it.
    if not re.search("GatedRepoError|a gated (repo|dataset)", f"{type(error).__name__} {error}"):
        return None
    return (
        f"Ask for access at https://huggingface.co/{repository}, and then log in with "
        "`hf auth login`, or set HF_TOKEN."
    )


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence with the closest known word or, failing that, with all of them."""
    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."
