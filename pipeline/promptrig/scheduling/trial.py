"""Each kind of run for a moment, on texts that fill its limits. It writes no file.

The preflight starts this where the real runs will go. Its arguments are their specs, as JSON.
"""

import gc
import sys
from functools import partial

from promptrig.config.run_specs import RunSpec
from promptrig.console import say
from promptrig.errors import UserError
from promptrig.network.hardware import choose_hardware, tune_process
from promptrig.runs.assembly import assemble
from promptrig.runs.faults import memory_for
from promptrig.runs.processes import Send, run_on_devices
from promptrig.runs.provenance import machine, peak_memory_mb, reset_peak_memory
from promptrig.scheduling.rehearsal import one_for_each_backbone, rehearse
from promptrig.training.examples import FixedExamples
from promptrig.training.loop import train

# The optimiser's state exists only from the first step's end, so the second needs more memory.
STEPS = 2
NEW_TOKENS = 4


def try_run(spec: RunSpec, _: Send | None = None) -> str:
    """What it ran on, and the memory that it took."""
    hardware = choose_hardware(spec.precision)
    tune_process(hardware)
    reset_peak_memory(hardware.device)
    with memory_for("loading the model"):
        assembly = assemble(spec)
        assembly.model.check_target_fits(spec.max_new_tokens)
        model = assembly.model.put_on(hardware)
    text = " river" * max(spec.max_source_length, spec.max_target_length)
    if spec.epochs and model.trained_weights():
        rows = min(
            spec.batch_size, (spec.micro_batch_size or spec.batch_size) * spec.devices_per_run
        )
        brief = spec.model_copy(update={"epochs": STEPS, "batch_size": rows})
        examples = FixedExamples([(text, text)] * rows, assembly.codec, "")
        with memory_for("training"):
            train(model, examples, None, brief, lambda _: None)
    lengths = dict.fromkeys(
        ("min_new_tokens", "max_new_tokens"), min(NEW_TOKENS, spec.max_new_tokens)
    )
    with memory_for("generating"):
        assembly.generate([text], spec.model_copy(update=lengths))
    device = machine(hardware.device)["device"]
    return f"{peak_memory_mb(hardware.device):,} MB on {device}, {hardware.precision}"


def _try_on_its_devices(spec: RunSpec) -> str:
    if spec.devices_per_run == 1:
        return try_run(spec)
    return run_on_devices(spec.devices_per_run, partial(try_run, spec), lambda _: None)


def main(arguments: list[str]) -> int:
    specs = list(map(RunSpec.model_validate_json, arguments))
    trials = [(spec.name, spec, _try_on_its_devices) for spec in specs]
    trials += [(spec.backbone, spec, rehearse) for spec in one_for_each_backbone(specs)]
    for name, spec, trial in trials:
        say(f"Trying {name}")
        try:
            found = trial(spec)
        except (UserError, OSError) as error:
            say(f"Error: {spec.name}: {error}")
            return 2
        print(f"{name}: {found}", flush=True)
        gc.collect()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
