"""The SPC paper's last analysis: whether a trained prompt reads as words."""

import json
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from promptrig.methods import method_name
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Column, Table
from promptrig.runs.folder import RunFolder

if TYPE_CHECKING:
    from promptrig.runs.model import LoadedModel

NEIGHBOURS, SHOWN_VECTORS = 3, 10
COLUMNS = [
    Column("Same nearest token (%)", "share_unchanged", ".0f"),
    Column("Nearest cosine, initial", "initial_cosine"),
    Column("Nearest cosine, trained", "trained_cosine"),
]


class Nearest(NamedTuple):
    """One vector's nearest tokens, and its cosine with the first."""

    tokens: list[int]
    text: str
    cosine: float


def prompt_words(inputs: Inputs) -> Table:
    table = inputs.table("The tokens nearest to a prompt trained on QReCC")
    # Methods that start from the same prompt stand side by side, under their names.
    shown: dict[tuple[str, ...], dict[str, list[Nearest]]] = {}
    for method in (methods := inputs.distinct("method")):
        runs = inputs.where(method=method)
        if not (seeds := [_before_and_after(run) for run in runs if not run.record.error]):
            table.cells[method, "share_unchanged"] = Cell(0, read_from=runs)
            continue
        pairs = [pair for seed in seeds for pair in zip(*seed, strict=True)]
        unchanged = 100 * fmean(old.tokens[0] == new.tokens[0] for old, new in pairs)
        table.cells[method, "share_unchanged"] = Cell(unchanged, read_from=runs)
        table.cells[method, "initial_cosine"] = Cell(fmean(old.cosine for old, _ in pairs))
        table.cells[method, "trained_cosine"] = Cell(fmean(new.cosine for _, new in pairs))
        initial, trained = seeds[0]
        for number, (old, new) in enumerate(zip(initial, trained, strict=True), 1):
            table.cells[f"{method}/{number}", "initial"] = Cell(old.text)
            table.cells[f"{method}/{number}", "trained"] = Cell(new.text)
        start = (runs[0].spec.prompt_start, *(each.text for each in initial))
        columns = shown.setdefault(start, {"Initial": initial})
        columns[method_name(method)] = trained
    table.lay_out(["Method"], {method: [method_name(method)] for method in methods}, COLUMNS)
    for (name, *_), columns in shown.items():
        vectors = list(zip(*columns.values(), strict=True))[:SHOWN_VECTORS]
        rows = [[str(n), *(each.text for each in row)] for n, row in enumerate(vectors, 1)]
        table.add_prose(["Vector", *columns], rows, f"From the {name} initialisation")
    table.notes.append(
        "The paper finds that its prompts convert to no meaningful phrases, and gives no "
        f"procedure. Here each vector has the {NEIGHBOURS} tokens whose embeddings are nearest by "
        "cosine. A prompt that barely moved keeps its initial tokens. The words are those of the "
        "first seed that has a model, and the CSV has every vector."
        if methods
        else "No prompt is among the methods."
    )
    return table


def _before_and_after(run: RunFolder) -> tuple[list[Nearest], list[Nearest]]:
    # Other tables' stages are spared importing torch.
    from promptrig.runs.model import build_model, load_weights

    loaded = build_model(run.as_trained)
    initial = _nearest(loaded)
    load_weights(loaded.model, run)
    return initial, _nearest(loaded)


def _nearest(loaded: "LoadedModel") -> list[Nearest]:
    """An encoder's vectors come before a decoder's."""
    from torch.nn.functional import normalize

    found, network, tokenizer = [], loaded.model.network, loaded.tokenizer.pretrained
    for stack, steering in zip(
        (network.encoder, network.decoder), loaded.model.method(), strict=True
    ):
        if stack is None or steering.prompt is None:
            continue
        # T5's embedding has rows beyond its tokens.
        embeddings = stack.token_embedding.weight[: len(tokenizer)]
        best = (normalize(steering.prompt) @ normalize(embeddings).T).topk(NEIGHBOURS)
        for tokens, cosine in zip(best.indices.tolist(), best.values[:, 0].tolist(), strict=True):
            # In quotes, since a token may start with a space or be one.
            words = (json.dumps(tokenizer.decode([each]), ensure_ascii=False) for each in tokens)
            found.append(Nearest(tokens, " ".join(words), cosine))
    return found
