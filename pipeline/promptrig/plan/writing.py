"""From params.yaml to the plan: one file for each stage, or every mistake at once."""

from pathlib import Path

from promptrig.config.validation import read_params
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.files import staged_folder, write_json
from promptrig.plan import checks
from promptrig.plan.analogy import plan_analogy
from promptrig.plan.draft import PARAMS_COPY, Draft
from promptrig.plan.own import plan_own
from promptrig.plan.pinning import Pinner, PinningResolver
from promptrig.plan.spc import plan_spc


def draw_up(params_file: Path, papers: bool = True, pin: bool = False) -> Draft:
    """Without `papers`, as in a workspace, the plan holds the user's own tasks alone.

    With `pin`, each model and data set of the hub that has no commit yet gets one.
    """
    params, mistakes = read_params(params_file)
    mistakes += checks.missing_things(params, papers)
    if papers and params.profile == "own":
        mistakes.append("profile: should be demo, small or paper. Only a workspace uses own.")
    pinner = Pinner(add=pin and not mistakes)
    params = pinner.with_pinned_data(params)
    draft = Draft(params)
    draft.resolver = PinningResolver(params, pinner)
    if checks.can_be_drafted(params, papers):
        if papers:
            plan_spc(draft)
            plan_analogy(draft)
        for name in params.own_tasks:
            try:
                plan_own(draft, name)
            except UserError as error:  # Its backbone is missing, or of another architecture.
                mistakes.append(f"own_tasks.{name}.backbone: {error}")
        draft.report()
        mistakes += checks.impossible_runs(draft)
    if mistakes:
        count = f"{len(mistakes)} mistakes" if len(mistakes) > 1 else "a mistake"
        raise UserError("\n  ".join([f"{params_file} has {count}:", *mistakes]))
    return draft


def write_plan(params_file: Path, papers: bool = True) -> None:
    draft = draw_up(params_file, papers, pin=True)
    with staged_folder(draft.results / "plan") as folder:
        for name, stage in draft.stages.items():
            (folder / f"{name}.json").write_text(stage.model_dump_json(indent=2), encoding="utf-8")
        # For the tables' provenance. No stage depends on it, or any edit would rebuild them all.
        # Slurm's settings decide no result, and may name accounts.
        used = draft.params.model_dump(mode="json", exclude={"slurm"}, exclude_none=True)
        write_json(folder / PARAMS_COPY, used)
    say(f"Planned {len(draft.stages)} stages for the {draft.params.profile} profile.")
