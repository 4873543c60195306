"""The TSV of scores that `train` and `evaluate` print."""

from collections.abc import Mapping, Sequence


def print_scores(
    method: str, scores: Mapping[str, Sequence[float]], more_columns: Sequence[str] = ()
) -> None:
    """Each metric has the method's score, the baseline's, and a value for each further column."""
    print("metric", method, "baseline", *more_columns, sep="\t")
    for name, values in scores.items():
        print(name, *(f"{value:.2f}" for value in values), sep="\t")
