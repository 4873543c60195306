"""Table 8: the paper's search space, beside the values that the plan's runs use."""

from collections import defaultdict
from typing import Any

from promptrig.config.catalogue import DOMAINS, PARAPHRASE_TASKS
from promptrig.report.inputs import Inputs
from promptrig.report.names import task_name
from promptrig.report.table import Cell, Table

SPACE = {
    "backbone": "",
    "prompt_position": "encoder, decoder, both",
    "prompt_length": "1, 5, 10, 20, 30, ..., 200",
    "prompt_start": "random, token embeddings",
    "max_new_tokens": "varies with the task",
    "min_new_tokens": "varies with the task",
    "num_beams": "1 to 6",
    "length_penalty": "1",
    "batch_size": "8, 16",
    "learning_rate": "1e-5, 5e-5, 1e-4, 1e-3, 1e-2",
    "scheduler": "none, linear",
    "warmup": "none, 10%",
    "epochs": "up to 200; few-shot up to 1000",
}
OF_A_TRANSFER = ("batch_size", "learning_rate", "epochs")
GROUPS = dict.fromkeys(DOMAINS, "domains") | dict.fromkeys(PARAPHRASE_TASKS, "paraphrase")


def build(inputs: Inputs) -> Table:
    table = Table(inputs.target, "Table 8: the search space, and the values used")
    groups = defaultdict(list)
    for spec in sorted(inputs.options["specs"], key=lambda spec: spec["kind"] == "transfer"):
        is_transfer = spec["kind"] == "transfer"
        groups["few_shot" if is_transfer else GROUPS.get(spec["task"], spec["task"])].append(spec)
    rows = []
    for key, space in SPACE.items():
        used = {group: _used(specs, key) for group, specs in groups.items()}
        if key not in OF_A_TRANSFER:
            used["few_shot"] = ""
        table.cells |= {(key, group): Cell(text) for group, text in used.items()}
        rows.append([key, space, *used.values()])
    names = [task_name(group).replace("_", "-") for group in groups]
    table.add_prose(["Setting", "paper", *names], rows)
    table.notes.append(
        "Warm-up is a share of the steps. A few-shot epoch is one step on one batch; its other "
        "settings are the source's, with the target's decoding."
    )
    return table


def _used(specs: list[dict[str, Any]], key: str) -> str:
    """Its values, by family of methods where the families differ."""
    families = defaultdict(set)
    for spec in specs:
        if spec[key] is not None:
            families[spec["family"]].add(spec[key])
    texts = {
        family: ", ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in sorted(values))
        for family, values in families.items()
    }
    if len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    return "; ".join(f"{family} {text}" for family, text in texts.items())
