"""Signs that a run's training failed, so that its score says little about its method.

Each warning is a fixed summary, a colon, and the run's own figures. Tables group by the summary.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import fmean

from promptrig.data.label_sets import split_labels

NO_BETTER_THAN_UNTUNED = "No better than the untuned model"
NO_BETTER_THAN_BASELINE = "No better than the trivial baseline"
DIVERGED = "Training diverged"
EMPTY = "Many outputs are empty"
CUT_OFF = "Many outputs are cut off"
NOT_LABELS = "Many outputs are not labels"
STILL_IMPROVING = "Validation was still improving at the end"
GAVE_UP = "Training was stopped, since it had not learnt"
SUMMARIES = (
    NO_BETTER_THAN_UNTUNED,
    NO_BETTER_THAN_BASELINE,
    DIVERGED,
    EMPTY,
    CUT_OFF,
    NOT_LABELS,
    STILL_IMPROVING,
    GAVE_UP,
)

MAX_BAD_OUTPUTS = 0.1
# A loss has risen or fallen if it moved by both this share and this many nats.
TRAINING_RISE = (0.5, 0.5)
VALIDATION_RISE = (0.1, 0.1)
VALIDATION_FALL = (0.01, 0.01)

History = Sequence[Mapping[str, float]]


def summary(warning: str) -> str:
    return warning.partition(": ")[0]


def failures(warnings: Sequence[str]) -> list[str]:
    """A run that was still improving has learned, and speaks for its budget of steps."""
    return [each for each in warnings if summary(each) != STILL_IMPROVING]


def output_warnings(
    outputs: Sequence[str], cut_off: Sequence[bool], labels: Collection[str] | None
) -> Iterator[str]:
    """`cut_off` marks the outputs that reached max_new_tokens. `labels` is None for free text."""
    counts = {
        EMPTY: sum(not output for output in outputs),
        # A task may allow one token, and so no end token after its label.
        CUT_OFF: sum(cut_off) if labels is None else 0,
        NOT_LABELS: sum(_is_no_label(each, labels) for each in outputs if each) if labels else 0,
    }
    for problem, count in counts.items():
        if count > MAX_BAD_OUTPUTS * len(outputs):
            cause = " reached max_new_tokens" if problem == CUT_OFF else ""
            yield f"{problem}: {count} of {len(outputs)}{cause}."


def _is_no_label(output: str, labels: Collection[str]) -> bool:
    return output.strip() not in labels and any(each not in labels for each in split_labels(output))


def score_warnings(
    problem: str, metric: str, score: float, other: float, examples: int
) -> Iterator[str]:
    if score <= other:
        yield f"{problem}: {metric} {score:.2f} against {other:.2f} on {examples} test examples."


def curve_warnings(history: History) -> Iterator[str]:
    training, validation = (
        [row[key] for row in history if key in row]
        for key in ("cross_entropy", "validation_cross_entropy")
    )
    if rise := _rise_warning(training, validation):
        yield f"{DIVERGED}: {rise}. Try a lower learning_rate."
    elif len(validation) > 1 and _exceeds(min(validation[:-1]), validation[-1], VALIDATION_FALL):
        yield (
            f"{STILL_IMPROVING}: its cross-entropy fell from {min(validation[:-1]):.3f} to "
            f"{validation[-1]:.3f} at the last check. Try more epochs."
        )


def _rise_warning(training: Sequence[float], validation: Sequence[float]) -> str | None:
    """Validation loss that rises after its best is overfitting, which the best checkpoint mends."""
    if len(validation) > 1 and _exceeds(min(validation[1:]), validation[0], VALIDATION_RISE):
        return (
            f"validation cross-entropy began at {validation[0]:.2f}, and was never again below "
            f"{min(validation[1:]):.2f}"
        )
    if len(training) < 2:
        return None
    # Means over a quarter of the run, since single batches differ.
    size = max(1, len(training) // 4)
    means = [fmean(training[end - size : end]) for end in range(len(training), size - 1, -size)]
    if _exceeds(means[0], min(means), TRAINING_RISE):
        return f"training cross-entropy rose from {min(means):.2f} to {means[0]:.2f}"
    return None


def _exceeds(high: float, low: float, threshold: tuple[float, float]) -> bool:
    share, nats = threshold
    return high - low > max(share * low, nats)
