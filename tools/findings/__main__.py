"""Run or continue a declared study: python -m tools.findings DATA_DIR."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from promptrig.console import say
from promptrig.errors import UserError, suggestion
from tools.findings.declaration import DECLARATION, Declaration
from tools.findings.results import CLAIMS, Finding, pilot_summary, write_results
from tools.findings.store import Store
from tools.findings.training import Trainer
from tools.record import ROOT

PILOT_SEEDS = 3
INTERRUPTED = 130
Task = Future[Any]


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._folder = options, options.folder.resolve()
        declaration = Declaration.open(self._folder)
        self._stores = {c.name: Store(self._folder, declaration, c) for c in declaration.claims}
        for name in options.claims or ():
            if name not in self._stores:
                raise UserError(f"The study has no claim {name}. {suggestion(name, self._stores)}")
        self._chosen = [name for name in self._stores if name in (options.claims or self._stores)]
        # This refuses a changed declaration before anything is trained.
        self._findings()

    def run(self) -> None:
        if self._git("status", "--porcelain", "--ignored", "--", DECLARATION):
            raise UserError(f"Commit {self._folder / DECLARATION} before any test score is seen.")
        for control in (False, True):
            with self._pool() as pool:
                tasks = [t for name in self._chosen for t in self._seeds(pool, name, control)]
                self._record_as_they_end(tasks)
        write_results(self._findings(), self._folder)
        say(f"The verdicts are in {self._folder / CLAIMS}.")

    def pilot(self) -> None:
        for name in self._chosen:
            with self._pool() as pool:
                trainer, searches = self._trainer(pool, name)
                work = (partial(trainer.pilot, number) for number in range(PILOT_SEEDS))
                pilots = [pool.submit(_after, searches, each) for each in work]
                self._record_as_they_end(searches)
                scores = [task.result() for task in pilots]
            seeds = self._stores[name].experiment.seeds
            print(name, pilot_summary(scores, seeds, len(self._stores)), sep="\n", flush=True)

    def _seeds(self, pool: ThreadPoolExecutor, name: str, control: bool) -> list[Task]:
        store = self._stores[name]
        if control and not Finding(store, len(self._stores)).needs_control:
            return []
        if not (left := sorted(set(range(store.experiment.seeds)) - store.seeds(control).keys())):
            return []
        trainer, searches = self._trainer(pool, name)
        work = trainer.control if control else trainer.seed
        return searches + [pool.submit(_after, searches, partial(work, seed)) for seed in left]

    def _trainer(self, pool: ThreadPoolExecutor, name: str) -> tuple[Trainer, list[Task]]:
        """With the tasks that every run of the claim waits for."""
        trainer = Trainer(self._stores[name], self._options.data_dir)
        data = pool.submit(trainer.prepare)
        searches = (partial(trainer.search, stage) for stage in trainer.searches())
        return trainer, [data, *(pool.submit(_after, [data], each) for each in searches)]

    @contextmanager
    def _pool(self) -> Iterator[ThreadPoolExecutor]:
        """Tasks start in order, so one that waits for earlier ones cannot block them."""
        pool = ThreadPoolExecutor(self._options.jobs)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)

    def _record_as_they_end(self, tasks: Sequence[Task]) -> None:
        for task in as_completed(tasks):
            if written := task.result():
                files = [*written, *write_results(self._findings(), self._folder)]
                what = f"{written[0].stem} of {written[0].parent.name}"
                if self._options.commit:
                    self._git("add", "--", *files)
                    self._git("commit", "--message", f"Record {what}", "--", *files)
                say(f"Recorded {what}.")

    def _findings(self) -> list[Finding]:
        return [Finding(store, len(self._stores)) for store in self._stores.values()]

    def _git(self, *arguments: str | Path) -> str:
        done = subprocess.run(["git", *arguments], cwd=self._folder, capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"git {arguments[0]} failed in {self._folder}: {done.stderr.strip()}")
        return done.stdout


def _after(earlier: Sequence[Task], work: Callable[[], Any]) -> Any:
    for task in earlier:
        task.result()
    return work()


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m tools.findings", description=__doc__)
    add = parser.add_argument
    add("data_dir", type=Path, help="the data sets, laid out as docs/data.md says")
    add("--folder", type=Path, default=ROOT / "docs/findings", help=f"the one with {DECLARATION}")
    add("--claims", nargs="+", metavar="NAME", help="only these, with the same correction")
    add("--jobs", type=int, default=2, metavar="N", help="the seeds that train at once")
    add("--commit", action="store_true", help="commit each search and seed as it ends")
    add("--pilot", action="store_true", help="only search, and try seeds on validation data")
    options = parser.parse_args(arguments)
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    try:
        study = Study(options)
        if options.pilot:
            study.pilot()
        else:
            study.run()
    except (UserError, OSError) as error:
        say(f"Error: {error}")
        return 2
    except KeyboardInterrupt:
        say("Stopped. Run the same command to continue.")
        return INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
