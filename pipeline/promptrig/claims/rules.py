"""Claims, and the rules that turn a table's cells into an effect, positive if the claim holds.

An effect is the best of some alternatives, and an alternative is the worst of its contrasts. So
"beats each rival" is one alternative with many contrasts, and "beats some rival" the reverse.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import permutations, product
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from promptrig.evaluation.intervals import ALPHA
from promptrig.settings import Spec
from promptrig.specs import RunSpec

# A table's row and column. In a rule, either may hold {variables}.
Key = tuple[str, str]
Variables = dict[str, list[str]]


class Contrast(NamedTuple):
    """A weighted sum of cells, and a constant."""

    weights: Mapping[Key, float]
    constant: float = 0.0
    name: str = ""


Alternatives = list[list[Contrast]]


class _Rule(Spec):
    # What the effect is, for a reader.
    effect: ClassVar[str]
    # A cell stands for its mean over these variables' values,
    mean_over: Variables = Field(default_factory=dict)
    # and over each {source} and other {target} among these.
    transfers: tuple[str, ...] = ()

    def _settings(self) -> list[dict[str, str]]:
        pairs = [{"source": a, "target": b} for a, b in permutations(self.transfers, 2)] or [{}]
        return [each | pair for each in _combinations(self.mean_over) for pair in pairs]

    def _difference(self, more: Key | float, less: Key | float, **fixed: str) -> Contrast:
        settings, sides = self._settings(), ((1, more), (-1, less))
        weights = _summed(
            (_filled(side, each | fixed), sign / len(settings))
            for sign, side in sides
            if isinstance(side, tuple)
            for each in settings
        )
        constant = sum(sign * side for sign, side in sides if not isinstance(side, tuple))
        return Contrast(weights, constant, ", ".join(fixed.values()))


class Greater(_Rule):
    effect = "A lead in mean score, or the smallest of several that must all be positive."
    kind: Literal["greater"] = "greater"
    more: Key | float
    less: Key | float
    # The claim must hold for every combination of these variables' values.
    for_each: Variables = Field(default_factory=dict)

    def alternatives(self, rows: Sequence[str]) -> Alternatives:
        cases = _combinations(self.for_each)
        return [[self._difference(self.more, self.less, **case) for case in cases]]


class NarrowerGap(_Rule):
    effect = "The mean gap within the first pairs, less that within the second, whoever leads."
    kind: Literal["narrower_gap"]
    wide: tuple[Key, Key]
    narrow: tuple[Key, Key]

    def alternatives(self, rows: Sequence[str]) -> Alternatives:
        # |x| is the best of x and -x, and -|x| the worst.
        signs = list(product((1, -1), repeat=len(self._settings())))
        return [[self._gaps(wide, narrow) for narrow in signs] for wide in signs]

    def _gaps(self, wide: Sequence[int], narrow: Sequence[int]) -> Contrast:
        return Contrast(
            _summed(
                (_filled(cell, each), sign * side / len(signs))
                for pair, signs in ((self.wide, wide), (self.narrow, narrow))
                for each, sign in zip(self._settings(), signs, strict=True)
                for cell, side in zip(pair, (1, -1), strict=True)
            )
        )


class Varies(_Rule):
    effect = "The best row's lead over the worst, less the margin that the claim names."
    kind: Literal["varies"]
    column: str
    by: float

    def alternatives(self, rows: Sequence[str]) -> Alternatives:
        pairs = permutations([(row, self.column) for row in rows], 2)
        return [[self._difference(*pair)._replace(constant=-self.by)] for pair in pairs]


class LastIsNotBest(_Rule):
    effect = "The best earlier row's lead over the last row."
    kind: Literal["last_is_not_best"]
    column: str

    def alternatives(self, rows: Sequence[str]) -> Alternatives:
        cells = [(row, self.column) for row in rows]
        return [[self._difference(cell, cells[-1])] for cell in cells[:-1]]


Rule = Annotated[Greater | NarrowerGap | Varies | LastIsNotBest, Field(discriminator="kind")]


def _combinations(variables: Variables) -> list[dict[str, str]]:
    return [dict(zip(variables, values, strict=True)) for values in product(*variables.values())]


def _filled(cell: Key, values: Mapping[str, str]) -> Key:
    return cell[0].format_map(values), cell[1].format_map(values)


def _summed(terms: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    weights: dict[Key, float] = defaultdict(float)
    for key, weight in terms:
        weights[key] += weight
    return dict(weights)


class CellSource(NamedTuple):
    # The settings that its runs have.
    settings: dict[str, Any]
    metric: str
    # Whether it is the trivial baseline on those runs' test set.
    baseline: bool = False

    def includes(self, spec: RunSpec) -> bool:
        return all(getattr(spec, key) == value for key, value in self.settings.items())


class PaperSetup(Spec):
    tasks: tuple[str, ...]
    backbones: tuple[str, ...]
    data: str
    # None where the paper does not say.
    train_rows: int | None = None


class Claim(Spec):
    name: str
    says: str
    where: str
    table: str
    rule: Rule
    # What a reader should know of the paper's own evidence, or of our reading of it.
    remark: str = ""
    # For a claim that a loss helps: the loss, and what it helps, as a sentence names them.
    helps: tuple[str, str] | None = None
    # The effect that it must exceed. Below zero, it claims that one row is no worse than another.
    threshold: float = 0.0
    # What the paper's figures rest on. A user's claim has none.
    setups: tuple[PaperSetup, ...] = ()
    # From its table, a cell and the table's runs to those behind the cell.
    source: Callable[[str, Key, Sequence[RunSpec]], CellSource] | None = None

    def cell_sources(self, specs: Sequence[RunSpec]) -> dict[Key, CellSource]:
        """So that it can be judged without its table, whose planned runs `specs` are."""
        assert self.source
        # A rule that ranges over a table's rows is about a sweep of lengths.
        rows = list(map(str, sorted({spec.prompt_length or 0 for spec in specs})))
        keys = [key for group in self.rule.alternatives(rows) for c in group for key in c.weights]
        # In the table's order, since a rule may ask for the last row.
        keys.sort(key=lambda key: rows.index(key[0]) if key[0] in rows else 0)
        return {key: self.source(self.table, key, specs) for key in keys}

    @property
    def is_one_difference(self) -> bool:
        """Whether its effect is one cell less another."""
        if not isinstance(self.rule, Greater):
            return False
        (contrasts,) = self.rule.alternatives([])
        return [len(each.weights) for each in contrasts] == [2]


class Family(NamedTuple):
    """The claims that are judged. Their intervals are corrected for all `size` declared ones."""

    claims: Sequence[Claim] = ()
    size: int = 0

    @classmethod
    def of(cls, known: Sequence[Claim], declared: Sequence[str] | None) -> "Family":
        if declared is None:
            return cls(known, len(known))
        return cls([claim for claim in known if claim.name in declared], len(declared))

    def alpha(self, a: RunSpec, b: RunSpec, metric: str) -> float:
        """The difference of two rows has its claim's interval, wherever it is shown."""
        for claim in self.claims:
            cells = list(claim.cell_sources([a, b]).values()) if claim.is_one_difference else []
            if {cell.metric for cell in cells} == {metric} and any(
                cells[0].includes(first) and cells[1].includes(second)
                for first, second in ((a, b), (b, a))
            ):
                return ALPHA / self.size
        return ALPHA
