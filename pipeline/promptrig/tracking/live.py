"""Show a long run's curves in MLflow while it trains."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from promptrig.console import without_credentials
from promptrig.record import RunRecord
from promptrig.runs.folder import RunFolder
from promptrig.tracking import mirror
from promptrig.tracking.experiment import ERROR_TAG, MAX_TAG_LENGTH, Experiment
from promptrig.tracking.store import open_store, warn_on_failure

# A shorter run is over before anyone could watch it, and is mirrored when it ends.
FIRST_UPDATE_SECONDS = 20.0
SECONDS_BETWEEN_UPDATES = 10.0


@contextmanager
def watched(record: RunRecord, history: list[dict[str, float]]) -> Iterator["Watcher"]:
    """Wrap `Runner.run`, which fills `record` and `history`, and pass its result to `finish`."""
    watcher = Watcher(record, history)
    watcher.start()
    try:
        yield watcher
    except BaseException as error:
        watcher.abandon(error)
        raise
    finally:
        watcher.stop()


class Watcher:
    """A background thread that logs the new rows of a run's history to MLflow."""

    def __init__(self, record: RunRecord, history: list[dict[str, float]]) -> None:
        self._record, self._history = record, history
        self._mirrored: mirror.MirroredRun | None = None
        self._rows_logged = 0
        self._ended = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._log_periodically, name="mlflow", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def finish(self, run: RunFolder) -> None:
        """Complete the MLflow run, if one was created."""
        self.stop()
        self._ended = True
        if self._mirrored is None:
            return
        with warn_on_failure(), open_store() as store:
            experiment = store.runs()
            mirror.complete(experiment, self._mlflow_run(experiment), run)

    def abandon(self, error: BaseException) -> None:
        """Record a failure always, and an interrupt only if the MLflow run already exists."""
        self.stop()
        failed = isinstance(error, Exception)
        if self._ended or not (failed or self._mirrored):
            return
        with warn_on_failure(), open_store() as store:
            experiment = store.runs()
            run_id = self._update(experiment)
            if failed:
                cause = type(error).__name__
                if experiment.log_texts:  # An error may quote the data.
                    cause = without_credentials(f"{cause}: {error}")
                experiment.tag(run_id, {ERROR_TAG: cause[:MAX_TAG_LENGTH]})
            experiment.end(run_id, "FAILED" if failed else "KILLED", time.time())

    def _log_periodically(self) -> None:
        wait = FIRST_UPDATE_SECONDS
        while not self._stopping.wait(wait):
            wait = SECONDS_BETWEEN_UPDATES
            # Waiting for the first row also keeps MLflow's imports from racing the model's.
            if len(self._history) > self._rows_logged:
                with warn_on_failure(), open_store() as store:
                    self._update(store.runs())

    def _update(self, experiment: Experiment) -> str:
        mirrored = self._mlflow_run(experiment)
        rows = self._history[self._rows_logged :]
        mirrored.log(experiment, mirrored.curves(rows, time.time()))
        self._rows_logged += len(rows)
        return mirrored.run_id

    def _mlflow_run(self, experiment: Experiment) -> mirror.MirroredRun:
        """It replaces the runs of earlier attempts, and is created again if it was deleted."""
        key, mirrored = self._record.key, self._mirrored
        entries = experiment.entries(key)[key]
        if mirrored and any(entry.run_id == mirrored.run_id for entry in entries):
            experiment.delete([entry for entry in entries if entry.run_id != mirrored.run_id])
            return mirrored
        self._mirrored, self._rows_logged = mirror.begin(experiment, self._record, entries), 0
        return self._mirrored
