"""The papers' tasks, and the runs of the analogy paper."""

from typing import Any

DOMAINS = ("sport", "business", "politics", "entertainment", "technology")
GENERATION_TASKS = ("qrecc", "xsum")
PARAPHRASE_TASKS = ("qqp", "mrpc")
PARAPHRASE_METHODS = ("prompt_vocab", "spc_prompt_vocab")
SIZES = ("small", "large")
POSITIONS = ("encoder", "decoder", "both")
# Figure 3 and the comparison of positions vary this method.
SWEPT_METHOD = "spc_prompt_vocab"


def _masked(masking: str, template: str = "symbolic", **others: Any) -> dict[str, Any]:
    bart = {"family": "finetune", "tuned_layers": ("bottom_two", "top_two")}
    return bart | {"masking": masking, "template": template} | others


ANALOGY_METHODS: dict[str, dict[str, Any]] = {
    "gpt2": {"family": "causal", "template": "symbolic"},
    "term_d": _masked("term_d"),
    "any_term": _masked("any_term"),
    "any_span": _masked("any_span"),
    "any_term_none_none": _masked("any_term", family="untuned", tuned_layers=("none", "none")),
    "any_term_all_all": _masked("any_term", tuned_layers=None),
    "any_term_none_all": _masked("any_term", tuned_layers=("none", "all")),
    "any_term_all_none": _masked("any_term", tuned_layers=("all", "none")),
    "any_term_top_two_bottom_two": _masked("any_term", tuned_layers=("top_two", "bottom_two")),
    "gpt2_textual": {"family": "causal", "template": "textual"},
    "gpt2_bare": {"family": "causal", "template": "bare"},
    "any_term_textual": _masked("any_term", "textual"),
    "any_term_bare": _masked("any_term", "bare"),
}

MAX_POSITIONS = {"facebook/bart-base": 1024, "facebook/bart-large": 1024}
