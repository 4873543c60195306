"""What `init`, `inspect` and `train` work out about a user's task before anything is trained."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from promptrig.config.own_tasks import before_label_defaults, with_label_defaults
from promptrig.config.params import OwnTask, Params
from promptrig.config.resolve import Resolver
from promptrig.config.validate import describe
from promptrig.console import say
from promptrig.data.prepared import SPLITS, Row, answers_of, read_split
from promptrig.data.template import Template
from promptrig.data.user import read_rows
from promptrig.errors import UserError
from promptrig.models.formatting import transcript
from promptrig.specs import RunSpec

if TYPE_CHECKING:
    from promptrig.models.base import Tokens


def task_of(file: Path, **keys: Any) -> OwnTask:
    """From a command's flags, which have the names of the task's keys."""
    if not keys.get("source") and keys.get("template") is None:
        raise UserError("Name the input with --source, or with a --template.")
    if keys.get("template") is not None:
        Template(keys["template"])
    given = {key: value for key, value in keys.items() if value not in (None, [])}
    try:
        return OwnTask(file=str(file.expanduser().absolute()), **given)
    except ValidationError as error:
        raise UserError(" ".join(f"--{describe(fault)}" for fault in error.errors())) from None


def as_the_model_sees(task: OwnTask, with_tokens: bool, settings: dict[str, Any]) -> Iterator[Row]:
    """Without a backbone, only the template is filled in."""
    rows = read_rows(before_label_defaults(task))
    task = with_label_defaults(task, list(map(answers_of, rows)))
    if task.backbone is None:
        return (_shown(row, source=_filled(task, row)) for row in rows)

    from promptrig.models.base import IGNORED_LABEL
    from promptrig.models.fitting import fit_to_data, tokenizer_for
    from promptrig.models.round_trip import MAX_ROWS_CHECKED, round_trip_warnings
    from promptrig.tasks.text import example_of

    pairs = list(map(example_of, rows))
    spec = fit_to_data(_any_run(task, **settings), pairs)
    tokenizer = tokenizer_for(spec)
    examples = tokenizer.examples(pairs)
    for warning in round_trip_warnings(tokenizer, spec, rows[:MAX_ROWS_CHECKED], len(rows)):
        say(warning)

    def shown(row: Row, source: "Tokens", target: "Tokens") -> Row:
        read, written = source.tolist(), target.tolist()
        texts = dict(zip(("source", "target"), tokenizer.exact_texts(read, written), strict=True))
        if tokenizer.decoder_only:
            read, written = read + written, [IGNORED_LABEL] * len(read) + written
        return _shown(row, **texts) | (
            {"input_ids": read, "labels": written} if with_tokens else {}
        )

    return map(shown, rows, *examples)


def _shown(row: Row, **texts: str) -> Row:
    return {key: row[key] for key in ("source", "target", "references") if key in row} | texts


def _filled(task: OwnTask, row: Row) -> str:
    if task.template is None:
        return str(row["source"])
    fields = {name: transcript(field) for name, field in row["fields"].items()}
    return Template(task.template).fill(fields)


def check_as_a_run(task: OwnTask, prepared: Path) -> None:
    """Refuse what a run on this data would, with its own checks. No weights are fetched."""
    from promptrig.models.fitting import tokenizer_for
    from promptrig.tasks.text import TextTask

    run = TextTask(prepared, _any_run(task)).fitted(weights=False)
    run.context()
    tokenizer = tokenizer_for(run.spec)
    for split in SPLITS:
        for side in ("source", "target"):
            tokenizer.check_tokens((row[side] for row in read_split(prepared, split)), side)
    for warning in run.check(tokenizer):
        say(warning)


def _any_run(task: OwnTask, **settings: Any) -> RunSpec:
    resolver = Resolver(Params(profile="own", own_tasks={"task": task}))
    if "max_target_length" in settings:
        settings["max_new_tokens"] = settings["max_target_length"]
    return resolver.run("task", "lora", 0, **settings)
