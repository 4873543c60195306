"""What follows from a user's task and its data: whether it has labels, and what to prepare."""

from collections.abc import Sequence

from promptrig.config.params import OwnTask, Params
from promptrig.console import say
from promptrig.data import user
from promptrig.data.datasets import get_dataset
from promptrig.data.label_sets import LabelSet
from promptrig.data.labels import label_count
from promptrig.evaluation.metrics import get_metric, scores_labels
from promptrig.specs import OwnDataSpec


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
        **task.model_dump(include=set(OwnDataSpec.model_fields)),
        data_seed=params.data_seed,
        template_fields=task.template_fields,
        labels=scores_labels(task.metric, task.score_labels),
        domain_train_rows=max(params.shots, 1) if task.domain else 1,
    )
