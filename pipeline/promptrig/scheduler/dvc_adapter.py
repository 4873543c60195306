"""The parts of `dvc repro` that the scheduler reuses: everything except running a command.

This is the only module of the scheduler that uses DVC's internal API.
"""

import json
import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import networkx
from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.lock import LockError
from dvc.repo import Repo, lock_repo
from dvc.repo.reproduce import get_active_graph
from dvc.rwlock import RWLOCK_FILE, rwlock
from dvc.stage import PipelineStage, cache, run
from dvc.stage.serialize import to_single_stage_lockfile

from promptrig.errors import UserError, suggestion
from promptrig.files import staged, value_hash
from promptrig.plan.mistakes import check_for_dvc
from promptrig.runs.folder import RECORD, RunFolder
from promptrig.scheduler.recovery import mend_lock, mend_rwlock
from promptrig.schema import SEARCH_SUFFIX
from promptrig.search import Search
from promptrig.tracking.mirror import mirror_runs, mirror_searches

BUSY_MESSAGE = (
    "Another `promptrig run` or `dvc` command is running in this project. Wait for it to end."
)
Hashes = dict[Path, Any]
# Rewriting dvc.lock takes a second. After a crash, DVC's run cache restores the unwritten stages.
SECONDS_BETWEEN_WRITES = 30


@contextmanager
def _dvc_errors() -> Iterator[None]:
    """Show DVC's errors without a traceback. It also serves as a decorator."""
    try:
        yield
    except DvcException as error:
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise UserError(f"{error}{cause}") from error


class Node:
    """A stage of DVC's graph. Its hashes are those in dvc.lock until `record` is called."""

    def __init__(self, stage: Any, needs: list[str]) -> None:
        self.stage, self.needs = stage, needs
        self.name: str = stage.addressing
        self.folder = Path(stage.wdir)
        self.deps = [Path(dep.fs_path) for dep in stage.deps]
        self.outs = [Path(out.fs_path) for out in stage.outs]
        self._cached: Any = None

    def commands(self) -> list[list[str]]:
        """Empty for a frozen stage, and for data that `dvc add` tracks."""
        if self.stage.frozen or not self.stage.cmd:
            return []
        lines = run._enforce_cmd_list(self.stage.cmd)
        return [run._make_cmd(run.get_executable(), line) for line in lines]

    def variables(self) -> dict[str, str]:
        """What DVC adds to a command's environment."""
        return dict(run.prepare_kwargs(self.stage)["env"].items() - os.environ.items())

    @_dvc_errors()
    def is_stale(self) -> bool:
        return bool(self.stage.changed())

    @_dvc_errors()
    def inputs(self) -> str:
        """A hash of the command and of the current contents of its dependencies."""
        if missing := [dep for dep in self.stage.deps if not dep.exists]:
            raise UserError(f"It needs {missing[0]}, which does not exist.")
        hashes = [json.dumps(dep.get_hash().value, default=str) for dep in self.stage.deps]
        return value_hash([self.stage.cmd, hashes])

    @_dvc_errors()
    def changes(self) -> list[tuple[str, Path]] | None:
        """What differs from dvc.lock: "command", "dep" or "out". None if it never ran."""
        stage = self.stage
        if stage.outs and not any(out.hash_info for out in stage.outs):
            return None
        found = [("command", self.folder)] if stage.changed_stage() else []
        for kind, entries in (("dep", [] if stage.frozen else stage.deps), ("out", stage.outs)):
            found += [(kind, Path(each.fs_path)) for each in entries if each.status()]
        return found

    def locked_version(self, dep: Path) -> Path | None:
        """The cached copy of a dependency, as this stage last read it."""
        digest = self.stage.deps[self.deps.index(dep)].hash_info.value
        path = digest and Path(self.stage.repo.cache.local.oid_to_path(digest))
        return path if path and path.is_file() else None

    @_dvc_errors()
    def find_cached(self, expected: Hashes | None = None) -> Hashes | None:
        """The hashes of the outputs that DVC has cached for these inputs, if there are any.

        `expected` gives the hashes of inputs that an earlier stage is about to restore.
        """
        stage, runs = copy(self.stage), self.stage.repo.stage_cache
        stage.deps = [copy(dep) for dep in stage.deps]
        for dep, path in zip(stage.deps, self.deps, strict=True):
            if expected and path in expected:
                dep.hash_info, dep.get_hash = expected[path], partial(expected.get, path)
            elif dep.exists:
                dep.save()
            else:
                return None
        if not cache._can_hash(stage):
            return None
        now, locked = ([dep.hash_info for dep in each.deps] for each in (stage, self.stage))
        as_locked = now == locked and not stage.changed_stage()
        as_locked = as_locked and all(out.hash_info for out in stage.outs)
        if not (entry := to_single_stage_lockfile(stage) if as_locked else runs._load(stage)):
            return None
        self._cached = runs._create_stage(entry, wdir=stage.wdir)
        outputs = {Path(out.fs_path): out.hash_info for out in self._cached.outs}
        return outputs if self._cached.outs_cached() else None

    @_dvc_errors()
    def restore(self) -> None:
        """Check out the outputs that `find_cached` found."""
        self.stage.remove_outs()
        self._cached.checkout()

    @_dvc_errors()
    def remove_outputs(self) -> None:
        self.stage.remove_outs()

    @_dvc_errors()
    def record(self) -> None:
        """Hash the outputs, and put them into the cache and the run cache."""
        stage = self.stage
        if stage.is_data_source:
            # A link to the cache would leave the user a read-only file.
            stage.save()
            stage.commit(relink=False)
            return
        if not self.commands():
            stage.run()
            return
        cached = (out.use_cache or out.is_metric or out.is_plot for out in stage.outs)
        stage.save(run_cache=all(cached))
        stage.commit()


class Project:
    """DVC's graph of stages, and its lock files."""

    def __init__(self, repo: Any) -> None:
        self._repo = repo
        self._graph = get_active_graph(repo.index.graph)
        self.nodes = {
            stage.addressing: Node(stage, [other.addressing for other in self._graph[stage]])
            for stage in repo.index.stages
        }

    def select(self, targets: Sequence[str], claims: Collection[str] = ()) -> list[Node]:
        """The targets in order, each after its dependencies. No target means every stage.

        A misspelt target may have meant one of `claims`.
        """
        stages = [stage for name in targets or self.nodes for stage in self._named(name, claims)]
        order: dict[str, None] = {}
        for stage in stages:
            if stage.addressing not in order:
                needed = networkx.dfs_postorder_nodes(self._graph, stage)
                order |= dict.fromkeys(each.addressing for each in needed)
        return [self.nodes[name] for name in order]

    def _named(self, target: str, claims: Collection[str]) -> list[Any]:
        groups = defaultdict(list)
        for name, node in self.nodes.items():
            for alias in {name, name.partition("@")[0]}:
                groups[alias].append(node.stage)
        if target not in groups:
            known = [alias for alias in groups if ("@" in alias) <= ("@" in target)]
            raise UserError(
                f"dvc.yaml has no stage {target}. {suggestion(target, [*known, *claims])}"
            )
        return groups[target]

    @_dvc_errors()
    def write_lock(self, nodes: Sequence[Node]) -> None:
        """Write many stages to dvc.lock atomically. DVC would rewrite it in place for each."""
        by_file = defaultdict(list)
        for stage in (node.stage for node in nodes):
            if isinstance(stage, PipelineStage):
                by_file[Path(stage.path).with_suffix(".lock")].append(stage)
            else:
                stage.dump(update_pipeline=False)
        for path, stages in by_file.items():
            with staged(path) as draft:
                if path.exists():
                    shutil.copy(path, draft)
                Lockfile(self._repo, str(draft)).dump_stages(stages)


@contextmanager
def open_project(root: Path) -> Iterator[Project]:
    """Hold DVC's lock throughout, which keeps out `dvc repro` and a second coordinator."""
    logging.getLogger("dvc").setLevel(logging.ERROR)
    with ExitStack() as stack:
        with _dvc_errors():
            try:
                repo = stack.enter_context(Repo(str(root)))
                stack.enter_context(lock_repo(repo))
                mend_rwlock(Path(repo.tmp_dir, RWLOCK_FILE))
                # While `dvc repro` waits for a command, it locks only that stage's paths.
                with rwlock(repo.tmp_dir, repo.fs, "promptrig run", [], [repo.root_dir], False):
                    pass
            except NotDvcRepoError:
                raise UserError(
                    "This folder is not a checkout or a workspace. `promptrig init` makes one."
                ) from None
            except LockError:
                raise UserError(BUSY_MESSAGE) from None
            mend_lock(root)
            try:
                project = Project(repo)
            except Exception:  # Given a number to loop over, DVC raises a bare TypeError.
                check_for_dvc(root / "params.yaml", root / "dvc.yaml")
                raise
        yield project


class Recorder:
    """Puts finished stages into DVC's cache at once, and into dvc.lock in batches."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._unwritten: list[Node] = []
        self._written = time.monotonic()

    def record(self, node: Node, mirror: bool = False) -> None:
        """`mirror` also logs the runs to MLflow, which a Slurm job may have been unable to do."""
        node.record()
        self._unwritten.append(node)
        if mirror:
            records = [record for out in node.outs for record in sorted(out.rglob(RECORD))]
            mirror_runs([RunFolder.open(record.parent, weights=False) for record in records])
            searches = [path for out in node.outs for path in out.glob(f"*{SEARCH_SUFFIX}")]
            mirror_searches(list(map(Search.open, sorted(searches))))

    def write_if_due(self) -> None:
        if time.monotonic() - self._written >= SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        self._project.write_lock(self._unwritten)
        self._unwritten, self._written = [], time.monotonic()
