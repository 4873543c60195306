"""The analogy paper. analogy.yaml has its claims and its published numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from promptrig.analogy import sources
from promptrig.claims.rules import CellSource, Key
from promptrig.config.resolve import Resolver
from promptrig.report import analogy as tables
from promptrig.specs import AS_PUBLISHED, AnalogySplitSpec, PhraseSpec, RunSpec
from promptrig.studies.base import Data, Runs, Searches, Study, Target

MASKINGS = ("term_d", "any_term", "any_span")
BART = {"family": "finetune", "tuned_layers": ("bottom_two", "top_two"), "template": "symbolic"}
# Only the comparison of masking schemes is tested on all four terms.
ANY_TERM = BART | {"masking": "any_term", "all_positions": None}
GPT2 = {"family": "causal", "template": "symbolic", "all_positions": None}
LAYERS: dict[str, dict[str, Any]] = {
    "any_term_none_none": ANY_TERM | {"family": "untuned", "tuned_layers": ("none", "none")},
    "any_term_all_all": ANY_TERM | {"tuned_layers": None},
    "any_term_none_all": ANY_TERM | {"tuned_layers": ("none", "all")},
    "any_term_all_none": ANY_TERM | {"tuned_layers": ("all", "none")},
    "any_term_top_two_bottom_two": ANY_TERM | {"tuned_layers": ("top_two", "bottom_two")},
}
TEMPLATES: dict[str, dict[str, Any]] = {
    f"{model}_{template}": fixed | {"template": template}
    for template in ("textual", "bare")
    for model, fixed in (("gpt2", GPT2), ("any_term", ANY_TERM))
}
METHODS: dict[str, dict[str, Any]] = {
    "gpt2": GPT2,
    **{masking: BART | {"masking": masking} for masking in MASKINGS},
    **LAYERS,
    **TEMPLATES,
}


def _phrases(resolver: Resolver) -> tuple[PhraseSpec, list[Path]]:
    origin = {
        key: value for key, value in resolver.params.data_origin().items() if key != "data_seed"
    }
    spec = PhraseSpec(**origin, parser=resolver.params.analogy.parser)
    return spec, sources.local_files(spec)


def _sets(resolver: Resolver) -> tuple[AnalogySplitSpec, list[Path]]:
    sentences, sizes = resolver.params.analogy.sentences_file, resolver.data_sizes("analogy")
    spec = AnalogySplitSpec(**resolver.params.data_origin(), sentences_file=sentences, **sizes)
    return spec, sources.local_files(spec)


def _table(name: str, *methods: str, searched: bool = False, **more: Any) -> Target:
    """Only a table with runs of its own lists their trials."""
    return Target(
        name=f"analogy_{name}",
        build=getattr(tables, name),
        groups=[f"analogy/{method}" for method in methods],
        trials=f"analogy_{name}" if searched else None,
        **more,
    )


STAGES = [
    Data(name="parse", step="parse", out="data/phrases", source=_phrases),
    Data(name="mine", step="mine", out="data/clusters", needs={"phrases": "data/phrases"}),
    Data(
        name="split",
        step="split",
        out="data/analogy",
        needs={"clusters": "data/clusters"},
        source=_sets,
    ),
    Runs(
        name="train_analogy",
        matrix={"method": tuple(METHODS), "seed": "${seeds}"},
        specs=lambda resolver, method, seed: [resolver.run("analogy", method, seed)],
        data="analogy",
        out="runs/analogy-${key}",
        group="analogy/${item.method}",
        searches=Searches(name="search_analogy", out="analogy-${item.method}"),
        # `promptrig analogy solve --run` is meant for this one.
        keeps=lambda spec: spec.method == "any_term",
    ),
    _table("models", "gpt2", *MASKINGS, searched=True, metrics=True),
    _table("positions", *MASKINGS),
    _table("layers", *list(LAYERS)[:-1], "any_term", list(LAYERS)[-1], searched=True),
    _table("templates", "gpt2", "any_term", *TEMPLATES, searched=True),
    _table("examples", "gpt2", *MASKINGS, "gpt2_bare", "any_term_bare"),
    _table("statistics", data="analogy"),
    _table("lengths", data="analogy", figure=True),
    _table("overlap", data="analogy"),
    _table("clusters", data="clusters"),
]


def _cell_source(table: str, key: Key, _: Sequence[RunSpec]) -> CellSource:
    match table, *key[0].split("/"), *key[1].split("/"):
        case "analogy_models", test_set, method, metric:
            return CellSource({"method": method}, f"{test_set}/{metric}")
        case "analogy_layers", encoder, decoder, test_set:
            layers = None if encoder == decoder == "all" else (encoder, decoder)
            settings = {"masking": "any_term", "template": "symbolic", "tuned_layers": layers}
            return CellSource(settings, f"{test_set}/accuracy")
        case "analogy_templates", template, model, test_set:
            masking = None if model == "gpt2" else "any_term"
            return CellSource({"template": template, "masking": masking}, f"{test_set}/accuracy")
    raise LookupError(f"{table} has no rule for the cell {key}")


STUDY = Study(
    name="analogy",
    title="Masked prompts for analogies",
    task_type="analogy",
    protocol=AS_PUBLISHED,
    scopes={"analogy": ()},
    methods=METHODS,
    unused=(),
    # The other keys there are the SPC paper's search space.
    top_level=("devices_per_run",),
    stages=STAGES,
    cell_source=_cell_source,
)
