"""What `init`, `inspect` and `train` work out about a user's task before anything is trained."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from promptrig.config.params import OwnTask, Params
from promptrig.config.resolve import Resolver
from promptrig.config.validate import describe
from promptrig.console import say
from promptrig.data.labels import label_count
from promptrig.data.prepared import Row
from promptrig.data.template import Input, Template, join_source
from promptrig.data.user import read_pairs
from promptrig.errors import UserError
from promptrig.evaluation.metrics import get_metric
from promptrig.models.refs import find_model

if TYPE_CHECKING:
    from promptrig.models.tokenizer import TextTokenizer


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


def pairs_of(task: OwnTask) -> Iterator[Row]:
    columns = (task.source, task.target, task.encoding, task.template_fields)
    return read_pairs(Path(str(task.file)), *columns, task.several_references)


def as_the_model_sees(task: OwnTask, **settings: Any) -> Iterable[Row]:
    """Without a backbone, only the template is filled in."""
    if task.backbone is None:
        if task.template is None:
            return pairs_of(task)
        template = Template(task.template)
        return (pair | {"source": template.fill(pair["source"])} for pair in pairs_of(task))
    pairs = list(pairs_of(task))
    tokenizer = check_model(task, pairs, **settings)

    def shown(pair: Row) -> Row:
        tokens = (*tokenizer.sources([pair["source"]]), *tokenizer.targets([pair["target"]]))
        source, target = tokenizer.decode([each.tolist() for each in tokens], special=True)
        return pair | {"source": source, "target": target}

    return map(shown, pairs)


def check_model(task: OwnTask, pairs: Sequence[Row], **settings: Any) -> "TextTokenizer":
    """Say what a run would say of the task's backbone and its data. No weights are fetched."""
    from promptrig.models.base import max_positions
    from promptrig.models.loading import load_config, load_tokenizer
    from promptrig.models.round_trip import MAX_ROWS_CHECKED, round_trip_warnings
    from promptrig.models.tokenizer import TextTokenizer

    resolver = Resolver(Params(profile="own", own_tasks={"task": task}))
    spec = resolver.run("task", "lora", 0, **settings)
    ref = find_model(spec.backbone)
    config = load_config(ref)
    longest = spec.max_source_length
    if limit := max_positions(config):
        longest = min(longest, limit - spec.max_target_length * ref.architecture.decoder_only)
    tokenizer = TextTokenizer(load_tokenizer(ref), config, spec, longest)
    rows = [pair | {"source": _joined(pair["source"])} for pair in pairs[:MAX_ROWS_CHECKED]]
    tokenizer.check_tokens((row["source"] for row in rows), "source")
    tokenizer.check_tokens((row["target"] for row in rows), "target")
    for warning in round_trip_warnings(tokenizer, spec, rows, len(pairs)):
        say(warning)
    return tokenizer


def _joined(source: Input) -> str:
    return source if isinstance(source, str) else join_source(list(source.values()))


def proposed_for_labels(task: OwnTask, pairs: Sequence[Row], metric: str | None) -> dict[str, Any]:
    """The keys that make it a classification task, if it looks like one and has no `metric`."""
    if task.score_labels or not (count := label_count([pair["target"] for pair in pairs])):
        return {}
    found = f"`{task.target}` looks like {count} labels"
    if metric is None:
        say(f"{found}, so the task has `score_labels: true` and `metric: accuracy` in params.yaml.")
        return {"metric": "accuracy", "score_labels": True}
    advice = "" if get_metric(metric).labels else "the metric accuracy or f1, and "
    say(f"{found}. Consider {advice}`score_labels: true`, with which every answer is a label.")
    return {}
