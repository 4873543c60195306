"""Saved views of the runs. They are tags of the experiment, so a team's server has them too."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from promptrig.tracking.experiment import Experiment, RunEntry, oldest_first
from promptrig.tracking.fields import CONFIG_TAGS, ROLE_TAG, SCORE, VALIDATION_SCORE

VIEW_TAG = "mlflow.sharedViewState."
MAIN_VIEW = "scores"
# Each has its name in MLflow's list of views, and its filter. MLflow loads 100 runs at a time,
# nested ones included, so a large study needs the second.
NAMED_VIEWS = {MAIN_VIEW: ("Scores", ""), "main": ("Main runs only", f"tags.{ROLE_TAG} = 'main'")}
MAX_SETTINGS = 4
# The name or another column says these already.
NOT_COLUMNS = {*CONFIG_TAGS, "family", "spc", "loss", "prompt_start", "backbone_revision", "cell"}
NOT_COLUMNS -= {"profile"}
FIRST_COLUMNS = ("profile", "learning_rate", "prompt_length", "backbone", "epochs")
# In pixels.
LETTER_WIDTH, MAX_NAME_WIDTH, MAX_SETTING_WIDTH = 7, 420, 200
# In two columns, a legend has room for whole names.
SECTION = {"uuid": "main", "name": "Scores and losses", "display": True, "columns": 2}
CHARTS = {SCORE: "BAR", "validation_cross_entropy": "LINE", "cross_entropy": "LINE"}


def view_address(experiment_id: str, view: str = MAIN_VIEW) -> str:
    """What follows the server's own address."""
    query = f"viewStateShareKey={view}&workflowType=machine_learning"
    return f"#/experiments/{experiment_id}/runs?{query}"


def has_main_view(experiment: Experiment) -> bool:
    return VIEW_TAG + MAIN_VIEW in experiment.tags


def main_state(experiment: Experiment) -> Any:
    return json.loads(json.loads(experiment.tags[VIEW_TAG + MAIN_VIEW])["state"])


def save_named_views(experiment: Experiment, runs: Sequence[RunEntry]) -> None:
    for view, (name, condition) in NAMED_VIEWS.items():
        _save_named(experiment, view, name, json.dumps(_state(runs, condition)), runs)


def save_tables_view(experiment: Experiment) -> None:
    """MLflow's own columns would be empty, and would cut a name before its suffix."""
    widths = {"tags.`profile`": 90, "attributes.`Version`": 90}
    state = json.dumps(_layout(MAX_NAME_WIDTH, widths, ""))
    _save_named(experiment, MAIN_VIEW, "Tables", state, oldest_first(experiment.entries()))


def _save_named(
    experiment: Experiment, view: str, name: str, state: str, runs: Sequence[RunEntry]
) -> None:
    created = runs[0].started_ms if runs else 0
    saved = {"name": name, "createdAt": created, "state": state}
    experiment.set_own_tag(VIEW_TAG + view, json.dumps(saved))


def save_linked_view(
    experiment: Experiment, view: str, runs: Sequence[RunEntry], condition: str
) -> None:
    """Only a link leads to it. In this order, no transfer is hidden under its source."""
    state = _state(runs, condition) | {"orderByKey": f"metrics.`{SCORE}`"}
    experiment.set_own_tag(VIEW_TAG + view, json.dumps(state))


def varying_settings(runs: Sequence[RunEntry]) -> list[str]:
    """Those that tell runs of one name apart come first."""
    values: dict[str, set[str]] = defaultdict(set)
    by_name: dict[tuple[str, ...], set[str]] = defaultdict(set)
    # A run that does not train has placeholders for the settings of training.
    for run in (run for run in runs if run.params.get("epochs") != "0"):
        for key in run.params.keys() - NOT_COLUMNS:
            values[key].add(run.params[key])
            by_name[key, run.plain_name, run.params.get("profile", "")].add(run.params[key])
    changed = {key for (key, *_), found in by_name.items() if len(found) > 1}
    usual = {key: place for place, key in enumerate(FIRST_COLUMNS)}
    varying = [key for key, found in values.items() if len(found) > 1]
    return sorted(varying, key=lambda key: (key not in changed, usual.get(key, len(usual)), key))


def _state(runs: Sequence[RunEntry], condition: str) -> dict[str, Any]:
    shown = [run for run in runs if run.tags.get(ROLE_TAG) in ("main", "sweep")] or runs
    settings = varying_settings(shown)[:MAX_SETTINGS]
    if any(run.tags.get(ROLE_TAG) == "trial" for run in runs):
        settings = list(dict.fromkeys([*settings, "learning_rate"]))
    widths = {f"metrics.`{SCORE}`": 90}
    if any(VALIDATION_SCORE in run.metrics for run in runs):
        widths[f"metrics.`{VALIDATION_SCORE}`"] = _width(VALIDATION_SCORE)
    for key in settings:
        longest = max(_width(text) for run in runs for text in (key, run.params.get(key, "")))
        widths[f"params.`{key}`"] = min(max(longest, 90), MAX_SETTING_WIDTH)
    widths["tags.`metric`"] = 90
    widths |= {"metrics.`warnings`": 95, "attributes.`Dataset`": 240, "attributes.`Version`": 90}
    name_width = max((_width(run.name) + 30 for run in runs), default=0)
    charts = {
        "compareRunSections": [SECTION],
        "compareRunCharts": [_chart(metric, kind) for metric, kind in CHARTS.items()],
        # Or else MLflow sorts its own sections before this one.
        "isAccordionReordered": True,
    }
    return _layout(name_width, widths, condition) | charts


def _layout(name_width: int, widths: dict[str, int], condition: str) -> dict[str, Any]:
    fixed = {"attributes.`Run Name`": min(max(name_width, 190), MAX_NAME_WIDTH)}
    fixed["runDateAndNestInfo"] = 150
    return {
        "searchFilter": condition,
        # MLflow nests runs under their parents in no other order.
        "orderByKey": "attributes.start_time",
        "orderByAsc": False,
        "selectedColumns": list(widths),
        "columnOrder": [*fixed, *widths, "duration"],
        "columnWidths": fixed | widths,
    }


def _chart(metric: str, kind: str) -> dict[str, Any]:
    chart = {"uuid": metric, "type": kind, "metricKey": metric, "metricSectionId": "main"}
    line = {"xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0}
    return chart | (line if kind == "LINE" else {})


def _width(text: str) -> int:
    return LETTER_WIDTH * len(text) + 35
