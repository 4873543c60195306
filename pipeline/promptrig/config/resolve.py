"""From a profile and params.yaml to one frozen spec for each run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from promptrig.config.params import (
    SHARED,
    TOP_LEVEL,
    DataName,
    PaperDataSettings,
    Params,
    Scoped,
    given,
    run_settings,
)
from promptrig.environment import in_project
from promptrig.evaluation.metrics import scores_labels
from promptrig.extensions import WithoutBackbone
from promptrig.methods import Settings, known_methods, without_loss
from promptrig.models.architectures import get_architecture
from promptrig.models.model_folder import model_hash
from promptrig.models.refs import model_type
from promptrig.models.revisions import known_commit
from promptrig.registry import LOSSES, METHODS
from promptrig.settings import Spec, settings_of
from promptrig.specs import OF_SCORING, Protocol, RunSpec, Transfers

PROFILES = Path(__file__).parent / "profiles"
# What a transfer takes from its target task. `overrides` cannot set the first few.
OF_THE_TASK = {"metrics", "template", "score_labels", "labels", "open_lengths"} | {
    key for key, each in SHARED.items() if each.traits.of in ("task", "scoring")
}

# From a backbone and the revision that the user asked for, if any, to the commit to use.
PinRevision = Callable[[str, str | None], str | None]


class ProfileSearch(Spec):
    trials: int = 0
    share: float = 1.0
    # By study, in place of a range around each method's default.
    learning_rates: dict[str, list[float]] = {}


class Profile(Spec):
    runs: Scoped
    search: ProfileSearch = ProfileSearch()
    data: dict[DataName, PaperDataSettings] = {}
    # dvc.yaml reads the seeds from params.yaml, so `switch_profile` writes these there.
    seeds: list[int] = [0]
    # Figure 3's axis.
    prompt_lengths: list[int] = []


@cache
def load_profile(name: str) -> Profile:
    return Profile.model_validate(YAML(typ="safe").load(PROFILES / f"{name}.yaml"))


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How a study's runs get their settings. The defaults are those of a user's own tasks."""

    name: str = "own"
    task_type: str = "text"
    protocol: Protocol = field(default_factory=Protocol)
    # The tasks that the profile has settings for, each after the wider scopes that it inherits.
    scopes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # In place of the known ones.
    methods: Mapping[str, Settings] | None = None
    # The top-level keys of params.yaml that reach its runs, and the settings that no search may.
    top_level: tuple[str, ...] = tuple(TOP_LEVEL)
    not_searched: tuple[str, ...] = ()
    # The settings that mean nothing on its tasks.
    unused: tuple[str, ...] = ("all_positions",)


class Resolver:
    """The profile, then the top-level keys, then `overrides`; in each, the narrower scope wins."""

    def __init__(
        self, params: Params, setup: Setup | None = None, pin: PinRevision | None = None
    ) -> None:
        self.params, self.setup, self._pin = params, setup or Setup(), pin
        self.profile = load_profile(params.profile)
        self.methods = self.setup.methods or known_methods(params.variants)

    def run(
        self,
        task: str,
        method: str,
        seed: int,
        variant: str | None = None,
        on: str | None = None,
        **fixed: Any,
    ) -> RunSpec:
        setup, values = self.setup, self.settings(task, method, variant, on) | fixed
        values = {key: value for key, value in values.items() if key not in Transfers.model_fields}
        if setup.protocol.fits_data and values.get("backbone"):
            values["open_lengths"] = _open_lengths(self.chosen(task, method, variant) | fixed)
        values["labels"] = scores_labels(values.get("metric"), values.get("score_labels"))
        values |= {"paper": setup.name, "protocol": setup.protocol, "task_type": setup.task_type}
        identity = {"profile": self.params.profile, "task": task, "method": method, "seed": seed}
        return RunSpec.model_validate(values | identity | {"variant": variant})

    def transfer(self, source: RunSpec, task: str, shots: int) -> RunSpec:
        """The source's model and optimiser, on one batch of `task`, for a fixed number of steps."""
        target = self.run(task, source.method, source.seed, source.variant)
        values = self.settings(source.task, source.method, source.variant)
        changes = {
            **target.model_dump(include=OF_THE_TASK),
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
            "give_up_share": None,
        }
        return source.model_copy(update=changes)

    def data_sizes(self, name: DataName) -> dict[str, Any]:
        layers = (self.profile.data, self.params.data_overrides)
        return {k: v for layer in layers if name in layer for k, v in given(layer[name]).items()}

    def settings(
        self, task: str, method: str, variant: str | None, on: str | None = None
    ) -> Settings:
        """Every value that the run uses, and no other, so that an unused one cannot retrain it.

        `on` is one of the task's backbones.
        """
        fixed, chosen = self.methods[method], self.chosen(task, method, variant)
        tuning = METHODS[fixed["family"]]
        if task in self.setup.scopes:
            defaults = self.merged(self.profile.runs, task, method, variant)
        else:
            if own := self.params.own_tasks.get(task):
                on = on if on in own.backbones else own.backbones[0]
                chosen = given(own, OF_THE_TASK) | ({"backbone": on} if on else {}) | chosen
            if issubclass(tuning, WithoutBackbone):
                kept = {key: chosen[key] for key in chosen.keys() & {*OF_SCORING, "score_labels"}}
                return kept | {"epochs": 0} | fixed
            general = load_profile("own").runs["own"]["all"]
            backbone = (general | chosen)["backbone"]
            kind = model_type(backbone, chosen.get("backbone_revision"))
            defaults = general | method_defaults(tuning, kind, backbone)
        values = {key: each.default for key, each in own_settings(fixed).items()}
        values |= defaults | chosen
        values.setdefault("max_new_tokens", values["max_target_length"])
        values["backbone_revision"] = self._revision(values["backbone"], chosen)
        unused = {*unused_settings(fixed), *self.setup.unused}
        values = {key: value for key, value in values.items() if key not in unused}
        shots = {"shots": self.params.shots} if tuning.in_context else {}
        return values | ({} if tuning.trains else {"epochs": 0}) | shots | fixed

    def _revision(self, backbone: str, chosen: Settings) -> str | None:
        """A hub commit, or the hash of a folder's files."""
        asked = chosen.get("backbone_revision")
        if (folder := in_project(backbone)).is_dir():
            return asked or model_hash(folder)
        pinned = self._pin(backbone, asked) if self._pin else None
        return pinned or asked or known_commit("models", backbone)

    def chosen(self, task: str, method: str, variant: str | None) -> Settings:
        """What params.yaml sets."""
        top_level = given(self.params, self.setup.top_level)
        # 1 and null make the same tables.
        if top_level.get("devices_per_run") == 1:
            del top_level["devices_per_run"]
        overrides, own = self.params.overrides, self.variant_settings(method)
        # Only an override that names a variant beats the settings that define it.
        named = {
            scope: {method: each[method]}
            for scope, each in overrides.items()
            if own and method in each
        }
        return (
            top_level
            | self.merged(overrides, task, method, variant)
            | own
            | self.merged(named, task, method, variant)
        )

    def variant_settings(self, method: str) -> Settings:
        found = self.params.variants.get(without_loss(method), {})
        return {key: value for key, value in found.items() if key not in ("method", "predictions")}

    def merged(self, scoped: Scoped, task: str, method: str, variant: str | None) -> Settings:
        """What reaches a run, from the widest scope to the narrowest."""
        scopes: Sequence[str] = (self.setup.name, task)
        if task in self.setup.scopes:
            narrowest = f"{task}_{variant}" if variant else task
            scopes = (*self.setup.scopes[narrowest], narrowest)
        selectors = ("all", f"any_{self.methods[method]['family']}", method)
        layers = (scoped.get(scope, {}).get(each, {}) for scope in scopes for each in selectors)
        return {key: value for layer in layers for key, value in layer.items()}


def own_settings(fixed: Settings) -> dict[str, Any]:
    """Those that a method's family and its loss declare."""
    losses = [LOSSES[fixed["loss"]]] if fixed.get("loss") else []
    return settings_of(METHODS[fixed["family"]], *losses)


def unused_settings(fixed: Settings) -> set[str]:
    """Those of other methods and losses and, if this one trains nothing, those of training."""
    known = run_settings(())
    if METHODS[fixed["family"]].trains:
        return known.keys() - SHARED.keys() - own_settings(fixed).keys()
    return {k for k, each in known.items() if each.traits.of == "training"} - {*own_settings(fixed)}


def method_defaults(tuning: Any, kind: str, backbone: str = "This") -> Settings:
    """On a user's task, they follow the backbone's architecture."""
    keys = filter(None, ("all", get_architecture(kind, backbone).defaults, kind))
    return {k: v for key in keys for k, v in tuning.defaults.get(key, {}).items()}


def _open_lengths(chosen: Settings) -> tuple[str, ...] | None:
    lengths = ["max_source_length"]
    if "max_target_length" not in chosen:
        lengths += ["max_target_length", "max_new_tokens"]
    return tuple(key for key in lengths if key not in chosen) or None
