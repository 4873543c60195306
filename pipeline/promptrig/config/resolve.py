"""From a profile and params.yaml to one frozen spec for each run."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from promptrig import methods
from promptrig.config import catalogue
from promptrig.config.params import (
    DataName,
    PaperDataSettings,
    Params,
    Scoped,
    TopLevelSettings,
    given,
)
from promptrig.environment import in_project
from promptrig.models.architectures import get_architecture
from promptrig.models.model_folder import model_hash
from promptrig.models.refs import model_type
from promptrig.models.revisions import known_commit
from promptrig.specs import Decoding, RunSpec, Spec

PROFILES = Path(__file__).parent / "profiles"

# Each scope, after the wider scopes whose settings it inherits.
PAPER_SCOPES: dict[str, tuple[str, ...]] = {
    "spc": (),
    "domains": ("spc",),
    "paraphrase": ("spc",),
    "analogy": (),
    **dict.fromkeys(catalogue.GENERATION_TASKS, ("spc",)),
    **dict.fromkeys(catalogue.DOMAINS, ("spc", "domains")),
    **dict.fromkeys(catalogue.PARAPHRASE_TASKS, ("spc", "paraphrase")),
    **{
        f"{task}_{size}": ("spc", "paraphrase", task)
        for task in catalogue.PARAPHRASE_TASKS
        for size in catalogue.SIZES
    },
}
SPC_DEFAULTS = {
    "spc_learning_rate": None,
    "spc_weight": 1.0,
    "spc_shuffled": None,
    "joint_clipping": False,
}
# What a run that trains nothing reads, and what a transfer takes from its target task.
OF_THE_TASK = {
    *("metric", "max_source_length", "max_target_length", *Decoding.model_fields),
    *("template", "score_labels", "source_language", "target_language"),
}
OF_THE_BACKBONE = {"backbone", "backbone_revision", "precision", "backend", "chat_template"}


# From a backbone and the revision that the user asked for, if any, to the commit to use.
PinRevision = Callable[[str, str | None], str | None]


class ProfileSearch(Spec):
    trials: int = 0
    share: float = 1.0
    # For the SPC paper's tasks, in place of a range around each method's default.
    learning_rates: list[float] = []


class Profile(Spec):
    runs: Scoped
    search: ProfileSearch = ProfileSearch()
    data: dict[DataName, PaperDataSettings] = {}
    # Figure 3's axis.
    prompt_lengths: list[int] = []


@cache
def load_profile(name: str) -> Profile:
    return Profile.model_validate(YAML(typ="safe").load(PROFILES / f"{name}.yaml"))


class Resolver:
    """The profile, then the top-level keys, then `overrides`; in each, the narrower scope wins."""

    def __init__(self, params: Params, pin: PinRevision | None = None) -> None:
        self.params, self._pin = params, pin
        self.profile = load_profile(params.profile)
        self._methods = methods.known_methods()

    def run(
        self, task: str, method: str, seed: int, variant: str | None = None, **fixed: Any
    ) -> RunSpec:
        values = self.settings(task, method, variant) | fixed
        for key in ("transfer_steps", "transfer_learning_rate"):
            values.pop(key, None)
        paper = "own" if task not in PAPER_SCOPES else "analogy" if task == "analogy" else "spc"
        if paper == "own":
            chosen = self.chosen(scopes_of(task, variant), selectors_of(method, values["family"]))
            values["open_lengths"] = _open_lengths(chosen | fixed)
        identity = {"paper": paper, "profile": self.params.profile, "task": task, "method": method}
        return RunSpec.model_validate(values | identity | {"seed": seed, "variant": variant})

    def transfer(self, source: RunSpec, task: str, shots: int) -> RunSpec:
        """The source's model and optimiser, on one batch of `task`, for a fixed number of steps."""
        target = self.run(task, source.method, source.seed, source.variant)
        values = self.settings(source.task, source.method, source.variant)
        changes = {
            **target.model_dump(include={*OF_THE_TASK, "open_lengths"}),
            "kind": "transfer",
            "task": task,
            "source_task": source.task,
            "shots": shots,
            "epochs": values["transfer_steps"] if shots else 0,
            "learning_rate": values.get("transfer_learning_rate", source.learning_rate),
            "batch_size": max(shots, 1),
            "micro_batch_size": target.micro_batch_size or target.batch_size,
            "train_share": 1.0,
            "validations_per_epoch": 1,
            "patience": None,
        }
        return source.model_copy(update=changes)

    def data_sizes(self, name: DataName) -> dict[str, Any]:
        layers = (self.profile.data, self.params.data_overrides)
        return {k: v for layer in layers if name in layer for k, v in given(layer[name]).items()}

    def settings(self, task: str, method: str, variant: str | None) -> dict[str, Any]:
        """Every value that the run uses, and no other, so that an unused one cannot retrain it."""
        fixed = (catalogue.ANALOGY_METHODS if task == "analogy" else self._methods)[method]
        family = fixed["family"]
        scopes, selectors = scopes_of(task, variant), selectors_of(method, family)
        chosen = self.chosen(scopes, selectors)
        if task in PAPER_SCOPES:
            defaults = _merged(self.profile.runs, scopes, selectors)
        else:
            if own := self.params.own_tasks.get(task):
                keys = {"backbone", *OF_THE_TASK}
                chosen = own.model_dump(include=keys, exclude_none=True) | chosen
            defaults = _own_defaults(family, chosen)
        used = methods.own_settings(family) | (SPC_DEFAULTS if fixed.get("spc") else {})
        values: dict[str, Any] = used | defaults | chosen
        values.setdefault("max_new_tokens", values["max_target_length"])
        values["backbone_revision"] = self._revision(values["backbone"], chosen)
        if family in methods.UNTRAINED:
            values = {key: values[key] for key in values.keys() & (OF_THE_TASK | OF_THE_BACKBONE)}
            shots = {"shots": self.params.shots} if family == "few_shot" else {}
            return values | {"epochs": 0} | shots | fixed
        unused = (methods.all_own_settings() | SPC_DEFAULTS).keys() - used.keys()
        unused |= set() if fixed.get("prompt_start") == "text" else {"initial_text"}
        unused |= set() if fixed.get("masking") == method else {"all_positions"}
        return {key: value for key, value in values.items() if key not in unused} | fixed

    def _revision(self, backbone: str, chosen: dict[str, Any]) -> str | None:
        """A hub commit, or the hash of a folder's files."""
        asked = chosen.get("backbone_revision")
        if (folder := in_project(backbone)).is_dir():
            return asked or model_hash(folder)
        pinned = self._pin(backbone, asked) if self._pin else None
        return pinned or asked or known_commit("models", backbone)

    def chosen(self, scopes: Sequence[str], selectors: Sequence[str]) -> dict[str, Any]:
        """What params.yaml sets."""
        top_level = {} if "analogy" in scopes else given(self.params, TopLevelSettings)
        # Only if it says something, so that 1 and null make the same tables.
        if (self.params.devices_per_run or 1) > 1:
            top_level["devices_per_run"] = self.params.devices_per_run
        return top_level | _merged(self.params.overrides, scopes, selectors)


def scopes_of(task: str, variant: str | None) -> tuple[str, ...]:
    """The keys under `overrides` that reach a task, from the widest to the narrowest."""
    if task not in PAPER_SCOPES:
        return "own", task
    narrowest = f"{task}_{variant}" if variant else task
    return *PAPER_SCOPES[narrowest], narrowest


def selectors_of(method: str, family: str) -> tuple[str, ...]:
    return "all", f"any_{family}", method


def _open_lengths(chosen: dict[str, Any]) -> tuple[str, ...] | None:
    lengths = ["max_source_length"]
    if "max_target_length" not in chosen:
        lengths += ["max_target_length", "max_new_tokens"]
    return tuple(key for key in lengths if key not in chosen) or None


def _own_defaults(family: str, chosen: dict[str, Any]) -> dict[str, Any]:
    """On a user's task, they follow the method and the architecture of the chosen backbone."""
    general = given(load_profile("own").runs["own"]["all"])
    backbone = chosen.get("backbone", general["backbone"])
    kind = model_type(backbone, chosen.get("backbone_revision"))
    architecture = get_architecture(kind, backbone)
    declared = methods.get_family(family).defaults
    keys = filter(None, ("all", architecture.defaults, kind))
    of_the_method = {k: v for key in keys for k, v in declared.get(key, {}).items()}
    return general | {"prompt_position": architecture.prompt_position} | of_the_method


def _merged(scoped: Scoped, scopes: Sequence[str], selectors: Sequence[str]) -> dict[str, Any]:
    layers = (scoped.get(scope, {}).get(selector) for scope in scopes for selector in selectors)
    return {key: value for layer in layers if layer for key, value in given(layer).items()}
