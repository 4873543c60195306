"""The wide grid of whole runs that a search is measured against."""

from statistics import fmean

from benchmarks.search.problems import Runs

SEEDS = (0, 1, 2)
# Half decades, from a hundredth of the default learning rate to a hundred times it.
STEPS = range(-4, 5)
# A rate whose first seed is this far behind the best gets no further seeds.
HOPELESS_POINTS = 10


def rates(runs: Runs) -> list[float]:
    default = runs.spec(0).learning_rate
    return [float(f"{default * 10 ** (step / 2):.2g}") for step in STEPS]


def test_score(runs: Runs, rate: float, seed: int) -> float:
    """A diverged run scores 0."""
    result = runs.result(spec := runs.spec(seed, learning_rate=rate))
    return 0.0 if result["error"] else float(result["record"]["metrics"][spec.metric])


def mean_score(runs: Runs, rate: float) -> float:
    return fmean(test_score(runs, rate, seed) for seed in SEEDS)


def best_rate(runs: Runs) -> float:
    first = {rate: test_score(runs, rate, SEEDS[0]) for rate in rates(runs)}
    near = [rate for rate in first if first[rate] > max(first.values()) - HOPELESS_POINTS]
    return max(near, key=lambda rate: mean_score(runs, rate))


def seconds(runs: Runs) -> float:
    """Of the grid with one seed, which is the least that a search by hand would cost."""
    specs = (runs.spec(SEEDS[0], learning_rate=rate) for rate in rates(runs))
    return sum(runs.result(spec)["seconds"] for spec in specs)
