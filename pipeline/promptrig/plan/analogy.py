"""The stages of the analogy paper."""

from promptrig.analogy.sources import local_files
from promptrig.config.catalogue import ANALOGY_METHODS
from promptrig.config.data_specs import AnalogySplitSpec, PhraseSpec
from promptrig.config.stages import Job
from promptrig.plan.draft import Draft

TASK = "promptrig.tasks.analogy.AnalogyTask"
MASKINGS = ("term_d", "any_term", "any_span")
# `promptrig analogy solve --run` is meant for this one.
KEPT = "any_term"
TABLES = {
    "models": ("gpt2", *MASKINGS),
    "positions": MASKINGS,
    "layers": (
        *(f"any_term_{sides}" for sides in ("none_none", "all_all", "none_all", "all_none")),
        "any_term",
        "any_term_top_two_bottom_two",
    ),
    "templates": tuple(
        model + template for template in ("", "_textual", "_bare") for model in ("gpt2", "any_term")
    ),
    "examples": ("gpt2", *MASKINGS, "gpt2_bare", "any_term_bare"),
}


def plan_analogy(draft: Draft) -> None:
    _prepare(draft)
    jobs = {method: _train(draft, method) for method in ANALOGY_METHODS}
    for name, methods in TABLES.items():
        runs = [job for method in methods for job in jobs[method]]
        draft.table(f"analogy_{name}", f"analogy_scores.{name}", runs)
    for name in ("statistics", "lengths", "overlap"):
        draft.table(f"analogy_{name}", f"analogy_data.{name}", data="analogy")
    draft.table("analogy_clusters", "analogy_data.clusters", data="clusters")


def _prepare(draft: Draft) -> None:
    params, data = draft.params, draft.results / "data"
    phrases = PhraseSpec(
        origin=draft.origin, data_dir=params.data_dir, parser=params.analogy.parser
    )
    splits = AnalogySplitSpec(
        origin=draft.origin,
        data_dir=params.data_dir,
        data_seed=params.data_seed,
        sentences_file=params.analogy.sentences_file,
        **draft.resolver.data_sizes("analogy"),
    )
    draft.add("parse", "parse", files=local_files(phrases), spec=phrases, out=data / "phrases")
    draft.add("mine", "mine", phrases=data / "phrases", out=data / "clusters")
    folders = {"clusters": data / "clusters", "out": data / "analogy"}
    draft.add("split", "split", (), local_files(splits), spec=splits, **folders)


def _train(draft: Draft, method: str) -> list[Job]:
    jobs = []
    for seed in draft.params.seeds:
        spec = draft.resolver.run("analogy", method, seed)
        job = draft.job(spec, "analogy", wanted_later=method == KEPT)
        jobs += draft.train(f"train_analogy@{method}-{seed}", f"analogy/{method}", [job], TASK)
    return jobs
