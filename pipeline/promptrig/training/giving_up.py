"""The rule by which a long run stops once it has plainly failed to learn."""

import math
from collections import Counter
from collections.abc import Sequence

from promptrig.models.base import Tokens
from promptrig.specs import TrainingSpec

# A cross-entropy that is lower by less than this share is no better.
CLEAR_GAIN = 0.01
# Targets that occur this often on average are labels, whose frequencies can be estimated.
EXAMPLES_PER_LABEL = 10


def guessing_loss(targets: Sequence[Tokens]) -> float:
    """The cross-entropy of a model that knows only how often each label occurs.

    It is infinite for free text, and for a single label, where nothing could beat it.
    """
    counts = Counter(target.tobytes() for target in targets).values()
    if not 1 < len(counts) <= len(targets) / EXAMPLES_PER_LABEL:
        return math.inf
    return -sum(n * math.log(n / len(targets)) for n in counts) / sum(map(len, targets))


def unbeaten_loss(
    curve: Sequence[tuple[int, float]], guessing: float, spec: TrainingSpec, steps: int
) -> float | None:
    """What a stuck run has failed to beat: its own start, or guessing. None if it should go on.

    `curve` has the validation cross-entropy by step, from 0. The run has `steps` in all.
    """
    since = curve[-1][0] - (spec.give_up_share or math.inf) * steps
    # A learning rate that is still rising has not shown what it can do.
    if since < spec.warmup * steps or curve[-1][0] == steps:
        return None
    best = min(loss for _, loss in curve)
    earlier = min(loss for step, loss in curve if step <= since)
    trivial = min(curve[0][1], guessing)
    is_stuck, has_learnt = best > (1 - CLEAR_GAIN) * earlier, best < (1 - CLEAR_GAIN) * trivial
    return trivial if is_stuck and not has_learnt else None
