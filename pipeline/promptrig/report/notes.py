"""What every table says of the runs behind it: backbones, data, sizes, seeds and overrides."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from promptrig.claims.basis import span
from promptrig.files import read_json
from promptrig.report.inputs import Inputs
from promptrig.report.table import Table
from promptrig.runs.folder import RunFolder

DEMO = (
    "Demo profile: a few steps on a small sample. This shows the machinery, and is no evidence "
    "about the papers."
)
SMALL = (
    "Small profile: less data and training than the papers had, so compare rows with each other, "
    "not with the paper's columns."
)
INTERVALS = (
    "With each score is its 95% interval, over test examples (whole groups, where rows belong "
    "together) and over seeds where there are several. Intervals of two methods can overlap "
    "although a paired comparison tells them apart."
)


def common_notes(inputs: Inputs, table: Table) -> list[str]:
    runs, notes = inputs.runs, []
    if inputs.profile == "demo" and inputs.target.startswith(("spc_", "analogy_")):
        notes.append(DEMO)
    elif inputs.profile == "small" and any(run.spec.paper != "own" for run in runs):
        notes.append(SMALL)
    if runs:
        notes.append(f"Backbone: {_listed(run.spec.backbone for run in runs)}. {_seeds(runs)}")
        notes += [INTERVALS] * any(cell.measured for cell in table.cells.values())
        notes += _data(runs)
        notes += [note for run in runs for note in run.record["data"]["notes"]]
        notes += _truncation(runs)
        notes += _spc_settings(runs)
    elif inputs.data:
        manifest = read_json(inputs.data / "manifest.json")
        notes += [f"Data: {manifest['description']}.", *manifest["notes"]]
    if inputs.overrides:
        notes.append(f"Overrides: {', '.join(inputs.overrides)}.")
    return list(dict.fromkeys(notes))


def _seeds(runs: list[RunFolder]) -> str:
    seeds = defaultdict(set)
    for run in runs:
        if run.spec.family != "untuned":
            seeds[run.spec.method].add(run.spec.seed)
    methods = defaultdict(list)
    for method, own in seeds.items():
        methods[_listed(sorted(own))].append(method)
    if all(len(own) == 1 for own in seeds.values()):
        return f"One run each (seed {_listed(methods)}), which cannot show how far runs differ."
    if len(methods) == 1:
        return f"Means over the seeds {_listed(methods)}."
    groups = "; ".join(f"{own} for {_listed(names)}" for own, names in methods.items())
    return f"Means over these seeds: {groups}."


def _data(runs: list[RunFolder]) -> Iterator[str]:
    sizes: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for run in runs:
        rows = sizes[run.record["data"]["description"]]
        for split, count in run.record["data"]["rows"].items():
            if count and (run.spec.kind != "transfer" or split == "test"):
                rows[split].add(count)
    for description, rows in sizes.items():
        splits = sorted(rows, key=lambda split: (split != "train", split != "validation"))
        counts = ", ".join(f"{span(rows[split])} {split}" for split in splits)
        yield f"Data: {description}; {counts}."
    for kind, name in ((False, "Training"), (True, "Transfer")):
        chosen = [run for run in runs if (run.spec.kind == "transfer") == kind and run.spec.epochs]
        if chosen:
            steps = span({run.record["training"]["steps"] for run in chosen})
            examples = span({run.spec.batch_size for run in chosen})
            yield f"{name}: {steps} steps on {'one batch' if kind else 'batches'} of {examples}."


def _truncation(runs: list[RunFolder]) -> Iterator[str]:
    for side in ("source", "target"):
        cut = [
            (
                run.record["config"][f"max_{side}_length"],
                100 * count / run.record["data"]["rows"][split],
            )
            for run in runs
            for split in ("train", "test")
            if (count := run.record["data"]["truncated"].get(f"{split} {side}s"))
            and run.record["data"]["rows"].get(split)
            and run.spec.paper != "analogy"
        ]
        if cut:
            limits, most = span({limit for limit, _ in cut}), max(share for _, share in cut)
            yield f"Up to {most:.3g}% of a split's {side}s were truncated, at {limits} tokens."


def _spc_settings(runs: list[RunFolder]) -> Iterator[str]:
    """Where SPC is not as the paper has it, be that by our default or by the user's choice."""
    specs = [run.spec for run in runs if run.spec.spc and run.spec.epochs]
    if reweighted := [f"{s.spc_weight:g} for {s.method}" for s in specs if s.spc_weight != 1]:
        yield f"The SPC term's weight is {_listed(reweighted)}. The paper's is 1."
    if apart := [f"{s.spc_learning_rate:g} for {s.method}" for s in specs if s.spc_learning_rate]:
        yield f"Unlike the paper's, the SPC heads have their own learning rate: {_listed(apart)}."
    if joint := [spec.method for spec in specs if spec.joint_clipping]:
        yield (
            f"The SPC heads' gradient was clipped together with the method's for {_listed(joint)}, "
            "which confounds the comparison with the same method without SPC."
        )


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(dict.fromkeys(map(str, values)))
