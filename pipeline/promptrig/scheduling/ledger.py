"""Finished stages, on their way into DVC's cache, dvc.lock and MLflow."""

import time

from promptrig.runs.folder import RECORD, RunFolder
from promptrig.scheduling.project import Node, Project
from promptrig.tracking.mirror import mirror_runs

# Rewriting dvc.lock takes a second. What a crash keeps out of it, the run cache restores.
SECONDS_BETWEEN_WRITES = 30


class Ledger:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._unwritten: list[Node] = []
        self._written = time.monotonic()

    def record(self, node: Node, mirror: bool = False) -> None:
        node.record()
        self._unwritten.append(node)
        if mirror:
            records = [record for out in node.outs for record in sorted(out.rglob(RECORD))]
            mirror_runs([RunFolder.open(record.parent) for record in records])

    def write_if_due(self) -> None:
        if time.monotonic() - self._written >= SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        self._project.write_lock(self._unwritten)
        self._unwritten, self._written = [], time.monotonic()
