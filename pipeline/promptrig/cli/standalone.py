"""The work of `promptrig train`: one run from a user's files, outside any pipeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from promptrig.config.own_tasks import own_data_spec, with_label_defaults
from promptrig.config.params import OwnTask, Params
from promptrig.config.resolve import Resolver
from promptrig.config.validate import endless_run_problem, flag
from promptrig.console import say
from promptrig.data.user import prepare
from promptrig.environment import project_root
from promptrig.errors import UserError
from promptrig.files import scratch_folder
from promptrig.methods import method_settings
from promptrig.models.model_folder import has_hash
from promptrig.registry import METHODS
from promptrig.runs.folder import RunFolder, holds_only_a_run
from promptrig.runs.workdir import Workplace, destination, workdir
from promptrig.schema import Job
from promptrig.settings import settings_of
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
            from promptrig.stages.jobs import run_job

            @contextmanager
            def workplace(runner: Any) -> Iterator[Workplace]:
                place.check_free(runner.record.key, overwrite)
                checkpoints = place.checkpoints(runner.checkpoint_key, overwrite)
                replaces = ", and replaces the run there" if holds_only_a_run(folder) else ""
                on = f" on {spec.backbone}" if spec.backbone else ""
                say(f"Training {method}{on}. It goes to {out}{replaces}.")
                yield Workplace(checkpoints, place.run, runner.record.key)

            job = Job(
                spec=spec,
                data=data,
                parent=scratch,
                init_from=start.path if start else None,
                keep_weights=True,
            )
            run = run_job(job, workplace)
            if run.record.error:
                place.clear()
                raise UserError(run.record.error)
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
        used = start.record.provenance
        place = Path(values.setdefault("backbone", used.model))
        is_a_copy = place.is_absolute() and has_hash(place, used.model_revision)
        if values["backbone"] == used.model or is_a_copy:
            values["backbone_revision"] = used.model_revision
        # Weights fit only a method of the same shape.
        shape = settings_of(METHODS[family]).keys() - {"initial_text"}
        values = start.spec.model_dump(include=shape, exclude_none=True) | values
    params = Params(
        profile="own",
        own_tasks={TASK: task},
        overrides={TASK: {"all": values}},
        shots=settings.get("shots", Params().shots),
    )
    spec = Resolver(params).run(TASK, method, settings["seed"])
    if problem := endless_run_problem(spec):
        raise UserError(f"--{problem}")
    if unused := [
        flag(key) for key, value in settings.items() if getattr(spec, key, None) != value
    ]:
        raise UserError(f"{method} does not use {' or '.join(unused)}.")
    if not spec.backbone and (model or start):
        raise UserError(f"{method} does not use {'--model' if model else '--init-from'}.")
    if spec.score_labels and "num_beams" in settings:
        raise UserError("This run chooses among labels, so it does not use --num-beams.")
    if start and (targets := start.as_trained.lora_targets):
        return spec.model_copy(update={"lora_targets": targets})
    return spec


def model_location(name: str) -> str:
    """A hub name as it is. A folder starts at the working directory, not at the project's root."""
    path = Path(name).expanduser()
    if not name.strip():
        raise UserError("--model is empty. Give a hub name or a folder.")
    if name.startswith((".", "~")) or path.exists() or (project_root() / path).exists():
        return str(path.resolve())
    return name
