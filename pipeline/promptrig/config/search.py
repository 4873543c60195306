"""From the `search` section of params.yaml to each run's search space."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, get_origin

from promptrig.config.params import Params, run_settings
from promptrig.config.resolve import Resolver, Setup, load_profile, unused_settings
from promptrig.config.validate import checked
from promptrig.errors import UserError, suggestion
from promptrig.methods import loss_name, loss_of, without_loss
from promptrig.specs import Range, RunSpec, SearchSpec, Space

# A search trains with this seed and the next. `seeds` holds only numbers below them.
SEARCH_SEED = 2**32
# The default range reaches from a tenth of the method's learning rate to ten times it.
REACH = 10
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
    # All comes from the method without its loss, so that both get the same candidates.
    plain = (spec.source_task or spec.task, without_loss(spec.method), spec.variant)
    asked = _flat(params.search.space) | _flat(resolver.merged(params.search.overrides, *plain))
    # A variant's own settings define it, so only an override that names it searches them.
    of_it = {key for each in params.search.overrides.values() for key in each.get(plain[1], ())}
    defined = resolver.variant_settings(spec.method).keys() - of_it
    parts = (key.partition(".") for key in asked)
    defined |= {
        f"{name}.{key}" for name, _, key in parts if key and not spec.tuning.has_key(name, key)
    }
    space: Space = {key: _values(key, values) for key, values in asked.items()}
    usual = resolver.settings(*plain, spec.backbone)
    rate_key = TRANSFER_RATE if spec.kind == "transfer" else "learning_rate"
    centre = usual.get(rate_key) or usual["learning_rate"]
    is_set = resolver.chosen(*plain).keys() & {rate_key, "learning_rate"}
    stated = space.pop(rate_key, None)
    if not stated and not is_set and (listed := profile.learning_rates.get(resolver.setup.name)):
        stated = listed if trials == len(listed) else Range(low=min(listed), high=max(listed))
    rates = stated or Range(low=_typed(centre / REACH), high=_typed(centre * REACH))
    if spec.kind == "transfer":
        return SearchSpec(trials=trials, space={"learning_rate": rates})
    named = resolver.methods[spec.method]
    left_out = {
        TRANSFER_RATE,
        *fixed,
        *defined,
        *named,
        *unused_settings(named),
        *resolver.setup.not_searched,
    }
    space = {"learning_rate": rates} | {k: v for k, v in space.items() if k not in left_out}
    share = params.search.share or profile.share
    return SearchSpec(trials=trials, space=space, share=share, widens=not stated)


def search_mistakes(params: Params, setups: Sequence[Setup]) -> Iterator[str]:
    spaces = {"search.space": params.search.space}
    for scope, by_method in params.search.overrides.items():
        for selector, space in by_method.items():
            spaces[place := f"search.overrides.{scope}.{selector}"] = space
            if loss := loss_of(selector):
                yield (
                    f"{place}: a method has the same candidates with and without "
                    f"{loss_name(loss)}. Name {without_loss(selector)} here."
                )
    known = run_settings()
    searchable = [key for key, each in known.items() if each.is_searchable]
    for place, space in spaces.items():
        scope = place.removeprefix("search.overrides.").partition(".")[0]
        reached = [each for each in setups if scope in each.scopes or not params.own_tasks]
        for key, values in _flat(space).items():
            name = key.partition(".")[0] if _is_dictionary(key.partition(".")[0]) else key
            if name not in known:
                yield f"{place}.{key}: no such setting. {suggestion(key, searchable)}"
            elif name not in searchable:
                yield f"{place}.{key}: this setting cannot be searched."
            elif any(key in each.not_searched for each in reached):
                yield (
                    f"{place}.{key}: only your own tasks may search this. On the papers' tasks, a "
                    "search could shrink SPC to nothing and call that no effect."
                )
            else:
                try:
                    _values(key, values)
                except UserError as error:
                    yield f"{place}.{error}"


def _flat(space: dict[str, Any]) -> dict[str, Any]:
    """The keys of a dictionary, such as `peft`, are searched one by one: `peft.r`."""
    flat: dict[str, Any] = {}
    for key, values in space.items():
        is_nested = isinstance(values, dict) and _is_dictionary(key)
        flat |= (
            {f"{key}.{name}": each for name, each in values.items()} if is_nested else {key: values}
        )
    return flat


def _is_dictionary(key: str) -> bool:
    return key in (known := run_settings([key])) and get_origin(known[key].type) is dict


def _values(key: str, written: Any) -> Range | list[Any]:
    """Each value as the setting's own type."""
    is_range = isinstance(written, dict) and written.keys() == {"low", "high"}
    listed = [written["low"], written["high"]] if is_range else written
    if not isinstance(listed, list) or not listed or None in listed:
        raise UserError(f"{key}: should be a list of values, or {{low: ..., high: ...}}.")
    # Only the method knows the types within its dictionary.
    values = listed if "." in key else [checked({key: each})[key] for each in listed]
    if not is_range:
        return [each for at, each in enumerate(values) if each not in values[:at]]
    if {*map(type, values)} - {int, float} or values[0] >= values[1]:
        raise UserError(f"{key}: a range takes two numbers, with low below high.")
    return Range(low=values[0], high=values[1])


def _typed(value: float) -> float:
    """Without the rounding error of a division."""
    return float(f"{value:.6g}")
