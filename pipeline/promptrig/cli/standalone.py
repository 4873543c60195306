"""The work of `promptrig train`: one run from a user's files, outside any pipeline."""

from pathlib import Path
from typing import Any

from promptrig.config.params import OwnTask, Params, RunSettings
from promptrig.config.resolve import Resolver
from promptrig.config.validate import endless_run_problem, flag
from promptrig.console import say
from promptrig.data.user import prepare
from promptrig.environment import project_root
from promptrig.errors import UserError
from promptrig.files import remove, scratch_folder
from promptrig.fingerprint import fingerprint
from promptrig.methods import method_settings, own_settings
from promptrig.models.model_folder import has_hash
from promptrig.plan.code import run_code
from promptrig.plan.draft import own_data_spec, with_label_defaults
from promptrig.runs.folder import RunFolder, holds_only_a_run
from promptrig.runs.workdir import destination, workdir
from promptrig.specs import RunSpec

TASK = "own_data"


def train_on_files(
    task: OwnTask,
    method: str,
    model: str | None,
    settings: dict[str, Any],
    init_from: Path | None,
    out: Path,
    overwrite: bool = False,
) -> RunFolder:
    start = RunFolder.open(init_from.expanduser()) if init_from else None
    task = with_label_defaults(task)
    spec = resolve(task, method, model, settings, start)
    folder = destination(out, holds_only_a_run)
    if start and start.path.resolve() == folder:
        raise UserError(f"{out} is the run that this one starts from. Name a new folder.")
    with scratch_folder() as scratch:
        data = scratch / "data"
        prepare(own_data_spec(task, Params()), data, start.seen_among if start else None)
        with workdir(folder) as place:
            # Only now, so that a mistake in the flags or the data is reported at once.
            from promptrig.runs.runner import Runner
            from promptrig.tasks.text import TextTask

            code = fingerprint(run_code(spec))
            runner = Runner(TextTask(data, spec), code, start)
            place.check_free(runner.record["key"], overwrite)
            checkpoints = place.checkpoints(runner.checkpoint_key, overwrite)
            replaces = ", and replaces the run there" if holds_only_a_run(folder) else ""
            say(f"Training {method} on {spec.backbone}. It goes to {out}{replaces}.")
            run = runner.run(place.run, checkpoints=checkpoints)
            if run.error:
                remove(run.path)
                raise UserError(run.error)
            return place.deliver(run, overwrite)


def resolve(
    task: OwnTask, method: str, model: str | None, settings: dict[str, Any], start: RunFolder | None
) -> RunSpec:
    """The defaults of users' own tasks, then the shape of the run to start from, then the flags."""
    family = method_settings(method)["family"]
    values = {key: value for key, value in settings.items() if key not in ("seed", "shots")}
    if model is not None:
        values["backbone"] = model_location(model)
    if start:
        if start.spec.family != family:
            raise UserError(f"{start.path} is a {start.spec.method} run, no start for {method}.")
        used = start.record["provenance"]
        place = Path(values.setdefault("backbone", used["model"]))
        is_a_copy = place.is_absolute() and has_hash(place, used["model_revision"])
        if values["backbone"] == used["model"] or is_a_copy:
            values["backbone_revision"] = used["model_revision"]
        # Weights fit only a method of the same shape.
        values = (
            start.spec.model_dump(include=set(own_settings(family)), exclude_none=True) | values
        )
    params = Params(
        profile="own",
        own_tasks={TASK: task},
        overrides={TASK: {"all": RunSettings(**values)}},
        shots=settings.get("shots", Params().shots),
    )
    spec = Resolver(params).run(TASK, method, settings["seed"])
    if problem := endless_run_problem(spec):
        raise UserError(f"--{problem}")
    if unused := [flag(key) for key, value in settings.items() if getattr(spec, key) != value]:
        raise UserError(f"{method} does not use {' or '.join(unused)}.")
    if spec.score_labels and "num_beams" in settings:
        raise UserError("This run chooses among labels, so it does not use --num-beams.")
    if start and start.has_earlier_tokens:
        return spec.model_copy(update={"lora_targets": start.lora_targets()})
    return spec.model_copy(update={"lora_targets": start.spec.lora_targets}) if start else spec


def model_location(name: str) -> str:
    """A hub name as it is. A folder starts at the working directory, not at the project's root."""
    path = Path(name).expanduser()
    if not name.strip():
        raise UserError("--model is empty. Give a hub name or a folder.")
    if name.startswith((".", "~")) or path.exists() or (project_root() / path).exists():
        return str(path.resolve())
    return name
