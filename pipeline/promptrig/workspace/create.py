"""Write a workspace. The data is checked first, so that a mistake leaves nothing behind."""

import csv
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from promptrig.config.own_tasks import own_data_spec, with_label_defaults
from promptrig.config.params import DataSettings, OwnTask, Params
from promptrig.config.validate import describe, edit_params, read_params
from promptrig.console import say
from promptrig.data.datasets.qrecc import QRECC_FILES
from promptrig.data.labels import MAX_LABELS, known_labels, labels_in
from promptrig.data.origins import SAMPLE
from promptrig.data.prepared import read_manifest, read_split
from promptrig.data.user import prepare
from promptrig.errors import UserError
from promptrig.files import NO_ROOM, read_json, remove, write_text, writing
from promptrig.models.architectures import get_architecture
from promptrig.models.refs import model_type
from promptrig.plan.mistakes import task_name_problem
from promptrig.plan.pipeline import pipeline_text

TEMPLATES = Path(__file__).parent
DVC_CONFIG = """\
[cache]
    type = "hardlink,copy"
[core]
    analytics = false
    check_update = false
"""
IGNORED = (
    # All data but the files that stand for it, whatever a repository above ignores.
    *("!/data/", "/data/**", "!/data/**/", "!/data/**/*.dvc"),
    *("/results/", "/.promptrig/", "/mlflow.db*", "/mlartifacts/", "/dvc_plots/"),
)
DVC_IGNORED = ("/.promptrig", "/mlartifacts", ".*.partial")
WRITTEN = ("data", "params.yaml", "dvc.yaml", ".dvc", ".git", ".gitignore", ".dvcignore")
# What `init` may choose for a task, and so writes down.
CHOSEN_KEYS = {"metric", "score_labels", *DataSettings.model_fields}
SAMPLE_COLUMNS = {"source": ["question", "history"], "target": "rewrite", "group": "conversation"}


def create_workspace(
    folder: Path,
    data: Path | None,
    settings: dict[str, Any],
    size_study: Callable[[Params, Path], Params],
) -> str:
    """`settings` are the task's keys in params.yaml. Returns the task's name.

    `size_study` gets the default study and its prepared data, and returns the study to write.
    """
    folder = folder.expanduser().resolve()
    if folder.is_file():
        raise UserError(f"{folder} is a file. Name a folder.")
    if taken := [name for name in ("params.yaml", "dvc.yaml", ".dvc") if (folder / name).exists()]:
        raise UserError(f"{folder} has {taken[0]} already. Name another folder.")
    task = {key: value for key, value in settings.items() if value is not None}
    if models := list(map(_from_anywhere, task.get("backbone", ()))):
        task["backbone"] = models if models[1:] else models[0]
    with tempfile.TemporaryDirectory(prefix="promptrig-") as scratch:
        if data is None:
            with writing(sample := Path(scratch) / "sample.csv"):
                data, task = _write_sample(sample), SAMPLE_COLUMNS | task
        data = data.expanduser().absolute()
        name, prepared = _task_name(data), Path(scratch) / "prepared"
        study = size_study(_default_study(name, data, task, prepared), prepared)
        with _all_or_nothing(folder), writing(folder):
            file = _place(data, folder)
            chosen = study.own_tasks[name].model_dump(include=CHOSEN_KEYS, exclude_none=True)
            _write_pipeline(folder, {name: {"file": file, **task, **chosen}}, study)
            _start_version_control(folder, file)
        if not (folder / file).samefile(data):
            say(f"The data is now in {folder / file}. Editing that file retrains what it affects.")
    if not str(folder).isascii():
        say(
            f"Warning: {folder} has letters outside ASCII, under which DVC's `exp run --temp` and "
            "`--queue` fail. `dvc repro` and plain `dvc exp run` work."
        )
    return name


def _from_anywhere(model: str) -> str:
    return str(folder.resolve()) if (folder := Path(model).expanduser()).is_dir() else model


@contextmanager
def _all_or_nothing(folder: Path) -> Iterator[None]:
    """Half a workspace would make the same command fail again, even with room on the disk."""
    paths = [*reversed(folder.parents), folder, *(folder / name for name in WRITTEN)]
    new = [path for path in paths if not os.path.lexists(path)]
    data_before = set(folder.glob("data/*"))
    try:
        yield
    except BaseException:
        for path in (*new, *(set(folder.glob("data/*")) - data_before)):
            remove(path)
        raise


def _learns_in_context(task: OwnTask) -> bool:
    """A template suggests a model that follows instructions. The default, BART, follows none."""
    kinds = (get_architecture(model_type(each)) for each in task.backbones if each)
    return task.template is not None or any(each.decoder_only for each in kinds)


def _default_study(name: str, data: Path, keys: dict[str, Any], prepared: Path) -> Params:
    """It prepares the data, and so refuses what the pipeline would."""
    try:
        task = with_label_defaults(OwnTask(file=str(data), **keys))
    except ValidationError as error:
        raise UserError(" ".join(f"--{describe(fault)}" for fault in error.errors())) from None
    study = read_params(TEMPLATES / "params.yaml")[0].model_copy(update={"own_tasks": {name: task}})
    prepare(spec := own_data_spec(task, study), prepared)
    if (
        spec.labels
        and 0 < len(known_labels(labels_in(read_split(prepared, "train")), True)) <= MAX_LABELS
    ):
        study = study.model_copy(update={"own_methods": ["tfidf", *study.own_methods]})
    if not _learns_in_context(task):
        return study
    shots = min(study.shots, read_manifest(prepared)["splits"]["train"]["rows"])
    return study.model_copy(
        update={"own_methods": ["few_shot", *study.own_methods], "shots": shots}
    )


def _write_pipeline(folder: Path, tasks: dict[str, Any], study: Params) -> None:
    shutil.copyfile(TEMPLATES / "params.yaml", folder / "params.yaml")
    with edit_params(folder / "params.yaml") as params:
        params["own_tasks"], params["shots"] = tasks, study.shots
        params["search"]["trials"] = study.search.trials
        # In place, which keeps each list on one line.
        for key in ("seeds", "own_methods"):
            params[key].clear()
            params[key].extend(getattr(study, key))
    domains = any("domain" in task for task in tasks.values())
    write_text(folder / "dvc.yaml", pipeline_text(papers=False, domains=domains))


def _place(data: Path, folder: Path) -> str:
    """The file's path in the workspace. One from outside is copied in."""
    if (found := data.parent.resolve() / data.name).is_relative_to(folder):
        return found.relative_to(folder).as_posix()
    if (copy := folder / "data" / data.name).exists():
        raise UserError(f"{copy} exists already. Give that file as --data, or name another folder.")
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(data, copy)
    return f"data/{data.name}"


def _task_name(data: Path) -> str:
    name = re.sub("[^a-z0-9]+", "_", data.name.partition(".")[0].lower())[:40].strip("_")
    return "my_task" if task_name_problem(name) else name


def _write_sample(path: Path) -> Path:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["question", "history", "rewrite", "conversation"])
        for turn in read_json(SAMPLE / QRECC_FILES["train"]):
            history = " ".join(reversed(turn["Context"]))
            writer.writerow([turn["Question"], history, turn["Rewrite"], turn["Conversation_no"]])
    return path


def _start_version_control(folder: Path, data: str) -> None:
    def git(*arguments: str) -> bool:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
        for number in NO_ROOM:
            if os.strerror(number).encode() in done.stderr:
                raise OSError(number, os.strerror(number))
        return not done.returncode

    has_git = shutil.which("git") is not None
    write_text(folder / ".dvc/config", DVC_CONFIG + ("" if has_git else "    no_scm = true\n"))
    write_text(folder / ".dvc/.gitignore", "/config.local\n/tmp\n/cache\n")
    for name, lines in ((".gitignore", IGNORED), (".dvcignore", DVC_IGNORED)):
        with (folder / name).open("a", encoding="utf-8") as stream:
            stream.write("\n".join(["", *lines, ""]))
    is_inside = has_git and git("rev-parse", "--git-dir") and not git("check-ignore", "dvc.yaml")
    if has_git and not is_inside:
        git("init")
    files = ["params.yaml", "dvc.yaml", ".dvc", ".gitignore", ".dvcignore"]
    if has_git and git("check-ignore", "--", f"{data}.dvc"):
        say(f"git ignores the folder of {data}, so a clone cannot pull that file.")
    elif not (is_inside and git("ls-files", "--error-unmatch", "--", data)):
        _track_in_dvc(folder, data)
        ignore = Path(data).with_name(".gitignore")
        files += [f"{data}.dvc", *([str(ignore)] if (folder / ignore).exists() else [])]
    if not has_git:
        say("There is no git here: `dvc repro` will work, and `dvc exp run` will not.")
    elif is_inside:
        say("This is inside a git repository. Commit the new files before `dvc exp run`.")
    elif not (git("add", "--", *files) and git("commit", "-m", "Start a workspace")):
        say("`dvc exp run` needs a commit. Set git's user.name and user.email, and make one.")


def _track_in_dvc(folder: Path, data: str) -> None:
    """So that a clone can pull it."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(folder)) as repo:
            repo.scm_context.quiet = True
            # A link to the cache would leave the user a read-only file.
            repo.add(str(folder / data), relink=False)
    except DvcException as error:
        raise UserError(f"DVC cannot track {data}: {error}") from None
