"""Tables 4, 5 and 6: transfer across domains, between paraphrase corpora, and across tasks."""

from itertools import permutations, product

from promptrig.config.catalogue import DOMAINS, GENERATION_TASKS, PARAPHRASE_TASKS, SIZES
from promptrig.report.domain_grid import add_domain_grid
from promptrig.report.inputs import Inputs
from promptrig.report.names import BASELINES, METRICS, ROUGE, method_name, task_name
from promptrig.report.table import Column, Table
from promptrig.runs.folder import RunFolder

# Only the LM-adapted and 1.1 checkpoints were pretrained without labelled tasks.
UNLABELLED_T5 = ("lm-adapt", "v1_1")


def across_domains(inputs: Inputs) -> Table:
    table = Table(inputs.target, f"Table 4: {_shots(inputs)} summarisation across domains")
    runs = {
        (source, target, method): _runs(inputs, source, target, method=method)
        for source, method, target in product(DOMAINS, inputs.distinct("method"), DOMAINS)
    }
    names = {domain: task_name(domain) for domain in DOMAINS}
    add_domain_grid(table, inputs, runs, names, ROUGE, BASELINES["xsum"])
    return table


def paraphrase(inputs: Inputs) -> Table:
    title = f"Table 5: paraphrase detection, in-domain and {_shots(inputs)} across"
    table, rows = Table(inputs.target, title), {}
    pairs = [(a, b) for a in PARAPHRASE_TASKS for b in sorted(PARAPHRASE_TASKS, key=a.__ne__)]
    for (source, target), method in product(pairs, inputs.distinct("method")):
        row = f"{source}/{target}/{method}"
        rows[row] = [task_name(source), task_name(target), method_name(method)]
        for size, metric in product(SIZES, ("f1", "share_same", "share_other")):
            runs = _runs(inputs, source, target, method=method, variant=size)
            table.cells[row, f"{size}/{metric}"] = inputs.score(runs, metric)
    for target in PARAPHRASE_TASKS:
        rows[row := f"{target}/always_same"] = ["", task_name(target), 'Always "same"']
        for size, metric in product(SIZES, ("f1", "share_same", "share_other")):
            runs = inputs.where(task=target, variant=size, kind="main")
            table.cells[row, f"{size}/{metric}"] = inputs.baseline(runs, metric)
    labels = ["Source", "Target", "Method"]
    table.lay_out(labels, rows, [Column(f"{size.capitalize()} F1", f"{size}/f1") for size in SIZES])
    shares = [
        Column(f"{size.capitalize()}, {answer}", f"{size}/share_{answer}", ".0f", ".0f")
        for size, answer in product(SIZES, ("same", "other"))
    ]
    table.lay_out(labels, rows, shares, title="Shares of the answers, in percent")
    backbones = {size: " and ".join(inputs.distinct("backbone", variant=size)) for size in SIZES}
    table.notes.append(
        f"Small is {backbones['small']} and large is {backbones['large']}; the paper's are the "
        'LM-adapted T5-small and T5-XL. F1 is that of "same". Other is an answer that is '
        "neither label."
    )
    table.notes += seen_in_pretraining(inputs.runs)
    return table


def across_tasks(inputs: Inputs) -> Table:
    table, rows = Table(inputs.target, "Table 6: transfer across tasks"), {}
    shots = {"zero_shot": 0, "few_shot": max(inputs.distinct("shots"))}
    for source, target in permutations(GENERATION_TASKS):
        key, name = BASELINES[target]
        for method in [*inputs.distinct("method"), None]:
            row = f"{source}/{target}/{method or key}"
            rows[row] = [
                task_name(source),
                task_name(target),
                method_name(method) if method else name,
            ]
            for (column, count), metric in product(shots.items(), ROUGE):
                runs = inputs.where(
                    task=target, shots=count, **({"method": method} if method else {})
                )
                score = inputs.score if method else inputs.baseline
                table.cells[row, f"{column}/{metric}"] = score(runs, metric)
    headings = {"zero_shot": "Zero-shot", "few_shot": _shots(inputs).capitalize()}
    columns = [
        Column(f"{headings[key]} {METRICS[metric]}", f"{key}/{metric}")
        for key, metric in product(shots, ROUGE)
    ]
    table.lay_out(["Source", "Target", "Method"], rows, columns)
    table.notes.append("The sources are Tables 2 and 3's runs.")
    return table


def seen_in_pretraining(runs: list[RunFolder]) -> list[str]:
    backbones = {run.spec.backbone.lower() for run in runs if run.spec.task in PARAPHRASE_TASKS}
    if any("t5" in name and not any(mark in name for mark in UNLABELLED_T5) for name in backbones):
        return ["The original T5 and Flan-T5 saw MRPC and QQP in their own training."]
    return []


def _runs(inputs: Inputs, source: str, target: str, **settings: str) -> list[RunFolder]:
    return inputs.where(task=target, source_task=None if source == target else source, **settings)


def _shots(inputs: Inputs) -> str:
    count = max(inputs.distinct("shots", kind="transfer"))
    return f"{count}-shot" if count else "zero-shot"
