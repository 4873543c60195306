"""Confidence intervals over test examples and seeds at once. docs/claims.md derives them."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from promptrig.evaluation.estimates import Estimate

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
    if scale.counted or margin < ROUNDING:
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
    for name, pulls in estimate.pulls.items():
        square = stdtrit(estimate.sizes[name].groups - 1, 1 - alpha / 2) ** 2
        examples = np.square(pulls.mean(axis=0)).sum()
        these_seeds += square * examples
        if seeds > 1:
            # The seeds' own spread, below, holds the interaction too, and it should count once.
            interaction = pulls.var(axis=0, ddof=1).sum() / seeds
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
