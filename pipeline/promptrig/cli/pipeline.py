"""The commands that work in a checkout or a workspace."""

from typing import Annotated

from typer import Argument, Option

from promptrig.console import say


def mirror() -> None:
    """Add the runs of the workspace, and of DVC's saved experiments, to MLflow."""
    from promptrig.tracking.rebuild import mirror_everything

    mirror_everything()


def ui(port: Annotated[int, Option(metavar="N", help="On 127.0.0.1.")] = 5000) -> None:
    """Mirror the runs, and open MLflow."""
    from promptrig.tracking.ui import serve

    mirror()
    serve(port)


def pick(
    task: Annotated[str, Argument(metavar="TASK", help="Such as qrecc, or mrpc_small.")],
    method: Annotated[str, Argument(metavar="METHOD", help="Such as spc_prompt_vocab.")],
    write: Annotated[bool, Option("--write", help="Keep the winner in params.yaml.")] = False,
) -> None:
    """Rank the settings tried for one task and method, by validation score."""
    from promptrig.config.validation import read_params
    from promptrig.environment import project_root
    from promptrig.plan.search import keep_winner, rank
    from promptrig.tracking.rebuild import every_run

    params_file = project_root() / "params.yaml"
    candidates = rank(every_run(), read_params(params_file)[0].profile, task, method)
    print("validation", "seeds", *candidates[0].settings, sep="\t")
    for each in candidates:
        print(f"{each.score:.2f}", each.seeds, *each.settings.values(), sep="\t")
    if write:
        keep_winner(params_file, task, method, candidates[0])
        say(f"The first line's settings are now under overrides.{task}.{method}.")


def stage(step: str, arguments: Annotated[list[str] | None, Argument()] = None) -> None:
    """Run one stage of a workspace's dvc.yaml."""
    from promptrig.steps.launch import launch

    launch(step, arguments or [])
