"""Mining analogies from text as a caller has it."""

from collections.abc import Iterable, Sequence

from promptrig.analogy import mining
from promptrig.analogy.definition import Analogy
from promptrig.analogy.words import normalise
from promptrig.console import say
from promptrig.errors import UserError


def mine_analogies(phrases: Iterable[str]) -> Sequence[Analogy]:
    """Each formal analogy among the phrases once, with its terms as Treebank tokens."""
    if isinstance(phrases, str):
        raise UserError("mine_analogies takes a list of phrases, not one text.")
    mined = mining.mine_analogies(map(normalise, phrases))
    for note in mined.notes:
        say(note)
    return mined.analogies
