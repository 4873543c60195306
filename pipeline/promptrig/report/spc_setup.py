"""The SPC paper's tables that need no training: prompts (1), parameters (7) and settings (8)."""

from collections import defaultdict
from typing import Any

from promptrig.data.datasets.domains import DOMAINS
from promptrig.methods import method_name
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Column, Table, task_name
from promptrig.specs import ModelSpec, RunSpec

# From Table 1 of Zhao, Gupta, Chung and Huang: the task, the prompt, its inputs and the output.
EXAMPLES = {
    "query_rewrite": (
        "Contextual query rewrite",
        "{} In other words,",
        [
            "User: Show me the latest movie by Tom Hanks. Agent: Here is Finch by Tom Hanks. "
            "User: Who directed it?"
        ],
        "Who directed Finch?",
    ),
    "summarization": ("Summarisation", "{} TL;DR:", ["Las Vegas police ..."], "The victim ..."),
    "dialogue_state": (
        "Dialogue state tracking",
        "{} What is ${{restaurant.food}}?",
        ["I am looking for a gastropub."],
        "gastropub",
    ),
    "paraphrase": (
        "Paraphrase detection",
        "Sentence 1 {} and sentence 2 {} are",
        ["Useless math.", "Algebraic topology."],
        "equivalent",
    ),
}


def prompts_table(inputs: Inputs) -> Table:
    # Only Tables 1 and 7 need a model, so the other tables' stages are spared importing torch.
    from promptrig.models.hardware import choose_hardware
    from promptrig.runs.model import build_model

    spec = inputs.specs[0]
    loaded = build_model(spec)
    loaded.model.put_on(choose_hardware(spec.precision))
    prompted = [prompt.format(*texts) for _, prompt, texts, _ in EXAMPLES.values()]
    outputs = loaded.generate(prompted, spec)
    table, rows = inputs.table("Table 1: prompting examples"), []
    for key, text, output in zip(EXAMPLES, prompted, outputs, strict=True):
        table.cells |= {(key, "prompted_input"): Cell(text), (key, "output"): Cell(output)}
        rows.append([EXAMPLES[key][0], text, output, EXAMPLES[key][3]])
    table.add_prose(["Task", "Prompted input", "Output", "paper"], rows)
    table.notes.append(
        f"Backbone: {spec.backbone}, untuned, with {spec.num_beams} beams and at most "
        f"{spec.max_new_tokens} tokens. The inputs are the paper's, which prints only the start "
        "of its article. Its outputs show what is wanted."
    )
    return table


BART_LARGE = {
    "vocab_size": 50265,
    "max_position_embeddings": 1024,
    "d_model": 1024,
    "encoder_layers": 12,
    "decoder_layers": 12,
    "encoder_attention_heads": 16,
    "decoder_attention_heads": 16,
    "encoder_ffn_dim": 4096,
    "decoder_ffn_dim": 4096,
}
SHARED: dict[str, Any] = {
    "prompt_length": 100,
    "prompt_start": "vocab",
    "max_source_length": 1024,
    "max_target_length": 62,
}
ROWS: dict[str, dict[str, Any]] = {
    "finetune": {"family": "finetune"},
    "prefix_both": {"family": "prefix", "prompt_position": "both"},
    "prefix_dec": {"family": "prefix", "prompt_position": "decoder"},
    "prompt": {"family": "prompt", "prompt_position": "decoder"},
    "spc_prompt": {"family": "prompt", "prompt_position": "decoder", "loss": "spc"},
}


def bart_large_counts() -> dict[str, tuple[int, int]]:
    """Each row's total and trainable parameters. Nothing is downloaded or allocated."""
    import torch
    from transformers import BartConfig, BartForConditionalGeneration

    from promptrig.runs.model import attach_method

    with torch.device("meta"):
        backbone = BartForConditionalGeneration(BartConfig(**BART_LARGE))
        return {
            row: attach_method(backbone, ModelSpec(**SHARED, **settings)).parameter_counts()
            for row, settings in ROWS.items()
        }


def parameters_table(inputs: Inputs) -> Table:
    table = inputs.table("Table 7: trainable parameters")
    counts = bart_large_counts()
    for row, (total, trainable) in counts.items():
        values = {"total": total, "trainable": trainable, "percent": 100 * trainable / total}
        table.cells |= {(row, column): Cell(value) for column, value in values.items()}
    columns = [
        Column("Total", "total", ","),
        Column("Trainable", "trainable", ","),
        Column("%", "percent", ".3g"),
    ]
    table.lay_out(["Method"], {row: [method_name(row)] for row in counts}, columns)
    table.notes.append(
        "Under every profile, these are counts of modules built in BART-large's shape, with 100 "
        "prompt vectors, 1,024 source tokens and 62 target tokens."
    )
    return table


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
GROUPS = dict.fromkeys(DOMAINS, "domains") | dict.fromkeys(("qqp", "mrpc"), "paraphrase")


def settings_table(inputs: Inputs) -> Table:
    table = inputs.table("Table 8: the search space, and the values used")
    groups = defaultdict(list)
    for spec in sorted(inputs.specs, key=lambda spec: spec.kind == "transfer"):
        is_transfer = spec.kind == "transfer"
        groups["few_shot" if is_transfer else GROUPS.get(spec.task, spec.task)].append(spec)
    rows = []
    for key, space in SPACE.items():
        used = {group: _used(specs, key) for group, specs in groups.items()}
        if key in inputs.searched:
            used = dict.fromkeys(used, "searched")
        if key == "epochs" and inputs.searched:
            used["few_shot"] = "searched"
        if key not in OF_A_TRANSFER:
            used["few_shot"] = ""
        table.cells |= {(key, group): Cell(text) for group, text in used.items()}
        rows.append([key, space, *used.values()])
    names = [task_name(group).replace("few_shot", "Few-shot") for group in groups]
    table.add_prose(["Setting", "paper", *names], rows)
    table.notes.append(
        "Warm-up is a share of the steps. A few-shot epoch is one step on one batch; its other "
        "settings are the source's, with the target's decoding."
    )
    if inputs.searched:
        table.notes.append("Each table's `_search.csv` gives the values that its searches chose.")
    return table


def _used(specs: list[RunSpec], key: str) -> str:
    """Its values, by family of methods where the families differ."""
    families = defaultdict(set)
    for spec in specs:
        if (value := getattr(spec, key)) is not None:
            families[spec.family].add(value)
    texts = {
        family: ", ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in sorted(values))
        for family, values in families.items()
    }
    if len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    return "; ".join(f"{family} {text}" for family, text in texts.items())
