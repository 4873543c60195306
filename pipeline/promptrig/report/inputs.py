"""What the plan hands to a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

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


def score(runs: Sequence[RunFolder], metric: str, section: str = "metrics") -> Cell:
    """The mean over seeds. `section` may also be `baseline` or `validation`."""
    return Cell(fmean(run.record[section][metric] for run in runs))
