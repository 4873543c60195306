"""From params.yaml to the plan: one file for each stage, or every mistake at once."""

from functools import partial
from pathlib import Path

from promptrig.config.own_tasks import with_task_defaults
from promptrig.config.params import SearchSettings
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.files import staged_folder, write_json
from promptrig.plan.draft import PARAMS_COPY, Draft
from promptrig.plan.mistakes import (
    claim_mistakes,
    impossible_runs,
    missing_things,
    outside_mistakes,
    read_checked,
    refuse,
)
from promptrig.plan.pinning import Pinner
from promptrig.schema import planned_jobs
from promptrig.scoring import PLANNED
from promptrig.studies import studies_of

# With a mistake in one of these, the runs cannot be resolved.
NAMING_KEYS = ("methods:", "transfer_methods:", "own_methods:", "extra_seeds.methods:", "variants.")


def draw_up(params_file: Path, papers: bool = True, pin: bool = False) -> Draft:
    """Without `papers`, as in a workspace, the plan holds the user's own tasks alone.

    With `pin`, each model and data set of the hub that has no commit yet gets one.
    """
    params, mistakes = read_checked(params_file)
    mistakes += missing_things(params, papers)
    if any(mistake.startswith("search.") for mistake in mistakes):
        params = params.model_copy(update={"search": SearchSettings()})
    if is_misplaced := papers and params.profile == "own":
        mistakes.append("profile: should be demo, small, day or paper. Only a workspace uses own.")
    if is_misplaced or any(mistake.startswith(NAMING_KEYS) for mistake in mistakes):
        refuse(params_file, mistakes)
    pinner = Pinner(add=pin and not mistakes)
    params = with_task_defaults(pinner.with_pinned_data(params))
    if about_claims := list(claim_mistakes(params, papers)):
        refuse(params_file, mistakes + about_claims)
    draft = Draft(params, partial(pinner.revision, "models"))
    for study in studies_of(papers):
        try:
            draft.add_study(study)
        except UserError as error:
            mistakes.append(str(error))
    draft.add_report()
    mistakes += [
        *_drop_absent_stages(draft, params_file.with_name("dvc.yaml")),
        *impossible_runs(draft),
        *outside_mistakes(draft),
    ]
    if mistakes:
        refuse(params_file, mistakes)
    return draft


def _drop_absent_stages(draft: Draft, dvc_file: Path) -> list[str]:
    """A workspace may lack stages. That is a mistake if they have work to do."""
    text, needed = dvc_file.read_text(encoding="utf-8") if dvc_file.exists() else None, set()
    for name, stage in list(draft.stages.items()):
        if text is not None and f"{name.partition('@')[0]}:" not in text:
            del draft.stages[name]
            needed |= (
                {name.partition("@")[0]}
                if planned_jobs(stage) or getattr(stage.args, "jobs", None)
                else set()
            )
    # `dvc exp run --temp -S` leaves params.yaml as it was, so `upgrade` sees no need.
    hint = ", or `promptrig upgrade --domains` if only `-S` sets a domain"
    advice = "`promptrig upgrade` adds them" + (hint if any("domain" in n for n in needed) else "")
    return [f"dvc.yaml has no stages {' or '.join(sorted(needed))}. {advice}."] if needed else []


def write_plan(params_file: Path, papers: bool = True) -> None:
    draft = draw_up(params_file, papers, pin=True)
    with staged_folder(draft.results / "plan") as folder:
        for name, stage in draft.stages.items():
            (folder / f"{name}.json").write_text(stage.to_watched_json(), encoding="utf-8")
        write_json(folder / PLANNED, draft.scoring(draft.jobs))
        # For the tables' provenance. No stage depends on it, or any edit would rebuild them all.
        # Slurm's settings decide no result, and may name accounts.
        used = draft.params.model_dump(mode="json", exclude={"slurm"}, exclude_none=True)
        write_json(folder / PARAMS_COPY, used)
    say(f"Planned {len(draft.stages)} stages for the {draft.params.profile} profile.")
