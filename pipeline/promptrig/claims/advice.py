"""Which row to ship, and how sure that is. Validation data chooses, and test data only confirms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from promptrig.evaluation.intervals import ALPHA, Estimate, interval, weighted_sum
from promptrig.runs.folder import RunFolder

State = Literal["ship", "provisional", "none"]
SEEDS_TO_SHIP = 3


class Candidate(NamedTuple):
    row: str
    validation: float
    # Of two rows, the one for which this sorts first is the cheaper.
    cost: tuple[float, ...]
    test: Estimate
    # False only for a row that has settings, and whose settings were not searched.
    searched: bool = True
    healthy: bool = True
    # The rows that beat it on test data, and have no validation score to be chosen by.
    unranked_rivals: Sequence[str] = ()

    @property
    def lacks_seeds(self) -> bool:
        return 0 < len(self.test.seeds) < SEEDS_TO_SHIP


def at_full_size(runs: Sequence[RunFolder]) -> list[RunFolder]:
    """Smaller training sizes draw a learning curve, and nobody would ship them."""
    sizes: dict[str, float] = {}
    for spec in (run.spec for run in runs):
        sizes[spec.method] = max(sizes.get(spec.method, 0), spec.train_rows or math.inf)
    return [run for run in runs if (run.spec.train_rows or math.inf) == sizes[run.spec.method]]


def cheapest_of_the_best(candidates: Sequence[Candidate], margin: float) -> Candidate:
    best = max(each.validation for each in candidates)
    near = [each for each in candidates if each.validation >= best - margin]
    return min(near, key=lambda each: (each.cost, -each.validation))


def baseline_alpha(rows: int) -> float:
    """For a row's lead over the trivial baseline, in a study with that many rows.

    A lucky seed is lucky on validation and test data alike, so any row may be chosen for its luck.
    They share the chance of a false lead, to which only an interval's lower tail adds.
    """
    return min(2 * ALPHA / rows, ALPHA)


def state_of(chosen: Candidate, baseline: Estimate, rows: int) -> State:
    if interval(weighted_sum([(1, chosen.test), (-1, baseline)]), baseline_alpha(rows))[0] <= 0:
        return "none"
    is_settled = chosen.searched and chosen.healthy and not chosen.lacks_seeds
    return "ship" if is_settled and not chosen.unranked_rivals else "provisional"


@dataclass(frozen=True)
class Advice:
    task: str
    state: State
    # The row that validation data chose, and its name in tables. It may not be worth shipping.
    leader: str
    name: str
    reason: str
    cost: str = ""
    # What would settle a provisional one.
    command: str = ""

    @property
    def method(self) -> str:
        return "" if self.state == "none" else self.leader

    @property
    def headline(self) -> str:
        return {
            "ship": f"Ship {self.name}.",
            "provisional": f"Provisional choice: {self.name}.",
            "none": "No method is ready to ship.",
        }[self.state]

    @property
    def details(self) -> str:
        return f"{self.reason} {self.cost}".strip()
