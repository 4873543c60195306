"""What follows from a user's task and its data: whether it has labels, and what to prepare."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePath

from promptrig.config.params import OwnTask, Params, given
from promptrig.console import say
from promptrig.data import user
from promptrig.data.datasets import get_dataset
from promptrig.data.label_sets import LabelSet
from promptrig.data.labels import label_count
from promptrig.errors import UserError
from promptrig.evaluation.metrics import get_metric, scores_labels
from promptrig.specs import DataSpec, OwnDataSpec


def with_label_defaults(task: OwnTask, answers: Sequence[Sequence[str]] = ()) -> OwnTask:
    """A task that names no metric, and whose targets are labels, is a classification task.

    `answers` are each row's, if they have been read already.
    """
    # A plug-in's metric may suit any task, and then says nothing of this one.
    if (named := "metric" in task.model_fields_set) and get_metric(task.metric).labels is not None:
        return task
    if task.dataset:
        count = get_dataset(task.dataset).labels
    else:
        answers = answers or user.read_answers(before_label_defaults(task))
        if isinstance(answers[0][0], LabelSet) and not named:
            say(f"`{task.target}` looks like lists of labels, so the task has `metric: f1`.")
            return task.model_copy(update={"metric": "f1"})
        count = label_count([texts[0] for texts in answers])
    if not count:
        return task
    chooses = task.score_labels is not False
    if named:
        return task.model_copy(update={"score_labels": chooses})
    keys = "`score_labels: true` and `metric: accuracy`" if chooses else "`metric: accuracy`"
    say(f"`{task.target}` looks like {count} labels, so the task has {keys}.")
    return task.model_copy(update={"metric": "accuracy", "score_labels": chooses})


def before_label_defaults(task: OwnTask) -> OwnDataSpec:
    """Its data, where any lists of labels are read as such unless its metric rules that out."""
    spec = own_data_spec(task, Params())
    return spec if "metric" in task.model_fields_set else spec.model_copy(update={"labels": True})


def own_data_spec(task: OwnTask, params: Params) -> OwnDataSpec:
    return OwnDataSpec(
        **task.model_dump(include=OwnDataSpec.model_fields.keys() - {"train_rows"}),
        train_rows=task.sizes[-1],
        data_seed=params.data_seed,
        template_fields=task.template_fields,
        labels=scores_labels(task.metric, task.score_labels),
        domain_train_rows=max(params.shots, 1) if task.domain else 1,
    )


def data_spec(task: OwnTask, params: Params) -> DataSpec | OwnDataSpec:
    """At its largest size."""
    if not task.dataset:
        return own_data_spec(task, params)
    sizes = given(task, ["validation_rows", "test_rows"])
    return DataSpec(name=task.dataset, train_rows=task.sizes[-1], **params.data_origin(), **sizes)


def more_test_specs(task: OwnTask, params: Params) -> dict[str, OwnDataSpec]:
    """Each is read as the task's own file is."""
    usual = own_data_spec(task, params)
    others = dict.fromkeys(("hub", "validation_file", "test_file", "domain", "train_rows"))
    return {
        name: usual.model_copy(update=others | {"file": file})
        for name, file in task.more_tests.items()
    }


def cell_names(task: OwnTask) -> tuple[dict[str | None, str], dict[int | None, str]]:
    """Of its backbones and its sizes, in rows and folders. An axis with one value has none."""
    names = {
        each: re.sub(r"[^\w.-]+", "_", PurePath(each or "default").name) for each in task.backbones
    }
    if len(set(names.values())) < len(names):
        names = {each: re.sub(r"[^\w.-]+", "_", each or "default").strip("_.") for each in names}
    sizes = {each: str(each or "all") for each in task.sizes}
    return names if len(names) > 1 else {}, sizes if len(sizes) > 1 else {}


def with_task_defaults(params: Params) -> Params:
    """Each task with the metric that `overrides` gives all its rows, or that suits its data."""
    tasks = dict(params.own_tasks)
    for name, task in tasks.items():
        scoped = [params.overrides.get(scope, {}) for scope in ("own", name)]
        if named := [each["all"]["metric"] for each in scoped if "metric" in each.get("all", {})]:
            tasks[name] = task.model_copy(update={"metric": named[-1]})
        elif not any("metric" in settings for each in scoped for settings in each.values()):
            with suppress(UserError):  # The stage that prepares the data says what is wrong.
                tasks[name] = with_label_defaults(task)
    return params.model_copy(update={"own_tasks": tasks})
