"""Dealing distinct analogies out to the training, validation and two test sets."""

from collections.abc import Iterable

import numpy as np

from promptrig.analogy.definition import FORMS, Analogy, canonical
from promptrig.analogy.patterns import differences, varied
from promptrig.analogy.store import Analogies
from promptrig.config.data_specs import Sizes
from promptrig.errors import UserError

# The paper's size, for a validation or test set that is given none.
HELD_OUT_ROWS = 1000
# No held-out set takes more of a small corpus than this.
LARGEST_SHARE = 0.1


def split(analogies: Analogies, sizes: Sizes) -> tuple[dict[str, Analogies], int]:
    """The sets, and how many analogies are in none because they share a difference with `unseen`.

    `analogies` are distinct and canonical. The held-out sets do not depend on `train_rows`.
    """
    most = int(LARGEST_SHARE * len(analogies))
    if not most:
        raise UserError(f"{len(analogies)} analogies are too few to split. Use a larger corpus.")
    test_rows = min(sizes.test_rows or HELD_OUT_ROWS, most)
    validation_rows = min(sizes.validation_rows or HELD_OUT_ROWS, most)
    rng = np.random.default_rng(sizes.data_seed)
    shuffled = in_random_forms(analogies[rng.permutation(len(analogies))], rng)
    unseen, rest = _hold_out_patterns(shuffled, test_rows)
    sets = {
        "train": rest[test_rows + validation_rows :][: sizes.train_rows],
        "validation": rest[test_rows : test_rows + validation_rows],
        "pa": rest[:test_rows],
        "unseen": unseen,
    }
    return sets, len(analogies) - len(unseen) - len(rest)


def in_random_forms(analogies: Analogies, rng: np.random.Generator) -> Analogies:
    """Each in one of its 8 forms, so that no position is special."""
    orders = np.array(FORMS, np.int8)[rng.integers(len(FORMS), size=len(analogies))]
    return Analogies(analogies.terms, np.take_along_axis(analogies.rows, orders, 1))


def without(analogies: Analogies, others: Iterable[Analogy]) -> Analogies:
    """The canonical `analogies` that are none of `others` in any form."""
    unwanted = set(map(canonical, others))
    terms = {term for analogy in unwanted for term in analogy}
    shared = np.array([term in terms for term in analogies.terms], bool)
    suspects = np.flatnonzero(shared[analogies.rows].all(1))
    keep = np.ones(len(analogies), bool)
    keep[suspects] = [analogy not in unwanted for analogy in analogies[suspects]]
    return analogies[keep]


def _hold_out_patterns(analogies: Analogies, rows: int) -> tuple[Analogies, Analogies]:
    """A test set, and the analogies that have neither word difference in common with any of it."""
    _, codes, counts = np.unique(differences(analogies), return_inverse=True, return_counts=True)
    # Only rare differences are held out, so that training loses little: "+ of" is half of all.
    cost = counts[codes].sum(1)
    rare = np.flatnonzero(cost <= max(LARGEST_SHARE * len(analogies) / rows, cost.min()))
    chosen = rare[varied(analogies[rare])[:rows]]
    held = np.zeros(len(counts), bool)
    held[codes[chosen]] = True
    rest = analogies[~(held[codes[:, 0]] | held[codes[:, 1]])]
    if len(rest) <= 2 * LARGEST_SHARE * len(analogies):
        raise UserError(
            f"The {len(analogies):,} analogies have too few patterns to keep some out of training. "
            "Use a larger or more varied corpus."
        )
    return analogies[chosen], rest
