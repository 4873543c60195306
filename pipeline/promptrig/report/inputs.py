"""What the plan hands to a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from promptrig.report.scoring import Scorer
from promptrig.report.table import Cell
from promptrig.runs.folder import RunFolder


@dataclass(frozen=True)
class Inputs:
    target: str
    profile: str
    runs: list[RunFolder] = field(default_factory=list)
    data: Path | None = None
    # The settings that the user moved away from the profile's, as `key=value`.
    overrides: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    # The runs' data, which holds the trivial answers.
    prepared: list[Path] = field(default_factory=list)
    # The runs that the transfers started from.
    sources: list[RunFolder] = field(default_factory=list)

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

    def score(self, runs: Sequence[RunFolder], metric: str) -> Cell:
        """The mean over the runs' seeds, with its interval."""
        return Cell.of(self._scorer.measure(runs, metric))

    def baseline(self, runs: Sequence[RunFolder], metric: str) -> Cell:
        """What the trivial answer scores on the runs' test set."""
        return Cell.of(self._scorer.measure(runs[:1], metric, baseline=True))

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.prepared, self.sources)
