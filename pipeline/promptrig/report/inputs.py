"""What the plan hands to a table, and its runs' predictions as scores with intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from promptrig.claims.rules import Family, Key
from promptrig.claims.verdicts import Measured
from promptrig.report.table import Cell, Table
from promptrig.runs.folder import RunFolder
from promptrig.scoring import Scorer
from promptrig.search import Search
from promptrig.specs import RunSpec


@dataclass(frozen=True)
class Inputs:
    target: str
    profile: str
    runs: list[RunFolder] = field(default_factory=list)
    data: Path | None = None
    # The settings that the user moved away from the profile's, as `key=value`.
    overrides: list[str] = field(default_factory=list)
    # For a table that describes runs without reading them.
    specs: list[RunSpec] = field(default_factory=list)
    # The built-in data set of a user's task.
    dataset: str | None = None
    scorer: Scorer = field(default_factory=Scorer)
    # The runs that the transfers started from.
    sources: list[RunFolder] = field(default_factory=list)
    # The searches that chose the runs' settings, and the settings that they replace in `specs`.
    searches: list[Search] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)
    family: Family = field(default_factory=Family)
    margin: float | None = None
    # The paper's own numbers for this table. A user's table has None.
    published: Mapping[Key, str] | None = None
    # The title of its study.
    study: str = ""

    def table(self, title: str) -> Table:
        return Table(self.target, title, self.published or {})

    def where(self, **settings: Any) -> list[RunFolder]:
        """The runs with these settings: one for each seed, if they name a cell."""
        return [
            run
            for run in self.runs
            if all(getattr(run.spec, key) == value for key, value in settings.items())
        ]

    def distinct(self, setting: str, **settings: Any) -> list[Any]:
        """A setting's values, in the plan's order."""
        return list(dict.fromkeys(getattr(run.spec, setting) for run in self.where(**settings)))

    def rows(self) -> dict[str, list[RunFolder]]:
        """The runs on the whole task, by their row. Those that do not train come last."""
        main = {"kind": "main", "variant": None}
        runs = {row: self.where(row=row, **main) for row in self.distinct("row", **main)}
        return dict(sorted(runs.items(), key=lambda each: not each[1][0].spec.epochs))

    def score(self, runs: Sequence[RunFolder], metric: str) -> Cell:
        """The mean over the runs' seeds, with its interval."""
        starts = {run.record.provenance.init_from for run in runs}
        sources = [source for source in self.sources if source.key in starts]
        return Cell.of(Measured(self.scorer.estimate(runs, metric), [*sources, *runs]))

    def baseline(self, runs: Sequence[RunFolder], metric: str) -> Cell:
        """What the trivial answer scores on the runs' test set."""
        return Cell.of(Measured(self.scorer.estimate(runs[:1], metric, baseline=True)))
