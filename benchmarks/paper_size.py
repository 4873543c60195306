"""One training step and one generation of each SPC method, at BART-large's size.

Run it in the checkout: python benchmarks/paper_size.py
It has the paper profile's settings for XSum, but for one example a batch and a few new tokens.
"""

import time
from pathlib import Path

from promptrig.config.params import Params
from promptrig.config.resolve import Resolver
from promptrig.config.validate import read_params
from promptrig.environment import turn_telemetry_off
from promptrig.specs import RunSpec
from promptrig.studies.spc import STUDY

# It has bart-large's shape, less one token of vocabulary.
BACKBONE = "facebook/bart-large-cnn"
NEW_TOKENS = 6
# Longer than any limit, so that the source and the target fill theirs.
TEXT = " ".join(f"On day {day} the river rose again." for day in range(300))
COLUMNS = ("Method", "Trained weights", "Cross-entropy", "Step, s", "Generation, s", "Peak, MB")


def measure(spec: RunSpec) -> list[str]:
    from promptrig.models.hardware import choose_hardware
    from promptrig.runs.model import build_model
    from promptrig.runs.provenance import peak_memory_mb, reset_peak_memory
    from promptrig.training.batches import TokenizedExamples
    from promptrig.training.loop import train

    hardware = choose_hardware(spec.precision)
    # On a CPU, the process's own time, which other work on the machine hardly changes.
    clock = time.process_time if hardware.device.type == "cpu" else time.perf_counter
    reset_peak_memory(hardware.device)
    loaded = build_model(spec)
    model = loaded.model.put_on(hardware)
    examples = TokenizedExamples([(TEXT, TEXT)], loaded.tokenizer, "")
    history: list[dict[str, float]] = []
    started = clock()
    train(model, examples, None, spec, history.append)
    trained = clock()
    loaded.generate([TEXT], spec)
    return [
        spec.method,
        f"{model.parameter_counts().trainable:,}",
        f"{history[0]['cross_entropy']:.2f}",
        f"{trained - started:.1f}",
        f"{clock() - trained:.1f}",
        f"{peak_memory_mb(hardware.device):,}",
    ]


def main() -> None:
    turn_telemetry_off()
    from promptrig.models.hardware import choose_hardware
    from promptrig.runs.provenance import machine

    hardware, resolver = choose_hardware(), Resolver(Params(profile="paper"), STUDY)
    used = machine(hardware.device)
    print(f"{used['device']}, threads: {used['threads']}, {hardware.precision}\n")
    print("|", " | ".join(COLUMNS), "|\n| --- |" + " ---: |" * (len(COLUMNS) - 1))
    smaller = {
        "backbone": BACKBONE,
        "backbone_revision": None,
        "epochs": 1,
        "batch_size": 1,
        "min_new_tokens": NEW_TOKENS,
        "max_new_tokens": NEW_TOKENS,
    }
    for method in read_params(Path("params.yaml"))[0].methods:
        spec = resolver.run("xsum", method, seed=0).model_copy(update=smaller)
        print("|", " | ".join(measure(spec)), "|", flush=True)


if __name__ == "__main__":
    main()
