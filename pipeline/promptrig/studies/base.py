"""The terms in which a study is described. Both dvc.yaml and the plan are made from them.

Paths start in `results/<profile>`, and are written as in dvc.yaml. `${key}` stands for a stage's
values of the matrix, and `${item.task}` for one of them. Functions get those values by name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from promptrig.claims.rules import CellSource, Claim, Key
from promptrig.config.resolve import Setup
from promptrig.report.inputs import Inputs
from promptrig.report.table import Table
from promptrig.specs import RunSpec


@dataclass(frozen=True, kw_only=True)
class Stages:
    """One entry of dvc.yaml."""

    name: str
    # Each value is a list, or a key of params.yaml such as `${seeds}`.
    matrix: Mapping[str, Sequence[str] | str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Data(Stages):
    step: str = "prepare"
    out: str
    # The data that it reads, under the name of that argument.
    needs: Mapping[str, str] = field(default_factory=dict)
    # From a `Resolver`: its spec, and the local files that it reads.
    source: Callable[..., tuple[Any, list[Path]]] | None = None


@dataclass(frozen=True, kw_only=True)
class Searches:
    """One stage for all seeds of a `Runs`' stages. Without `search.trials` it does nothing."""

    name: str | None
    # In `searches/`. Without a name, another `Runs` has the stage that writes it.
    out: str
    # The methods that the searched one is compared with, as in a matrix.
    among: Sequence[str] | str = ()
    # What is searched, if not the runs themselves, and the settings that those vary.
    specs: Callable[..., list[RunSpec]] | None = None
    varied: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Runs(Stages):
    # From a `Resolver`.
    specs: Callable[..., list[RunSpec]]
    data: str
    # The run's own folder, or the one that holds the stage's runs.
    out: str = "runs/${key}"
    # In `receipts/`. A table reads all runs of the groups that it names.
    group: str
    searches: Searches | None = None
    # Whether its weights are of use even if they are large.
    keeps: Callable[[RunSpec], bool] = lambda _: False


@dataclass(frozen=True, kw_only=True)
class Transfers(Stages):
    """From the run `runs/${key}` to other tasks."""

    # The data of each task. The source's own is no target.
    targets: Mapping[str, str]
    group: str
    zero_shot_too: bool = False


@dataclass(frozen=True, kw_only=True)
class Domains(Stages):
    """The run `runs/${key}` again on each domain of its data, or the transfers between those."""

    runs: Runs
    transfers: bool = False

    @property
    def out(self) -> str:
        return "transfers/${key}" if self.transfers else "runs/${key}-domains"


@dataclass(frozen=True, kw_only=True)
class MoreTests(Stages):
    """What a group's finished runs predict for their task's further test sets."""

    data: str
    group: str
    out: str = "more_tests/${key}"


@dataclass(frozen=True, kw_only=True)
class Target(Stages):
    """A table or a figure."""

    build: Callable[[Inputs], Table]
    # The name of its files, if that is not its own.
    files: str = ""
    groups: Sequence[str] = ()
    only: Callable[[RunSpec], bool] = lambda _: True
    # The data that it describes.
    data: str | None = None
    more_tests: str | None = None
    # Groups whose runs it describes without reading them, or else a `Resolver`'s specs.
    describes: Sequence[str] | Callable[..., list[RunSpec]] = ()
    # Its searches' trials are listed in `<trials>_search.csv`.
    trials: str | None = None
    # What it writes besides its table: a figure, `dvc metrics`, and these folders' `dvc plots`.
    figure: bool = False
    metrics: bool = False
    plots: Sequence[str] = ()
    # Modules that it reaches by name alone, for its fingerprint.
    code: Sequence[str] = ()
    # Whether `dvc repro` builds it before the others.
    first: bool = False


class Paper(NamedTuple):
    claims: list[Claim]
    # By table, and then by row and column.
    published: dict[str, dict[Key, str]]


@dataclass(frozen=True, kw_only=True)
class Study(Setup):
    # Of its part of the report.
    title: str
    stages: Sequence[Stages]
    # Its entries under `plots` in dvc.yaml.
    plots: Sequence[Mapping[str, Any]] = ()
    # See `Claim.source`.
    cell_source: Callable[[str, Key, Sequence[RunSpec]], CellSource]

    @property
    def paper_file(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.yaml")

    @cached_property
    def paper(self) -> Paper:
        stored = YAML(typ="safe").load(self.paper_file)
        shared = {"setups": stored["setups"], "source": self.cell_source}
        published = {
            target: {
                (row, column): value
                for row, values in rows.items()
                for column, value in zip(rows["columns"].split(), values.split(), strict=False)
                if row != "columns"
            }
            for target, rows in stored["published"].items()
        }
        return Paper([Claim(**each, **shared) for each in stored["claims"]], published)
