"""What the study keeps in git: each search, and each seed's scores by example. It holds no text."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Self, TypeVar

from promptrig.errors import UserError
from promptrig.evaluation.metrics import Score
from promptrig.files import check_format, read_json, write_text
from promptrig.record import RunRecord
from promptrig.runs.folder import RunFolder
from promptrig.scoring import Scorer
from promptrig.search import Search
from promptrig.settings import Spec
from tools.findings.declaration import DECLARATION, Declaration, Experiment

FORMAT = 1
DECIMALS = 3
VALIDATION = "validation_cross_entropy"


class StoredRun(Spec):
    # Its run.json.
    record: RunRecord
    # Steps, and the validation cross-entropy after them.
    curve: list[tuple[int, float]]
    # By test example. A transfer's source has none.
    scores: list[float]
    groups: list[int]
    # Of the search that a transfer has for itself.
    search_warnings: list[str]

    @classmethod
    def of(cls, run: RunFolder, metric: str | None, search: Search | None = None) -> Self:
        """An analogy's `metric` starts with its test set: `sa/`."""
        scores: Sequence[float] = []
        numbers: dict[Hashable, int] = {}
        groups = []
        if metric:
            test_set, _, name = metric.rpartition("/")
            scored = Scorer().score(run, test_set)
            scores = scored.scores[name].by_example
            groups = [numbers.setdefault(group, len(numbers)) for group in scored.groups]
        return cls(
            record=_without_checksums(run.record),
            curve=[(int(row["step"]), row[VALIDATION]) for row in _validations(run.history())],
            scores=[round(score, DECIMALS) for score in scores],
            groups=groups,
            search_warnings=list(search.warnings()) if search else [],
        )

    @property
    def run(self) -> RunFolder:
        """It has a record, and no files."""
        return RunFolder(Path(), self.record)

    @property
    def score(self) -> Score:
        return Score(fmean(self.scores), self.scores)


class _Stored(Spec):
    format: int = FORMAT
    # The hash of what study.yaml said, and the commit of the code.
    declared: str
    commit: str


class StoredSeed(_Stored):
    """All of a claim's runs with one seed. They come from one kind of machine."""

    runs: list[StoredRun]


class StoredSearch(_Stored):
    search: Search


Stored = TypeVar("Stored", bound=_Stored)


class Store:
    """One claim's files. It refuses those that were made under another declaration."""

    def __init__(self, folder: Path, declaration: Declaration, experiment: Experiment) -> None:
        self.experiment, self._folder = experiment, folder / experiment.name
        self._hash = declaration.hash_of(experiment)

    def seeds(self, control: bool = False) -> dict[int, StoredSeed]:
        pattern = self._seed_file("*", control).name
        return {
            int(path.stem.rpartition("-")[2]): self._read(path, StoredSeed, self._hash)
            for path in sorted(self._folder.glob(pattern))
        }

    def searches(self) -> dict[str, StoredSearch]:
        paths = sorted(self._folder.glob("search-*.json"))
        found = (self._read(path, StoredSearch, self.experiment.settings_hash) for path in paths)
        return {each.search.spec.search_name: each for each in found}

    def add_seed(self, seed: int, runs: list[StoredRun], commit: str, control: bool) -> Path:
        stored = StoredSeed(declared=self._hash, commit=commit, runs=runs)
        return _write(self._seed_file(f"{seed:02}", control), stored)

    def add_search(self, search: Search, commit: str) -> Path:
        trials = [
            trial.model_copy(
                update={
                    "history": _validations(trial.history),
                    "record": _without_checksums(trial.record),
                }
            )
            for trial in search.trials
        ]
        search = search.model_copy(update={"trials": trials})
        stored = StoredSearch(declared=self.experiment.settings_hash, commit=commit, search=search)
        return _write(self._folder / f"search-{search.spec.search_name}.json", stored)

    def _seed_file(self, seed: str, control: bool) -> Path:
        return self._folder / f"{'control' if control else 'seed'}-{seed}.json"

    def _read(self, path: Path, kind: type[Stored], declared: str) -> Stored:
        try:
            check_format(values := read_json(path), FORMAT, path)
            stored = kind.model_validate(values)
        except ValueError:
            raise UserError(f"{path} is damaged. Restore it with git.") from None
        if stored.declared != declared:
            raise UserError(
                f"{DECLARATION} has changed since {path} was recorded. Restore it, or declare a "
                "new study in a new folder."
            )
        return stored


def _write(path: Path, stored: _Stored) -> Path:
    write_text(path, stored.model_dump_json(exclude_none=True) + "\n")
    return path


def _validations(history: list[dict[str, float]]) -> list[dict[str, float]]:
    return [row for row in history if VALIDATION in row]


def _without_checksums(record: RunRecord) -> RunRecord:
    """They are of files that stay behind."""
    return record.model_copy(update={"checksums": {}})
