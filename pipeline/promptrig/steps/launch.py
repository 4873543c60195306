"""How every stage starts. This imports little, since a warm process may take the work over."""

import sys
from importlib import import_module
from pathlib import Path

from promptrig.console import say
from promptrig.environment import turn_telemetry_off
from promptrig.errors import Stopped, UserError
from promptrig.steps import warm_client

# These import torch or MLflow, and so gain from a warm process.
HEAVY_STEPS = ("train", "train_domains", "table", "report")


def launch(step: str, arguments: list[str]) -> None:
    """Run a step, given the stage's file in the plan, and exit with its status."""
    turn_telemetry_off()
    status = warm_client.delegate(__name__, [step, *arguments]) if step in HEAVY_STEPS else None
    sys.exit(run([step, *arguments]) if status is None else status)


def run(command: list[str]) -> int:
    step, *arguments = command
    try:
        if step in ("plan", "plan_own"):
            from promptrig.plan.writing import write_plan

            write_plan(Path("params.yaml"), papers=step == "plan")
        else:
            _run_planned(step, arguments)
    except (UserError, OSError) as error:
        say(f"Error: {error}")
        return 2
    except Stopped as stop:
        say(str(stop))
        return stop.status
    except KeyboardInterrupt:
        return 130
    return 0


def _run_planned(step: str, arguments: list[str]) -> None:
    from promptrig.config.stages import FORMAT, Stage
    from promptrig.files import check_format, read_json
    from promptrig.fingerprint import fingerprint

    if len(arguments) != 1 or not (path := Path(arguments[0])).is_file():
        raise UserError("A stage takes its file in the plan. Start it with `dvc repro`.")
    check_format(stored := read_json(path), FORMAT, path)
    stage = Stage.model_validate(stored)
    if stage.step != step:
        raise UserError(f"{path} plans the step {stage.step}, not {step}.")
    # Or else DVC would file this stage's results under code that did not make them.
    if fingerprint(stage.modules) != stage.code:
        raise UserError("The code changed after the plan was made. Run the command again.")
    import_module(f"promptrig.steps.{step}").run(stage)
