"""How often the intervals miss a known truth.

python benchmarks/calibration.py [STUDIES [PART...]]

The parts are graded, f1, bleu, chrf, statements and advice. The default is all of them.
"""

import sys
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from promptrig.claims.advice import Candidate, cheapest_of_the_best, state_of
from promptrig.claims.rules import Claim, Greater
from promptrig.claims.verdicts import DEFAULT_MARGIN, Measured, Verdict, decide
from promptrig.evaluation import translation
from promptrig.evaluation.intervals import (
    ALPHA,
    COUNTED,
    GRADED,
    Estimate,
    StudySize,
    interval,
    measure,
    relative_gain,
    weighted_sum,
)
from promptrig.evaluation.metrics import Score, score_examples
from promptrig.studies import paper_claims

EXAMPLES, GROUPS, SAME = 200, 60, 0.6


class Noise(NamedTuple):
    """Standard deviations, in points, of each method's own scores."""

    group: float
    example: float
    seed: float
    interaction: float


NOISES = {
    "examples": Noise(5, 10, 0, 5),
    "mixed": Noise(5, 10, 1.5, 10),
    "seeds": Noise(1, 3, 3, 5),
    "interaction": Noise(0, 0, 0, 15),
}
# Two methods' estimates on one test set, and their true scores.
Study = tuple[list[Estimate], list[float]]


def graded(
    rng: np.random.Generator, noise: Noise, seeds: int, lead: float, examples: int = EXAMPLES
) -> Study:
    groups, estimates = rng.integers(GROUPS * examples // EXAMPLES, size=examples), []
    difficulty = rng.normal(0, 10, examples)
    for truth in (50 + lead, 50):
        values = truth + difficulty + _draw(rng, noise, seeds, groups)
        scores = [Score(row.mean(), row) for row in values]
        estimates.append(measure(scores, range(seeds), "test", groups.tolist(), GRADED))
    return estimates, [50 + lead, 50]


def f1(rng: np.random.Generator, noise: Noise, seeds: int, lead: float) -> Study:
    """An answer is right where a normal variable is positive, which gives the true F1."""
    groups, estimates, truths = rng.integers(GROUPS, size=EXAMPLES), [], []
    same, difficulty = rng.random(EXAMPLES) < SAME, rng.normal(0, 10, EXAMPLES)
    spread = np.linalg.norm([10, *_within_reach(noise, seeds)])
    for skill in (12 + lead, 12):
        right = skill + difficulty + _draw(rng, noise, seeds, groups) > 0
        references, *outputs = np.where([same, *(right == same)], "same", "different").tolist()
        scores = [score_examples("f1", references, each)["f1"] for each in outputs]
        estimates.append(measure(scores, range(seeds), "test", groups.tolist(), COUNTED))
        found = SAME * (accuracy := ndtr(skill / spread))
        truths.append(100 * 2 * found / (2 * found + 1 - accuracy))
    return estimates, truths


# An output's quality, in points, is rounded to one of these. Its words are right with this chance.
QUALITIES = np.linspace(-60, 60, 25)
RIGHT_WORDS = ndtr(QUALITIES / 25)
SENTENCES = 100
# They give a BLEU of about 47 and of about 4.
SKILLS = {"strong": 14, "weak": -32}


def pooled(
    metric: str,
    skill: float,
    rng: np.random.Generator,
    noise: Noise,
    seeds: int,
    lead: float,
    examples: int = EXAMPLES,
) -> Study:
    """BLEU or chrF. Examples are drawn from a population of sentences, whose score is the truth."""
    scorer, counts = _population(metric)
    groups = rng.integers(GROUPS * examples // EXAMPLES, size=examples)
    sentences, difficulty = rng.integers(SENTENCES, size=examples), rng.normal(0, 10, examples)
    estimates, truths = [], []
    for own in (skill + lead, skill):
        quality = own + difficulty + _draw(rng, noise, seeds, groups)
        levels = np.abs(quality[..., None] - QUALITIES).argmin(axis=-1)
        drawn = counts[levels, sentences].tolist()
        scores = [Score(*translation.jackknife(scorer, each)) for each in drawn]
        estimates.append(measure(scores, range(seeds), "test", groups.tolist(), GRADED))
        truths.append(_population_score(metric, own, _within_reach(noise, seeds)))
    return estimates, truths


@cache
def _population(metric: str) -> tuple[Any, np.ndarray]:
    """The scorer, and its [qualities, sentences, counts]. A wrong word is changed or left out."""
    rng = np.random.default_rng(0)
    vocabulary = [
        "".join(rng.choice(list("abcdeilmnorstu"), rng.integers(2, 8))) for _ in range(500)
    ]
    sentences = [rng.choice(vocabulary, rng.integers(3, 25)) for _ in range(SENTENCES)]
    references = [[" ".join(words)] for words in sentences]
    scorer = translation.bleu(references) if metric == "bleu" else translation.chrf()

    def output(words: np.ndarray, chance: float) -> str:
        wrong = np.where(rng.random(len(words)) < 0.1, "", rng.choice(vocabulary, len(words)))
        return " ".join(np.where(rng.random(len(words)) < chance, words, wrong))

    outputs = ([output(words, chance) for words in sentences] for chance in RIGHT_WORDS)
    return scorer, np.array([translation.count_matches(scorer, references, o) for o in outputs])


@cache
def _population_score(metric: str, skill: float, noise: Noise) -> float:
    """The mean over all seeds, by Gauss-Hermite quadrature, of the score on endless examples."""
    scorer, counts = _population(metric)
    edges = np.array([-np.inf, *(QUALITIES[:-1] + QUALITIES[1:]) / 2, np.inf])
    spread = np.linalg.norm([10, *noise._replace(seed=0)])
    points, weights = np.polynomial.hermite_e.hermegauss(9)
    shares = np.diff(ndtr((edges - skill - noise.seed * points[:, None]) / spread))
    totals = (1e6 * shares @ counts.sum(axis=1)).astype(int).tolist()
    return float(np.average([translation.score_totals(scorer, t) for t in totals], weights=weights))


def rates(
    simulate: Callable[[np.random.Generator, Noise, int, float], Study],
    noise: Noise,
    seeds: int,
    studies: int,
    lead: float = 0,
) -> dict[str, float]:
    """In percent of studies. `lead` is planted in the first method."""
    rng, strict = np.random.default_rng(0), ALPHA / len(paper_claims())
    outcomes = []
    for _ in range(studies):
        (ours, base), (truth, other) = simulate(rng, noise, seeds, lead)
        difference, gain = weighted_sum([(1, ours), (-1, base)]), relative_gain(ours, base)
        assert gain is not None
        low, high = interval(difference)
        outcomes.append(
            {
                "score covered": _holds(interval(ours), truth),
                "gain covered": _holds(interval(gain), 100 * (truth / other - 1)),
                "called better": low > 0,
                "called worse": high < 0,
                "missed, corrected": not _holds(interval(difference, strict), truth - other),
            }
        )
    return {key: 100 * sum(each[key] for each in outcomes) / studies for key in outcomes[0]}


def statement_rates(noise: Noise, seeds: int, effect: float, studies: int) -> dict[str, float]:
    """In percent of studies, when the true effect is exactly the paper's, and the margin too.

    Ruling out the paper's effect is then an error, and so is lying within the margin. Each study
    is followed by a new one of the size that its verdict asks for.
    """
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(studies):
        first = _verdict(rng, noise, StudySize(seeds, EXAMPLES), effect)
        outcome = {"excludes paper": first.excludes_paper, "within margin": first.within_margin}
        second = first.needed and _verdict(rng, noise, first.needed, effect)
        outcomes.append(outcome | {"new study decides": second and second.word == "supported"})
    return {key: 100 * sum(bool(each[key]) for each in outcomes) / studies for key in outcomes[0]}


def _verdict(rng: np.random.Generator, noise: Noise, size: StudySize, effect: float) -> Verdict:
    estimates, _ = graded(rng, noise, size.seeds, effect, size.test_examples)
    keys = ("ours", "score"), ("base", "score")
    claim = Claim(name="", says="", where="", table="", rule=Greater(more=keys[0], less=keys[1]))
    cells = dict(zip(keys, map(Measured, estimates), strict=True))
    return decide(claim, 1, cells, {keys[0]: effect, keys[1]: 0}, margin=effect)


def ship_rate(noise: Noise, seeds: int, lead: float, studies: int) -> float:
    """In percent of studies whose five searched, healthy methods all have this true lead."""
    rng, shipped = np.random.default_rng(0), 0
    for _ in range(studies):
        groups, difficulty = rng.integers(GROUPS, size=EXAMPLES), rng.normal(0, 10, EXAMPLES)
        candidates = []
        for cost in range(5):
            # A seed that is lucky on validation data is as lucky on test data.
            luck = lead + rng.normal(0, noise.seed, (seeds, 1))
            validation, test = (
                50 + luck + _draw(rng, noise._replace(seed=0), seeds, groups) for _ in range(2)
            )
            scores = [Score(row.mean(), row) for row in test + difficulty]
            estimate = measure(scores, range(seeds), "test", groups.tolist(), GRADED)
            candidates.append(Candidate(str(cost), validation.mean(), (cost,), estimate))
        (trivial,) = 50 + difficulty + _draw(rng, noise, 1, groups)
        baseline = measure([Score(trivial.mean(), trivial)], [], "test", groups.tolist(), GRADED)
        chosen = cheapest_of_the_best(candidates, DEFAULT_MARGIN)
        shipped += state_of(chosen, baseline, len(candidates)) == "ship"
    return 100 * shipped / studies


def _within_reach(noise: Noise, seeds: int) -> Noise:
    """One seed makes no statement about other seeds, so it is tried without their noise."""
    return noise if seeds > 1 else noise._replace(seed=0)


def _draw(rng: np.random.Generator, noise: Noise, seeds: int, groups: np.ndarray) -> np.ndarray:
    noise = _within_reach(noise, seeds)
    return (
        rng.normal(0, noise.group, GROUPS * len(groups) // EXAMPLES)[groups]
        + rng.normal(0, noise.example, len(groups))
        + rng.normal(0, noise.seed, (seeds, 1))
        + rng.normal(0, noise.interaction, (seeds, len(groups)))
    )


def _holds(ends: tuple[float, float], truth: float) -> bool:
    return ends[0] <= truth <= ends[1]


def _lines(studies: int, wanted: Collection[str]) -> Iterator[list[str]]:
    if not wanted or set(wanted) - {"advice", "statements"}:
        shares = ["score covered", "gain covered", "called different", "corrected"]
        yield ["score", "seeds", "noise", *shares]
    simulations: dict[str, Callable[[np.random.Generator, Noise, int, float], Study]] = {
        "graded": graded,
        "f1": f1,
    }
    for metric, (level, skill) in product(("bleu", "chrf"), SKILLS.items()):
        simulations[f"{metric} {level}"] = partial(pooled, metric, skill)
    for kind, seeds, name in product(simulations, (1, 3, 10), NOISES):
        # The jackknife is slow, and more seeds would test nothing that is particular to it.
        if (wanted and kind.split()[0] not in wanted) or (seeds > 3 and " " in kind):
            continue
        found = rates(simulations[kind], NOISES[name], seeds, studies)
        different = found.pop("called better") + found.pop("called worse")
        covered, gain, corrected = found.values()
        shown = (f"{rate:.1f}" for rate in (covered, gain, different, corrected))
        yield [kind, str(seeds), name, *shown]
    if not wanted or "advice" in wanted:
        yield ["lead", "seeds", "noise", "ship"]
        for lead, seeds, name in product((0, 10), (3, 5, 10), NOISES):
            rate = ship_rate(NOISES[name], seeds, lead, studies)
            yield [str(lead), str(seeds), name, f"{rate:.1f}"]
    if wanted and "statements" not in wanted:
        return
    yield ["effect", "seeds", "noise", "excludes paper", "within margin", "new study decides"]
    for effect, seeds, name in product((3, 6), (3, 10), NOISES):
        found = statement_rates(NOISES[name], seeds, effect, studies // 2)
        yield [str(effect), str(seeds), name, *(f"{rate:.1f}" for rate in found.values())]


if __name__ == "__main__":
    for line in _lines(int(sys.argv[1]) if len(sys.argv) > 1 else 2000, sys.argv[2:]):
        print(*line, sep="\t", flush=True)
