"""From the `search` section of params.yaml to each run's search space."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import ValidationError

from promptrig.config.params import Params, RunSettings
from promptrig.config.resolve import (
    OF_THE_BACKBONE,
    OF_THE_TASK,
    PAPER_SCOPES,
    SPC_DEFAULTS,
    Resolver,
    load_profile,
    scopes_of,
    selectors_of,
)
from promptrig.config.validate import describe
from promptrig.errors import UserError, suggestion
from promptrig.methods import SPC, all_own_settings, known_methods, own_settings, without_spc
from promptrig.specs import Range, RunSpec, SearchSpec, Space

# A search trains with this seed and the next. `seeds` holds only numbers below them.
SEARCH_SEED = 2**32
# The default range reaches from a tenth of the method's learning rate to ten times it.
REACH = 10
# A trial could not tell the effect of these, or they decide how it is scored.
NOT_SEARCHED = {
    *OF_THE_TASK,
    *OF_THE_BACKBONE,
    *("micro_batch_size", "devices_per_run", "gradient_checkpointing", "compile", "patience"),
    *("train_share", "validation_share", "validations_per_epoch", "transfer_steps"),
    *("joint_clipping", "spc_shuffled", "all_positions"),
}
TRANSFER_RATE = "transfer_learning_rate"
# A transfer's trials need a shot to train on, and one to validate on.
MIN_SHOTS = 2


def trial_count(params: Params) -> int:
    asked = params.search.trials
    return load_profile(params.profile).search.trials if asked is None else asked


def search_for(resolver: Resolver, spec: RunSpec, fixed: Collection[str] = ()) -> SearchSpec | None:
    """None if the run's settings are not searched. `fixed` are those that a sweep varies."""
    params, profile = resolver.params, resolver.profile.search
    trials = trial_count(params)
    if not trials or not spec.epochs or (spec.shots is not None and spec.shots < MIN_SHOTS):
        return None
    # All comes from the method without SPC, so that both get the same candidates.
    method, task = without_spc(spec.method), spec.source_task or spec.task
    scopes, selectors = scopes_of(task, spec.variant), selectors_of(method, spec.family)
    asked = params.search.space.copy()
    for scope in scopes:
        for selector in selectors:
            asked |= params.search.overrides.get(scope, {}).get(selector, {})
    space: Space = {key: _values(key, values) for key, values in asked.items()}
    usual = resolver.settings(task, method, spec.variant)
    rate_key = TRANSFER_RATE if spec.kind == "transfer" else "learning_rate"
    centre = usual.get(rate_key, usual["learning_rate"])
    is_set = resolver.chosen(scopes, selectors).keys() & {rate_key, "learning_rate"}
    stated = space.pop(rate_key, None)
    if not stated and (listed := profile.learning_rates) and spec.paper == "spc" and not is_set:
        stated = listed if trials == len(listed) else Range(low=min(listed), high=max(listed))
    rates = stated or Range(low=_typed(centre / REACH), high=_typed(centre * REACH))
    if spec.kind == "transfer":
        return SearchSpec(trials=trials, space={"learning_rate": rates})
    left_out = {TRANSFER_RATE, *fixed, *_not_free(spec)}
    space = {"learning_rate": rates} | {k: v for k, v in space.items() if k not in left_out}
    share = params.search.share or profile.share
    return SearchSpec(trials=trials, space=space, share=share, widens=not stated)


def search_mistakes(params: Params) -> Iterator[str]:
    spaces = {"search.space": params.search.space}
    for scope, by_method in params.search.overrides.items():
        for selector, space in by_method.items():
            spaces[place := f"search.overrides.{scope}.{selector}"] = space
            if selector.startswith(SPC):
                yield (
                    f"{place}: a method has the same candidates with and without SPC. Name "
                    f"{without_spc(selector)} here."
                )
    searchable = RunSettings.model_fields.keys() - NOT_SEARCHED
    for place, space in spaces.items():
        scope = place.removeprefix("search.overrides.").partition(".")[0]
        for key, values in space.items():
            if key in NOT_SEARCHED:
                yield f"{place}.{key}: this setting cannot be searched."
            elif key not in searchable:
                yield f"{place}.{key}: no such setting. {suggestion(key, searchable)}"
            elif key == "spc_weight" and (scope in PAPER_SCOPES or not params.own_tasks):
                yield (
                    f"{place}.{key}: only your own tasks may search this. On the papers' tasks, a "
                    "search could shrink SPC to nothing and call that no effect."
                )
            else:
                try:
                    _values(key, values)
                except UserError as error:
                    yield f"{place}.{error}"


def _not_free(spec: RunSpec) -> set[str]:
    """The settings that this run does not use, or that its name or its paper fixes."""
    unused = all_own_settings().keys() - own_settings(spec.family).keys()
    of_spc = SPC_DEFAULTS if not spec.spc else () if spec.paper == "own" else ("spc_weight",)
    return {*unused, *of_spc, *known_methods().get(spec.method, ())}


def _values(key: str, written: Any) -> Range | list[Any]:
    """Each value as the setting's own type."""
    is_range = isinstance(written, dict) and written.keys() == {"low", "high"}
    listed = [written["low"], written["high"]] if is_range else written
    if not isinstance(listed, list) or not listed or None in listed:
        raise UserError(f"{key}: should be a list of values, or {{low: ..., high: ...}}.")
    try:
        values = [getattr(RunSettings.model_validate({key: each}), key) for each in listed]
    except ValidationError as error:
        raise UserError(describe(error.errors()[0])) from None
    if not is_range:
        return list(dict.fromkeys(values))
    if type(values[0]) not in (int, float) or values[0] >= values[1]:
        raise UserError(f"{key}: a range takes two numbers, with low below high.")
    return Range(low=values[0], high=values[1])


def _typed(value: float) -> float:
    """Without the rounding error of a division."""
    return float(f"{value:.6g}")
