"""The names that settings may use: methods, tasks, and the backbones that are pinned."""

from pathlib import Path
from typing import Any

from promptrig.errors import UserError, suggestion
from promptrig.specs import Position

SPC = "spc_"
DOMAINS = ("sport", "business", "politics", "entertainment", "technology")
GENERATION_TASKS = ("qrecc", "xsum")
PARAPHRASE_TASKS = ("qqp", "mrpc")
PARAPHRASE_METHODS = ("prompt_vocab", "spc_prompt_vocab")
# With these, targets are labels, and the trivial baseline is the commonest one.
LABEL_METRICS = ("accuracy", "f1")
SIZES = ("small", "large")
POSITIONS = ("encoder", "decoder", "both")
# Figure 3 and the comparison of positions vary this method.
SWEPT_METHOD = "spc_prompt_vocab"

METHODS: dict[str, dict[str, Any]] = {
    "finetune": {"family": "finetune"},
    **{
        f"prefix_{short}_{start}": {
            "family": "prefix",
            "prompt_position": position,
            "prompt_start": start,
        }
        for short, position in (("both", "both"), ("dec", "decoder"))
        for start in ("rand", "vocab")
    },
    "prompt_rand": {"family": "prompt", "prompt_start": "rand"},
    "prompt_vocab": {"family": "prompt", "prompt_start": "vocab"},
    "lora": {"family": "lora"},
    "untuned": {"family": "untuned"},
}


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

# Each backbone's architecture, and its commit on the hub.
PINNED = {
    "facebook/bart-base": ("bart", "aadd2ab0ae0c8268c7c9693540e9904811f36177"),
    "google-t5/t5-small": ("t5", "df1b051c49625cf57a3d0d8d3863ed4d13564fe4"),
    "google/flan-t5-small": ("t5", "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab"),
    "google/flan-t5-base": ("t5", "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2"),
    "distilbert/distilgpt2": ("gpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa"),
    # The SPC paper's. Other public code pins these commits, and no run of ours has tried them.
    "facebook/bart-large": ("bart", "cb48c1365bd826bd521f650dc2e0940aee54720c"),
    "google/t5-small-lm-adapt": ("t5", "4ff52753a4ddd906de166c573db99280719b22f9"),
    "google/t5-xl-lm-adapt": ("t5", "f9843a55f0bdc37c957ddba20be0be4870b0a994"),
}
# Where the SPC paper puts the prompt.
DEFAULT_POSITIONS: dict[str, Position] = {"bart": "decoder", "t5": "encoder"}
MAX_POSITIONS = {"facebook/bart-base": 1024, "facebook/bart-large": 1024}
# A stage that was given a GPU has this variable. Without the GPU, it is to "refuse" or to "warn".
WITHOUT_GPU = "PROMPTRIG_WITHOUT_GPU"


def without_spc(method: str) -> str:
    """The method without the SPC loss."""
    return method.removeprefix(SPC)


def known_methods() -> dict[str, dict[str, Any]]:
    """Each method's fixed settings. A further module in `methods/` is a method of its own name."""
    taken = {fixed["family"] for fixed in (*METHODS.values(), *ANALOGY_METHODS.values())}
    modules = (Path(__file__).parents[1] / "methods").glob("*.py")
    added = {
        path.stem: {"family": path.stem}
        for path in sorted(modules)
        if path.stem not in taken and "\ndef build(" in path.read_text(encoding="utf-8")
    }
    plain = METHODS | added
    return plain | {SPC + name: plain[name] | {"spc": True} for name in plain if name != "untuned"}


def method_settings(method: str) -> dict[str, Any]:
    methods = known_methods()
    if method not in methods:
        raise UserError(f"There is no method {method}. {suggestion(method, methods)}")
    return methods[method]
