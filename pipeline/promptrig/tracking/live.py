"""Show a long run's curves in MLflow while it trains."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from promptrig.runs.folder import RunFolder
from promptrig.tracking import mirror
from promptrig.tracking.store import ERROR_TAG, Experiment, harmless, opened

# A shorter run is over before anyone could watch it, and is mirrored when it ends.
QUIET_SECONDS = 20.0
SECONDS_BETWEEN_UPDATES = 10.0


class Watcher:
    def __init__(self, record: dict[str, Any], history: list[dict[str, float]]) -> None:
        self._record, self._history = record, history
        self._copy: mirror.Copy | None = None
        self._rows_logged = 0
        self._ended = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="mlflow", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def finish(self, run: RunFolder) -> None:
        """Complete the MLflow run, if one was begun."""
        self.stop()
        self._ended = True
        if self._copy is None:
            return
        with harmless(), opened() as store:
            experiment = store.runs()
            mirror.complete(experiment, self._own_run(experiment), run)

    def abandon(self, error: BaseException) -> None:
        """A failure is always recorded. An interrupt does not wait for a run to be created."""
        self.stop()
        failed = isinstance(error, Exception)
        if self._ended or not (failed or self._copy):
            return
        with harmless(), opened() as store:
            experiment = store.runs()
            run_id = self._update(experiment)
            if failed:
                cause = f"{type(error).__name__}: {error}"
                experiment.tag(run_id, {ERROR_TAG: cause[: mirror.MAX_TAG_LENGTH]})
            experiment.end(run_id, "FAILED" if failed else "KILLED", time.time())

    def _follow(self) -> None:
        wait = QUIET_SECONDS
        while not self._stopping.wait(wait):
            wait = SECONDS_BETWEEN_UPDATES
            # Waiting for the first row also keeps MLflow's imports apart from those of the model.
            if len(self._history) > self._rows_logged:
                with harmless(), opened() as store:
                    self._update(store.runs())

    def _update(self, experiment: Experiment) -> str:
        copy = self._own_run(experiment)
        rows = self._history[self._rows_logged :]
        copy.log(experiment, mirror.run_curves(rows), time.time())
        self._rows_logged += len(rows)
        return copy.run_id

    def _own_run(self, experiment: Experiment) -> mirror.Copy:
        """It takes the place of earlier attempts, and is begun again if it was deleted."""
        key, copy = self._record["key"], self._copy
        entries = experiment.entries(key)[key]
        if copy and any(entry.run_id == copy.run_id for entry in entries):
            experiment.delete([entry for entry in entries if entry.run_id != copy.run_id])
            return copy
        self._copy, self._rows_logged = mirror.begin(experiment, self._record, entries), 0
        return self._copy


@contextmanager
def watched(record: dict[str, Any], history: list[dict[str, float]]) -> Iterator[Watcher]:
    """Wrap `Runner.run`, whose `record` and `history` grow, and pass its result to `finish`."""
    watcher = Watcher(record, history)
    watcher.start()
    try:
        yield watcher
    except BaseException as error:
        watcher.abandon(error)
        raise
    finally:
        watcher.stop()
