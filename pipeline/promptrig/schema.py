"""What the plan writes for each stage. A stage depends on its own file of the plan alone."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from promptrig.errors import UserError
from promptrig.files import file_hash, read_json
from promptrig.settings import Spec
from promptrig.specs import (
    OF_SCORING,
    AnalogySplitSpec,
    DataSpec,
    OwnDataSpec,
    PhraseSpec,
    RunSpec,
    SearchSpec,
)

FORMAT = 3
CHOSEN, SEARCH_SUFFIX = "chosen.json", ".search.json"


class Job(Spec):
    """One run: where its data lies, and where its folder goes."""

    spec: RunSpec
    data: Path
    parent: Path
    init_from: Path | None = None
    keep_weights: bool = False
    # The file in which a search stage leaves the settings that replace the spec's.
    chosen: Path | None = None
    # The search to run on this job: in a search stage or, for a transfer, just before it.
    search: SearchSpec | None = None
    # The searches of the same method with other losses. They all widen their range together.
    twins: "tuple[Job, ...]" = ()

    @property
    def out(self) -> Path:
        return self.parent / self.spec.name

    @property
    def search_file(self) -> Path | None:
        """The record of the search that chooses this run's settings, if one does."""
        if not (self.chosen or self.search):
            return None
        folder = self.chosen.parent if self.chosen else self.parent
        return folder / f"{self.spec.search_name}{SEARCH_SUFFIX}"

    def with_settings(self, settings: dict[str, Any]) -> "Job":
        return self.model_copy(update={"spec": self.spec.model_copy(update=settings)})

    def in_domain(self, domain: str, **changes: str) -> "Job":
        twins = tuple(twin.in_domain(domain, **changes) for twin in self.twins)
        moved = self.model_copy(update={"data": self.data / "domains" / domain, "twins": twins})
        return moved.with_settings({"variant": domain, **changes})


class PrepareArgs(Spec):
    step: Literal["prepare"] = "prepare"
    spec: DataSpec | OwnDataSpec
    out: Path
    # Training sizes below the spec's own.
    smaller: list[int] | None = None


class ParseArgs(Spec):
    step: Literal["parse"] = "parse"
    spec: PhraseSpec
    out: Path


class MineArgs(Spec):
    step: Literal["mine"] = "mine"
    phrases: Path
    out: Path


class SplitArgs(Spec):
    step: Literal["split"] = "split"
    spec: AnalogySplitSpec
    clusters: Path
    out: Path


class SearchArgs(Spec):
    step: Literal["search"] = "search"
    # Empty without a search: dvc.yaml is static, so the stage exists all the same.
    jobs: list[Job]
    # Whether to search on each domain of a user's task too.
    domains: bool = False
    out: Path
    receipt: Path


class TrainArgs(Spec):
    step: Literal["train"] = "train"
    jobs: list[Job]
    # The stage's folder, if it has no job because its method does not suit the task.
    empty: Path | None = None
    # It stands for the runs in dvc.yaml, where a table cannot depend on a list of folders.
    receipt: Path


class DomainArgs(Spec):
    """Runs on the domains of a user's task, which are known only once its data is prepared."""

    step: Literal["train_domains"] = "train_domains"
    # The run to repeat on each domain. None for a task without domains.
    source: Job | None = None
    # If given, this is repeated for each pair of domains instead.
    transfer: Job | None = None
    out: Path
    receipt: Path


class PredictArgs(Spec):
    step: Literal["predict"] = "predict"
    # Both are empty for a task without further test sets.
    jobs: list[Job]
    tests: dict[str, OwnDataSpec]
    data: Path
    out: Path


class TableArgs(Spec):
    step: Literal["table"] = "table"
    # The stage's name in dvc.yaml, and the name of its files.
    stage: str
    target: str
    # A key of `promptrig.studies.STUDIES`.
    study: str
    profile: str
    results: Path
    params: Path
    runs: list[Path]
    # Folders of runs on a task's domains.
    run_groups: list[Path]
    # The runs' settings of scoring, by their folders.
    scoring: dict[str, dict[str, Any]]
    # The runs that the transfers started from.
    sources: list[Path]
    # The runs' data, and the data that the table itself describes.
    prepared: list[Path]
    data: Path | None = None
    # Where the predictions for its further test sets are, if it has any.
    more_tests: Path | None = None
    # The built-in data set of a user's task.
    dataset: str | None = None
    # The settings that the user moved away from the profile's, as `key=value`.
    overrides: list[str]
    # For a table that describes runs without reading them.
    specs: list[RunSpec]
    # The settings that a search replaces in those specs.
    searched: list[str]
    # The records of the searches behind the runs, and the name of the CSV that lists their trials.
    searches: list[Path]
    search_table: str | None = None
    # The part of params.yaml that declares its claims.
    declared: dict[str, Any]


class ReportArgs(Spec):
    step: Literal["report"] = "report"
    profile: str
    results: Path
    pages: list[Path]


StageArgs = (
    PrepareArgs
    | ParseArgs
    | MineArgs
    | SplitArgs
    | SearchArgs
    | TrainArgs
    | DomainArgs
    | PredictArgs
    | TableArgs
    | ReportArgs
)


class Stage(Spec):
    format: int = FORMAT
    # The definitions that compute the result, and the fingerprint of their code.
    uses: tuple[str, ...]
    code: str
    # The name and hash of each local data file that the stage reads.
    inputs: tuple[tuple[str, str], ...] = ()
    args: Annotated[StageArgs, Field(discriminator="step")]

    def to_json(self) -> str:
        """Without unset values, so that a new optional setting makes no stage stale."""
        return self.model_dump_json(indent=2, exclude_none=True)

    def to_watched_json(self) -> str:
        """As DVC watches it. Training stages find their metrics elsewhere: see `as_planned`."""
        job: Any = {"spec": set(OF_SCORING)}
        of_jobs = {"jobs": {"__all__": job}, "source": job, "transfer": job}
        left_out: Any = {
            "args": of_jobs if isinstance(self.args, TrainArgs | DomainArgs | PredictArgs) else {}
        }
        return self.model_dump_json(indent=2, exclude_none=True, exclude=left_out)


def planned_jobs(stage: Stage | None) -> list[Job]:
    """The runs that it trains on a backbone. One stands for all domains, which the data names."""
    match stage and stage.args:
        case TrainArgs(jobs=jobs) | SearchArgs(jobs=jobs):
            return [job for job in jobs if job.spec.backbone]
        case DomainArgs(source=Job() as source, transfer=transfer):
            return [transfer or source]
    return []


def read_stage(path: Path) -> Stage:
    stored = read_json(path)
    if stored.get("format") != FORMAT:
        raise UserError(
            f"{path} was planned by another version of promptrig. `dvc repro` plans it again."
        )
    return Stage.model_validate(stored)


def input_hashes(files: list[Path]) -> tuple[tuple[str, str], ...]:
    # Without their folders, so that a moved or cloned project keeps its results.
    return tuple((path.name, file_hash(path)) for path in files)
