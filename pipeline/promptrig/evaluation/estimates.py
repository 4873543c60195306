"""A score with what its uncertainty needs, and the paired sums and ratios of such scores."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from promptrig.evaluation.metrics import Score


class Scale(NamedTuple):
    lowest: float
    highest: float
    # How far one example's own score can move, or at least does move, when its answer changes.
    step: float
    # Whether each answer is right or wrong, with nothing between.
    counted: bool = False


class Size(NamedTuple):
    examples: int
    # How many groups of equal size the test set's own groups are worth.
    groups: float


COUNTED = Scale(0, 100, 100, counted=True)
GRADED = Scale(0, 100, 100)
DISTANCE = Scale(0, math.inf, 1)


@dataclass(frozen=True)
class Estimate:
    # Empty for a score that no seed changes, such as a baseline's. It then has one row below.
    seeds: tuple[int, ...]
    by_seed: np.ndarray
    # For each test set, [seeds, groups]: how far each group of examples pulls each seed's score.
    pulls: Mapping[str, np.ndarray]
    sizes: Mapping[str, Size]
    scale: Scale

    @property
    def value(self) -> float:
        return float(self.by_seed.mean())

    def on(self, seeds: tuple[int, ...]) -> "Estimate":
        """With a row for each of `seeds`."""
        rows = [self.seeds.index(seed) if self.seeds else 0 for seed in seeds] or [0]
        pulls = {name: each[rows] for name, each in self.pulls.items()}
        return replace(self, seeds=seeds, by_seed=self.by_seed[rows], pulls=pulls)


def measure(
    scores: Sequence[Score],
    seeds: Sequence[int],
    test_set: str,
    groups: Sequence[Hashable],
    scale: Scale,
) -> Estimate:
    """`groups` has each example's. Estimates with the same `test_set` are paired by example."""
    numbers: dict[Hashable, int] = {}
    member = np.array([numbers.setdefault(group, len(numbers)) for group in groups])
    shares = np.bincount(member) / len(member)
    sums = [np.bincount(member, np.subtract(each.by_example, each.value)) for each in scores]
    # A group draws the mean towards itself, which hides this much of its pull (CR2).
    visible = np.sqrt(1 - shares) if len(shares) > 1 else 1
    pulls = np.array(sums) / len(member) / visible
    values = np.array([each.value for each in scores])
    size = Size(len(member), 1 / float(shares @ shares))
    return Estimate(tuple(seeds), values, {test_set: pulls}, {test_set: size}, scale)


def shared_seeds(estimates: Iterable[Estimate]) -> tuple[int, ...] | None:
    """None if those that have seeds have none in common."""
    each = [set(estimate.seeds) for estimate in estimates if estimate.seeds]
    return (tuple(sorted(set.intersection(*each))) or None) if each else ()


def weighted_sum(terms: Sequence[tuple[float, Estimate]], constant: float = 0.0) -> Estimate:
    """Paired by example and by seed, over the seeds that all terms have."""
    seeds = shared_seeds(estimate for _, estimate in terms)
    if seeds is None:
        raise ValueError("These estimates have no seed in common.")
    by_seed = np.full(len(seeds) or 1, float(constant))
    lowest = highest = constant
    pulls: dict[str, np.ndarray] = {}
    sizes: dict[str, Size] = {}
    for weight, whole in terms:
        estimate = whole.on(seeds)
        by_seed += weight * estimate.by_seed
        sizes |= estimate.sizes
        for name, each in estimate.pulls.items():
            pulls[name] = pulls.get(name, 0) + weight * each
        ends = sorted(weight * end if weight else 0 for end in estimate.scale[:2])
        lowest, highest = lowest + ends[0], highest + ends[1]
    scale = terms[0][1].scale._replace(lowest=lowest, highest=highest)
    return Estimate(seeds, by_seed, pulls, sizes, scale)


def relative_gain(ours: Estimate, base: Estimate) -> Estimate | None:
    """100 x (ours - base) / base, by the delta method. None where there is no base to divide by."""
    seeds = shared_seeds([ours, base])
    if seeds is None or not (divisor := base.on(seeds).value):
        return None
    ratio, weight = ours.on(seeds).value / divisor, 100 / divisor
    gain = weighted_sum([(weight, ours), (-weight * ratio, base)], 100 * (ratio - 1))
    return replace(gain, scale=Scale(-100, math.inf, weight * base.scale.step, base.scale.counted))
