"""What leads from one MLflow run to another: a transfer's source, and a search's seeds."""

import re
from collections import defaultdict
from collections.abc import Sequence

from promptrig.tracking import views
from promptrig.tracking.experiment import (
    DESCRIPTION_TAG,
    MAX_TAG_LENGTH,
    PARENT_TAG,
    Entries,
    Experiment,
    RunEntry,
    oldest_first,
)

# On a search, and on the runs that have its settings: the search's run id.
SEARCH_TAG = "search"
LINK = re.compile(r"\A\[[^]]*\]\(#/experiments/[^)]*\)\s*")
SHARED_PARAMS, SHARED_TAGS = ("profile", "backbone", "learning_rate"), ("data_hash",)


def link_runs(experiment: Experiment, entries: Entries) -> None:
    for run in (runs := oldest_first(entries)):
        # A source may have come after its transfer, or have been trained again.
        sources = entries.get(run.tags["init_from"]) if "init_from" in run.tags else None
        if sources and run.tags["kind"] != "trial":
            _tag(experiment, run, {PARENT_TAG: sources[0].run_id})
    searches = {run.run_id: run for run in runs if run.tags.get("kind") == "search"}
    for run_id, seeds in _seeds(list(searches.values()), runs).items():
        search, view = searches[run_id], f"search-{run_id}"
        condition = f"tags.{SEARCH_TAG} = '{run_id}' and tags.kind != 'search'"
        views.save_linked_view(experiment, view, seeds, condition)
        forth = views.view_address(experiment.id, view)
        _link(experiment, search, run_id, f"[The runs with its settings ({len(seeds)})]({forth})")
        back = f"#/experiments/{experiment.id}/runs/{run_id}"
        for run in seeds:
            _link(experiment, run, run_id, f"[The search that chose its settings]({back})")


def _seeds(searches: Sequence[RunEntry], runs: Sequence[RunEntry]) -> dict[str, list[RunEntry]]:
    """By search. A run has the settings of the last one before it that chose its own."""
    named, found = defaultdict(list), defaultdict(list)
    for search in searches:
        named[search.plain_name.removesuffix("-search")].append(search)
    for run in (run for run in runs if run.tags.get("kind") not in ("search", "trial")):
        # Only a transfer's search has a seed in its name, and none has a swept length.
        name = run.plain_name
        stem = name if "source_task" in run.tags else re.sub(r"((?<=-length)_\d+)?-\d+$", "", name)
        earlier = [each for each in named[stem] if _chose_for(each, run)]
        if earlier:
            found[earlier[-1].run_id].append(run)
    return found


def _chose_for(search: RunEntry, run: RunEntry) -> bool:
    return (
        search.started_ms <= run.started_ms
        and all(search.params.get(key) == run.params.get(key) for key in SHARED_PARAMS)
        and all(search.tags.get(key) == run.tags.get(key) for key in SHARED_TAGS)
    )


def _link(experiment: Experiment, run: RunEntry, search: str, link: str) -> None:
    rest = LINK.sub("", run.tags.get(DESCRIPTION_TAG, ""))
    tags = {SEARCH_TAG: search}
    # A run of an earlier release, which has no `row`, keeps any description that it has.
    if "row" in run.tags or not rest:
        tags[DESCRIPTION_TAG] = f"{link}\n\n{rest}".strip()[:MAX_TAG_LENGTH]
    _tag(experiment, run, tags)


def _tag(experiment: Experiment, run: RunEntry, tags: dict[str, str]) -> None:
    if not tags.items() <= run.tags.items():
        experiment.tag(run.run_id, tags)
