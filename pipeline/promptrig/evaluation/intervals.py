"""Scores with their uncertainty over test examples and seeds."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri, stdtrit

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
    # For each test set, [seeds, groups]: each group's influence on each seed's score.
    influence: Mapping[str, np.ndarray]
    sizes: Mapping[str, Size]
    scale: Scale
    # Whether any score in it is sparse. Its interval then allows for examples that went unseen.
    sparse: bool = False

    @property
    def value(self) -> float:
        return float(self.by_seed.mean())

    def on(self, seeds: tuple[int, ...]) -> "Estimate":
        """With a row for each of `seeds`."""
        rows = [self.seeds.index(seed) if self.seeds else 0 for seed in seeds] or [0]
        influence = {name: each[rows] for name, each in self.influence.items()}
        return replace(self, seeds=seeds, by_seed=self.by_seed[rows], influence=influence)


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
    # A group draws the mean towards itself, which hides this much of its influence (CR2).
    visible = np.sqrt(1 - shares) if len(shares) > 1 else 1
    influence = np.array(sums) / len(member) / visible
    values = np.array([each.value for each in scores])
    size = Size(len(member), 1 / float(shares @ shares))
    sparse = any(each.sparse for each in scores)
    return Estimate(tuple(seeds), values, {test_set: influence}, {test_set: size}, scale, sparse)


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
    influence: dict[str, np.ndarray] = {}
    sizes: dict[str, Size] = {}
    for weight, whole in terms:
        estimate = whole.on(seeds)
        by_seed += weight * estimate.by_seed
        sizes |= estimate.sizes
        for name, each in estimate.influence.items():
            influence[name] = influence.get(name, 0) + weight * each
        ends = sorted(weight * end if weight else 0 for end in estimate.scale[:2])
        lowest, highest = lowest + ends[0], highest + ends[1]
    scale = terms[0][1].scale._replace(lowest=lowest, highest=highest)
    return Estimate(seeds, by_seed, influence, sizes, scale, any(each.sparse for _, each in terms))


def relative_gain(ours: Estimate, base: Estimate) -> Estimate | None:
    """100 x (ours - base) / base, by the delta method. None where there is no base to divide by."""
    seeds = shared_seeds([ours, base])
    if seeds is None or not (divisor := base.on(seeds).value):
        return None
    ratio, weight = ours.on(seeds).value / divisor, 100 / divisor
    gain = weighted_sum([(weight, ours), (-weight * ratio, base)], 100 * (ratio - 1))
    return replace(gain, scale=Scale(-100, math.inf, weight * base.scale.step, base.scale.counted))


ALPHA = 0.05
ROUNDING = 1e-9


def interval(estimate: Estimate, alpha: float = ALPHA) -> tuple[float, float]:
    """It misses the truth, for new examples and new seeds, with a chance of about `alpha`."""
    value, scale = estimate.value, estimate.scale
    examples, groups = zip(*estimate.sizes.values(), strict=True)
    if min(groups) < 1 + ROUNDING:
        return scale.lowest, scale.highest
    margin = _margin(estimate, alpha)
    ends = [value - margin, value + margin, *_wilson(estimate, margin)]
    if scale.counted or estimate.sparse or margin < ROUNDING:
        # Scores that never vary do not show how alike a group's examples are, so each counts once.
        unseen = scale.step * _unseen_share(sum(examples if margin > ROUNDING else groups), alpha)
        ends += [value - unseen, value + unseen]
    return float(max(min(ends), scale.lowest)), float(min(max(ends), scale.highest))


def _margin(estimate: Estimate, alpha: float) -> float:
    """Seeds and examples are crossed random effects. Each gets its own t quantile (Banerjee).

    One quantile for their sum, at Satterthwaite's degrees of freedom, misses too often when
    a few seeds happen to agree, above all at a corrected level.
    """
    seeds = len(estimate.by_seed)
    these_seeds = new_seeds = 0.0
    for name, influence in estimate.influence.items():
        square = stdtrit(estimate.sizes[name].groups - 1, 1 - alpha / 2) ** 2
        examples = np.square(influence.mean(axis=0)).sum()
        these_seeds += square * examples
        if seeds > 1:
            # The seeds' own spread, below, holds the interaction too, and it should count once.
            interaction = influence.var(axis=0, ddof=1).sum() / seeds
            new_seeds += square * max(examples - interaction, 0)
    if seeds > 1:
        new_seeds += stdtrit(seeds - 1, 1 - alpha / 2) ** 2 * estimate.by_seed.var(ddof=1) / seeds
    return math.sqrt(max(these_seeds, new_seeds))


def _wilson(estimate: Estimate, margin: float) -> list[float]:
    """Near an end of its range a score is skewed, so these ends lie further towards the middle."""
    lowest, width = estimate.scale.lowest, estimate.scale.highest - estimate.scale.lowest
    share = (estimate.value - lowest) / width
    if not ROUNDING < share < 1 - ROUNDING:
        return []
    spread = (margin / width) ** 2
    shrink = spread / (share * (1 - share))
    reach = math.sqrt(spread + shrink**2 / 4)
    return [lowest + width * (share + shrink / 2 + end) / (1 + shrink) for end in (-reach, reach)]


def _unseen_share(draws: float, alpha: float) -> float:
    """How common a kind of example can be and still not turn up: Wilson's bound for none seen."""
    square = float(ndtri(1 - alpha / 2)) ** 2
    return square / (draws + square)


class StudySize(NamedTuple):
    seeds: int
    test_examples: int


POWER = 0.8
SEED_COUNTS = np.unique(np.geomspace(2, 10_000, 400).round())
TEST_SET_FACTORS = 2.0 ** np.arange(11)
# More test data is proposed only where it would save seeds beyond this number.
AFFORDABLE_SEEDS = 30
# A few seeds usually understate their variance, so this upper confidence bound stands for it.
VARIANCE_CONFIDENCE = 0.6


def study_size(
    estimate: Estimate, effect: float, alpha: float, power: float = POWER
) -> StudySize | None:
    """What a new study needs for its interval to exclude zero, if the true effect is `effect`.

    None with one seed, which does not show how far seeds differ, and beyond any study's reach.
    """
    seeds = len(estimate.by_seed)
    examples, groups = zip(*estimate.sizes.values(), strict=True)
    if seeds < 2 or min(groups) < 1 + ROUNDING:
        return None
    parts = estimate.influence.values()
    interaction = sum(each.var(axis=0, ddof=1).sum() for each in parts)
    shared = max(sum(np.square(each.mean(axis=0)).sum() for each in parts) - interaction / seeds, 0)
    observed = (seeds - 1) * estimate.by_seed.var(ddof=1) / chdtri(seeds - 1, VARIANCE_CONFIDENCE)
    # [factors, counts]: the variances of a mean over so many seeds, on so large a test set.
    factor = TEST_SET_FACTORS[:, None]
    of_seeds = (max(observed - interaction, 0) + interaction / factor) / SEED_COUNTS
    of_examples = shared / factor
    margin = np.sqrt(
        stdtrit(factor * min(groups) - 1, 1 - alpha / 2) ** 2 * of_examples
        + stdtrit(SEED_COUNTS - 1, 1 - alpha / 2) ** 2 * of_seeds
    )
    if estimate.scale.counted or estimate.sparse:
        unseen = [_unseen_share(each * sum(examples), alpha) for each in TEST_SET_FACTORS]
        margin = np.maximum(margin, estimate.scale.step * np.array(unseen)[:, None])
    enough = margin + ndtri(power) * np.sqrt(of_seeds + of_examples) < effect
    if not enough[-1].any():
        return None
    needed = np.where(enough.any(axis=1), SEED_COUNTS[enough.argmax(axis=1)], np.inf)
    first = int(np.argmax(needed <= max(AFFORDABLE_SEEDS, 2 * needed[-1])))
    return StudySize(int(needed[first]), int(TEST_SET_FACTORS[first]) * sum(examples))


def leads_clearly(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Whether more examples could hardly reverse the order of these paired scores."""
    leads = np.subtract(ours, theirs, dtype=float)
    return bool(leads.mean() > 3 * leads.std(ddof=1) / math.sqrt(len(leads)))
