"""Run the pipeline's own stages for one claim: its data, its searches, and one seed at a time."""

import subprocess
import sys
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from promptrig.data.prepared import data_hash
from promptrig.environment import project_root, state_folder
from promptrig.errors import UserError
from promptrig.files import value_hash, write_json, write_text
from promptrig.fingerprint import fingerprint
from promptrig.models.hardware import choose_hardware
from promptrig.plan.build import draw_up
from promptrig.plan.code import run_code
from promptrig.report.page import current_commit
from promptrig.runs.folder import RECORD, RunFolder
from promptrig.runs.provenance import machine
from promptrig.scheduler.local import environment
from promptrig.schema import Job, SearchArgs, Stage, TableArgs, TrainArgs
from promptrig.search import FORMAT, Search
from tools.findings.declaration import DECLARATION
from tools.findings.store import Store, StoredRun

# No study has this many seeds, so the pilot's take no part in a verdict.
FIRST_PILOT_SEED = 1_000_000


class Trainer:
    def __init__(self, store: Store, data_dir: Path) -> None:
        self.store, experiment = store, store.experiment
        self._hardware, self._commit = choose_hardware(), current_commit()
        self._device = machine(self._hardware.device)["device"]
        # A run that another kind of machine left is never paired with one from this machine.
        key = value_hash([experiment.settings_hash, self._device])
        self._work = state_folder() / "findings" / f"{experiment.name}-{key}"
        fixed = {"seeds": list(range(experiment.seeds)), "data_dir": str(data_dir.resolve())}
        write_json(params := self._work / "params.yaml", experiment.params | fixed)
        self._stages = draw_up(params).stages
        self._planned = {
            job.out: (name, job)
            for name, stage in self._stages.items()
            if isinstance(stage.args, TrainArgs)
            for job in stage.args.jobs
        }
        table = self._stages[experiment.claim.table].args
        assert isinstance(table, TableArgs)
        jobs = [self._planned[out][1] for out in table.runs]
        cells = experiment.claim.cell_sources([job.spec for job in jobs])
        self._metrics: dict[Path, str] = {}
        for (row, _), cell in cells.items():
            if not (found := [job.out for job in jobs if cell.includes(job.spec)]):
                raise UserError(f"{experiment.name} needs {row}, which its params do not list.")
            self._metrics |= dict.fromkeys(found, cell.metric)
        sources = {job.init_from for job in jobs if job.out in self._metrics}
        self._jobs = [job for job in jobs if job.out in {*self._metrics, *sources}]
        self._check_precision()

    def _check_precision(self) -> None:
        name, precisions = self.store.experiment.name, {job.spec.precision for job in self._jobs}
        if len(precisions) > 1 or "auto" in precisions:
            raise UserError(f"{DECLARATION} must set one precision for all runs of {name}.")
        if "bf16" in precisions and not self._hardware.bf16:
            raise UserError(f"{name} is declared in bf16, which this {self._device} lacks.")

    def prepare(self) -> None:
        job = self._jobs[0]
        # A task's data is the folder below data/, and a domain's lies inside that.
        spc = [f"prepare@{job.data.parts[3]}"]
        for name in ("parse", "mine", "split") if job.spec.task_type == "analogy" else spc:
            self._run(name, self._stages[name])
        stored = [run.record for seed in self.store.seeds().values() for run in seed.runs]
        stored += [each.search.trials[0].record for each in self.store.searches().values()]
        hashes = {data_hash(self._work / job.data) for job in self._jobs}
        if any(record.provenance.data_hash not in hashes for record in stored):
            raise UserError(f"This is not the data that {self.store.experiment.name} began on.")

    def searches(self) -> list[str]:
        """The names of the search stages."""
        folders = {job.chosen.parent for job in self._jobs if job.chosen}
        return [
            name
            for name, stage in self._stages.items()
            if isinstance(stage.args, SearchArgs) and stage.args.out in folders
        ]

    def search(self, name: str) -> list[Path]:
        """A recorded search is not repeated. Returns the files that it recorded."""
        args, written = self._stages[name].args, []
        assert isinstance(args, SearchArgs)
        if {job.spec.search_name for job in args.jobs} - self.store.searches().keys():
            self._run(name, self._stages[name])
            written = [self.store.add_search(self._search(job), self._commit) for job in args.jobs]
        chosen = {name: each.search.chosen for name, each in self.store.searches().items()}
        for file in {job.chosen for job in self._jobs if job.chosen}:
            if file.parent == args.out:
                write_json(self._work / file, {"format": FORMAT, "chosen": chosen})
        return written

    def seed(self, seed: int) -> list[Path]:
        return [self.store.add_seed(seed, self._stored_runs(seed), self._commit, control=False)]

    def control(self, seed: int) -> list[Path]:
        """The seed's SPC run with shuffled inputs, beside the runs that it is compared with."""
        job = next(job for job in self._jobs if job.spec.seed == seed and job.spec.loss)
        folder = self._train_variant(job, "controls", spc_shuffled=True)
        runs = self.store.seeds()[seed].runs
        if runs[0].record.provenance.machine != folder.record.provenance.machine:
            runs = self._stored_runs(seed)
        runs = [*runs, StoredRun.of(folder, self._metrics[job.out])]
        return [self.store.add_seed(seed, runs, self._commit, control=True)]

    def pilot(self, number: int) -> dict[str, float]:
        """Each method's validation score. As a trial, a run reads no test data."""
        changes = {"seed": FIRST_PILOT_SEED + number, "trial": number}
        jobs = [job for job in self._jobs if not job.spec.seed and not job.init_from]
        runs = [self._train_variant(job, "pilots", **changes) for job in jobs]
        return {run.spec.search_name: run.record.validation[run.spec.metric] for run in runs}

    def _stored_runs(self, seed: int) -> list[StoredRun]:
        jobs = [job for job in self._jobs if job.spec.seed == seed]
        for name, group in groupby(jobs, lambda job: self._planned[job.out][0]):
            self._train(name, self._stages[name], group)
        return [
            StoredRun.of(
                RunFolder.open(self._work / job.out, weights=False),
                self._metrics.get(job.out),
                self._search(job) if job.search else None,
            )
            for job in jobs
        ]

    def _train_variant(self, job: Job, folder: str, **changes: Any) -> RunFolder:
        stage = self._stages[self._planned[job.out][0]]
        spec, parent = job.spec.model_copy(update=changes), job.parent.with_name(folder)
        variant = job.model_copy(update={"spec": spec, "parent": parent})
        self._train(f"{folder}@{spec.name}", stage, [variant])
        return RunFolder.open(self._work / variant.out, weights=False)

    def _train(self, name: str, stage: Stage, jobs: Iterable[Job]) -> None:
        args = TrainArgs(jobs=list(jobs), receipt=Path("receipts", f"{name}.json"))
        if not all(self._is_finished(job) for job in args.jobs):
            self._run(name, stage.model_copy(update={"args": args}))

    def _is_finished(self, job: Job) -> bool:
        if not (self._work / job.out / RECORD).exists():
            return False
        made = RunFolder.open(self._work / job.out, weights=False).record.provenance
        code = fingerprint(run_code(job.spec))
        return (made.code_hash, made.data_hash) == (code, data_hash(self._work / job.data))

    def _search(self, job: Job) -> Search:
        assert job.search_file
        return Search.open(self._work / job.search_file)

    def _run(self, name: str, stage: Stage) -> None:
        plan, log = self._work / f"plan/{name}.json", self._work / f"plan/{name}.log"
        write_text(plan, stage.to_json())
        variables = {
            "OMP_NUM_THREADS": str(self.store.experiment.threads),
            "MKL_NUM_THREADS": str(self.store.experiment.threads),
            "DVC_ROOT": str(project_root()),
            # With this, a stage stops when the command that started it has gone.
            "DVC_STAGE": name,
        }
        command = [sys.executable, "-m", "promptrig", "stage", stage.args.step, str(plan)]
        with log.open("wb") as stream:
            status = subprocess.call(
                command, cwd=self._work, env=environment(variables), stdout=stream, stderr=stream
            )
        if status:
            last = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"{name} did not finish. Its log, {log}, ends: {last}")
