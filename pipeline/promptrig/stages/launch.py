"""How every stage starts. This imports little, since a warm process may take the work over."""

import gc
import json
import os
import signal
import sys
import threading
import time
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path

from promptrig import stopping
from promptrig.console import say
from promptrig.environment import turn_telemetry_off
from promptrig.errors import Stopped, UserError
from promptrig.stages import warm_client
from promptrig.stopping import interrupts_as_stops

# These import torch or MLflow, and so gain from a warm process. Each is a function in the module
# of `promptrig.stages` that is named here, and the other steps are in `data`.
HEAVY_STEPS = {
    "search": "search",
    "train": "train",
    "train_domains": "train",
    "predict": "predict",
    "table": "report",
    "report": "report",
}
SECONDS_BETWEEN_LOOKS = 0.5


def launch(step: str, arguments: list[str]) -> None:
    """Run a step, given the stage's file in the plan, and exit with its status."""
    turn_telemetry_off()
    if "DVC_STAGE" in os.environ:
        threading.Thread(target=_stop_without, args=[os.getppid()], daemon=True).start()
    is_heavy = step in HEAVY_STEPS and not _is_idle(step, arguments)
    try:
        with interrupts_as_stops():
            status = warm_client.delegate(__name__, [step, *arguments]) if is_heavy else None
    except Stopped as stop:
        say(str(stop))
        status = stop.status
    sys.exit(run([step, *arguments]) if status is None else status)


def _is_idle(step: str, arguments: list[str]) -> bool:
    with suppress(OSError, LookupError, ValueError):  # `run` reports a bad file.
        args = json.loads(Path(arguments[0]).read_bytes())["args"]
        return step in ("search", "predict") and not args["jobs"]
    return False


def _stop_without(parent: int) -> None:
    """DVC passes no SIGTERM on. Its stage would train on, for a result that nobody records."""
    while os.getppid() == parent:
        time.sleep(SECONDS_BETWEEN_LOOKS)
    os.kill(os.getpid(), signal.SIGTERM)


def run(command: list[str]) -> int:
    step, *arguments = command
    try:
        with interrupts_as_stops(), stopping.on_signals() if step in HEAVY_STEPS else nullcontext():
            if step in ("plan", "plan_own"):
                _plan(papers=step == "plan")
            else:
                _run_planned(step, arguments)
    except (UserError, OSError) as error:
        say(f"Error: {error}")
        return 2
    except Stopped as stop:
        say(str(stop))
        return stop.status
    return 0


def _plan(papers: bool) -> None:
    from promptrig.plan.build import write_plan
    from promptrig.stages.dvc_cache import drop_changed_results

    write_plan(Path("params.yaml"), papers)
    drop_changed_results()


def _run_planned(step: str, arguments: list[str]) -> None:
    from promptrig import schema
    from promptrig.fingerprint import is_current
    from promptrig.registry import load_project_plugins

    if len(arguments) != 1 or not (path := Path(arguments[0])).is_file():
        raise UserError("A stage takes its file in the plan. Start it with `dvc repro`.")
    stage = schema.read_stage(path)
    if (args := stage.args).step != step:
        raise UserError(f"{path} plans the step {args.step}, not {step}.")
    load_project_plugins()
    # Or else DVC would file this stage's results under code that did not make them.
    if not is_current(stage.uses, stage.code):
        raise UserError("The code changed after the plan was made. Run the command again.")
    # Each kind of stage imports only its own libraries.
    module = import_module(f"promptrig.stages.{HEAVY_STEPS.get(step, 'data')}")
    # Every run collects garbage, which would otherwise visit all that these imports made.
    gc.freeze()
    getattr(module, step)(stage, args)
