"""`promptrig rows`: a task's split with its ids, for another system to predict."""

import json
from pathlib import Path

from promptrig.config.own_tasks import data_spec, more_test_specs, with_task_defaults
from promptrig.config.params import Params
from promptrig.config.validate import read_params
from promptrig.data import datasets, user
from promptrig.data.prepared import Row, name_rows
from promptrig.data.subsets import every_split
from promptrig.data.tables import Table, fold_name
from promptrig.errors import UserError, suggestion
from promptrig.files import scratch_folder
from promptrig.plan.pinning import Pinner
from promptrig.specs import DataSpec


def splits_of(params: Params, task: str) -> dict[str, list[Row]]:
    """As `dvc repro` would prepare them, whether or not it has."""
    own = params.own_tasks[task]
    with scratch_folder() as scratch:
        if isinstance(spec := data_spec(own, params), DataSpec):
            datasets.get_dataset(spec.name).prepare(spec, scratch / "data")
        else:
            user.prepare(spec, scratch / "data")
        return every_split(scratch / "data", more_test_specs(own, params))


def handed_out(params_file: Path, task: str, split: str) -> Table:
    """With `id`, and the columns that the task names."""
    params, mistakes = read_params(params_file)
    if mistakes:
        raise UserError(f"{params_file} has a mistake. {mistakes[0]}")
    if task not in params.own_tasks:
        raise UserError(f"own_tasks has no task {task}. {suggestion(task, params.own_tasks)}")
    own = params.own_tasks[task]
    if split not in (names := ("test", "validation", "train", *own.more_tests)):
        raise UserError(f"{task} has no split {split}. {suggestion(split, names)}")
    params = params.model_copy(update={"own_tasks": {task: own}})
    params = with_task_defaults(Pinner(add=True).with_pinned_data(params))
    splits, own = splits_of(params, task), params.own_tasks[task]
    if isinstance(
        spec := more_test_specs(own, params).get(split) or data_spec(own, params), DataSpec
    ):
        cells = [{key: row[key] for key in ("source", "target")} for row in splits[split]]
    else:
        by_id = user.cells_by_id(spec)
        cells = [by_id[row["id"]] for row in splits[split]]
    ids = name_rows(splits)[split]
    columns = list(dict.fromkeys(key for row in cells for key in row))
    # The task's own `id` column is the first, unless its values do not tell the rows apart.
    for column in [each for each in columns if fold_name(each) == "id"]:
        columns.remove(column)
        if [row.get(column, "").strip() for row in cells] != ids:
            columns.append("own_id")
            cells = [row | {"own_id": row.get(column, "")} for row in cells]
    rows = [
        [each, *(_text(row.get(key, "")) for key in columns)]
        for each, row in zip(ids, cells, strict=True)
    ]
    return Table([], ["id", *columns], rows)


def _text(cell: str) -> str:
    """A conversation keeps its roles."""
    messages = getattr(cell, "messages", [])
    return json.dumps(messages, ensure_ascii=False) if len(messages) > 1 else str(cell)
