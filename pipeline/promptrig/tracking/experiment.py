"""An MLflow experiment, whose runs are found by their key. All calls of MLflow's client."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

KEY_TAG = "key"
# The name without the suffix that tells it from its namesakes.
NAME_TAG = "name"
ERROR_TAG = "error"
USER_TAG = "mlflow.user"
# On what was written without its texts.
WITHHELD = {"texts": "withheld"}
PARENT_TAG = "mlflow.parentRunId"
DESCRIPTION_TAG = "mlflow.note.content"
LOGGED_TABLES_TAG = "mlflow.loggedArtifacts"
# Some servers refuse longer tags.
MAX_TAG_LENGTH = 5000
METRICS_PER_BATCH = 1000
# Servers of some versions choose an experiment's view by this. For the others, see ui_app.
TRAINING_VIEW = {"mlflow.experimentKind": "custom_model_development"}


class MetricPoint(NamedTuple):
    name: str
    value: float
    step: int
    time: float


class Dataset(NamedTuple):
    name: str
    digest: str


class RunEntry(NamedTuple):
    """An MLflow run as a search found it."""

    run_id: str
    name: str
    started_ms: int
    ended_ms: int | None
    complete: bool
    deleted: bool
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]
    is_ours: bool = True

    @property
    def plain_name(self) -> str:
        return self.tags.get(NAME_TAG, self.name)


# By key.
Entries = dict[str, list[RunEntry]]


def oldest_first(entries: Entries) -> list[RunEntry]:
    """Without the runs that others have logged to the same experiment, which have no key."""
    ours = (entry for key, found in entries.items() if key for entry in found)
    return sorted(ours, key=lambda entry: (entry.started_ms, entry.run_id))


class Experiment:
    """It reads everybody's runs, and changes only its own user's."""

    def __init__(
        self, client: Any, name: str, about: str, artifacts: str | None, log_texts: bool, user: str
    ) -> None:
        """Without `log_texts`, it must get nothing that quotes a user's data."""
        self.log_texts = log_texts
        self._client, self._local, self._user = client, artifacts is not None, user
        self._of_others: set[str] = set()
        found = client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":
            raise LookupError(
                f"its experiment {name} was deleted. Name another in MLFLOW_EXPERIMENT_NAME, or "
                f"run `mlflow experiments restore --experiment-id {found.experiment_id}`"
            )
        self.id: str = (
            found.experiment_id
            if found
            else client.create_experiment(name, artifacts, TRAINING_VIEW)
        )
        self.tags: dict[str, str] = dict(found.tags) if found else {}
        if DESCRIPTION_TAG not in self.tags:
            self.set_own_tag(DESCRIPTION_TAG, about)

    def set_own_tag(self, name: str, value: str) -> None:
        if self.tags.get(name) != value:
            self._client.set_experiment_tag(self.id, name, value)
            self.tags[name] = value

    def entries(self, key: str | None = None, deleted: bool = False) -> Entries:
        """All runs, or only those with `key`."""
        return self._search(f"tags.`{KEY_TAG}` = '{key}'" if key else "", deleted)

    def namesakes(self, name: str) -> list[RunEntry]:
        """The runs with this plain name, oldest first."""
        found = oldest_first(self._search(f"attributes.run_name LIKE '{name}%'"))
        return [entry for entry in found if entry.plain_name == name]

    def _search(self, condition: str, deleted: bool = False) -> Entries:
        from mlflow.entities import ViewType

        view = ViewType.ALL if deleted else ViewType.ACTIVE_ONLY
        found: Entries = defaultdict(list)
        token = None
        while True:
            page = self._client.search_runs([self.id], condition, view, page_token=token)
            for run in page:
                found[run.data.tags.get(KEY_TAG, "")].append(self._entry(run.info, run.data))
            if not (token := page.token):
                return found

    def _entry(self, info: Any, data: Any) -> RunEntry:
        address = urlsplit(info.artifact_uri)
        # A search and its trials have no files to lose.
        has_files = self._local and data.tags.get("kind") not in ("search", "trial")
        lost = has_files and address.scheme == "file" and not Path(unquote(address.path)).exists()
        lost = lost or (self.log_texts and WITHHELD.items() <= data.tags.items())
        # A run that diverged has its results, unlike one that crashed.
        ended = info.status == "FINISHED" or (info.status == "FAILED" and "warnings" in data.tags)
        if not self._local and data.tags.get(USER_TAG, self._user) != self._user:
            self._of_others.add(info.run_id)
            lost = False
        return RunEntry(
            *(info.run_id, info.run_name, info.start_time, info.end_time),
            complete=ended and not lost,
            deleted=info.lifecycle_stage == "deleted",
            tags=dict(data.tags),
            params=dict(data.params),
            metrics=dict(data.metrics),
            is_ours=info.run_id not in self._of_others,
        )

    def begin(
        self, name: str, started: float, tags: Mapping[str, str], params: Mapping[str, str]
    ) -> str:
        from mlflow.entities import Param

        run = self._client.create_run(
            self.id, milliseconds(started), {**tags, USER_TAG: self._user}, name
        )
        if params:
            self._client.log_batch(run.info.run_id, params=[Param(*p) for p in params.items()])
        return str(run.info.run_id)

    def reopen(self, run_id: str, params: Mapping[str, str]) -> list[MetricPoint] | None:
        """Reopen an unfinished run, and return the points that it has. None if it is finished."""
        from mlflow.entities import Param

        run = self._client.get_run(run_id)
        if run.info.status == "FINISHED" or run_id in self._of_others:
            return None
        self._client.update_run(run_id, "RUNNING")
        self._client.log_batch(run_id, params=[Param(*p) for p in params.items()])
        if ERROR_TAG in run.data.tags:
            self._client.delete_tag(run_id, ERROR_TAG)
        return self._points(run_id, run.data.metrics)

    def _points(self, run_id: str, names: Iterable[str]) -> list[MetricPoint]:
        curves = (self._client.get_metric_history(run_id, name) for name in names)
        return [MetricPoint(p.key, p.value, p.step, p.timestamp / 1000) for c in curves for p in c]

    def replace(self, entry: RunEntry, renamed: Mapping[str, str]) -> None:
        """Put a copy with other names of metrics in place of a run that has no files."""
        run, points = self._client.get_run(entry.run_id), self._points(entry.run_id, entry.metrics)
        # An interrupted call may have left its copy.
        key = entry.tags[KEY_TAG]
        self.delete(
            [each for each in self.entries(key)[key] if not each.metrics.keys() & renamed.keys()]
        )
        copy = self.begin(entry.name, entry.started_ms / 1000, entry.tags, entry.params)
        self._client.log_inputs(copy, run.inputs.dataset_inputs)
        self.log(copy, [each._replace(name=renamed.get(each.name, each.name)) for each in points])
        self.end(copy, run.info.status, (entry.ended_ms or entry.started_ms) / 1000)
        self.delete([entry])

    def log(self, run_id: str, points: Sequence[MetricPoint]) -> None:
        from mlflow.entities import Metric

        if run_id in self._of_others:
            return
        metrics = [Metric(p.name, p.value, milliseconds(p.time), p.step) for p in points]
        for first in range(0, len(metrics), METRICS_PER_BATCH):
            self._client.log_batch(run_id, metrics[first : first + METRICS_PER_BATCH])

    def tag(self, run_id: str, tags: Mapping[str, str]) -> None:
        from mlflow.entities import RunTag

        if run_id not in self._of_others:
            self._client.log_batch(run_id, tags=[RunTag(*tag) for tag in tags.items()])

    def rename(self, run_id: str, name: str) -> None:
        self._client.update_run(run_id, name=name)

    def log_dataset(self, run_id: str, dataset: Dataset) -> None:
        from mlflow import entities

        # MLflow's source type for data that a program made, which has no address.
        data = entities.Dataset(dataset.name, dataset.digest, "code", '{"tags": {}}')
        self._client.log_inputs(run_id, [entities.DatasetInput(data)])

    def log_table(self, run_id: str, name: str, columns: Mapping[str, Sequence[str]]) -> None:
        # MLflow would append to the table that an interrupted attempt left.
        if f'"{name}"' not in self._client.get_run(run_id).data.tags.get(LOGGED_TABLES_TAG, ""):
            self._client.log_table(run_id, dict(columns), name)

    def attach(self, run_id: str, files: Sequence[Path]) -> None:
        for path in files:
            self._client.log_artifact(run_id, str(path))

    def attach_text(self, run_id: str, name: str, text: str) -> None:
        self._client.log_text(run_id, text, name)

    def download(self, run_id: str, suffixes: tuple[str, ...], folder: Path) -> None:
        """Copy those of a run's artifacts whose names end so."""
        for file in self._client.list_artifacts(run_id):
            if file.path.endswith(suffixes):
                self._client.download_artifacts(run_id, file.path, str(folder))

    def end(self, run_id: str, status: str, time: float) -> None:
        self._client.set_terminated(run_id, status, milliseconds(time))

    def delete(self, entries: Sequence[RunEntry]) -> None:
        from mlflow.exceptions import MlflowException

        for entry in (entry for entry in entries if entry.is_ours):
            try:
                self._client.delete_run(entry.run_id)
            except MlflowException as error:
                if "Permission denied" not in str(error):
                    raise
                # One who may only edit an experiment cannot delete. Without a key, it is not ours.
                self.tag(entry.run_id, {KEY_TAG: ""})
                self.rename(entry.run_id, f"{entry.name} (replaced)")

    def keep_one(self, entries: Sequence[RunEntry], since: float = 0) -> RunEntry | None:
        """Keep only the latest complete run that started at `since` or later, if there is one."""
        good = [e for e in entries if e.complete and e.started_ms >= milliseconds(since)]
        if kept := max(good, key=lambda e: (e.is_ours, e.started_ms, e.run_id), default=None):
            self.delete([entry for entry in entries if entry is not kept])
        return kept


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
