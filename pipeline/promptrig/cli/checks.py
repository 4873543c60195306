"""What `init`, `inspect` and `train` work out about a user's task before anything is trained."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from promptrig.config.params import OwnTask, Params
from promptrig.config.resolve import Resolver
from promptrig.config.validate import describe
from promptrig.console import say
from promptrig.data.template import Template
from promptrig.data.user import read_pairs
from promptrig.errors import UserError
from promptrig.evaluation.metrics import get_metric
from promptrig.models.refs import find_model

MAX_LABELS, MAX_WORDS_IN_A_LABEL, MIN_ROWS_PER_LABEL = 100, 6, 4


def task_of(file: Path, **keys: Any) -> OwnTask:
    """From a command's flags, which have the names of the task's keys."""
    if not keys.get("source") and keys.get("template") is None:
        raise UserError("Name the input with --source, or with a --template.")
    if keys.get("template") is not None:
        Template(keys["template"])
    given = {key: value for key, value in keys.items() if value not in (None, [], False)}
    try:
        return OwnTask(file=str(file.expanduser().absolute()), **given)
    except ValidationError as error:
        raise UserError(" ".join(f"--{describe(fault)}" for fault in error.errors())) from None


def pairs_of(task: OwnTask) -> Iterator[dict[str, Any]]:
    columns = (task.source, task.target, task.encoding, task.template_fields)
    return read_pairs(Path(str(task.file)), *columns)


def as_the_model_sees(task: OwnTask, **settings: Any) -> Iterable[dict[str, str]]:
    """Without a backbone, only the template is filled in."""
    pairs = pairs_of(task)
    if task.backbone is None:
        if task.template is None:
            return pairs
        template = Template(task.template)
        return (pair | {"source": template.fill(pair["source"])} for pair in pairs)
    from promptrig.models.base import max_positions
    from promptrig.models.loading import load_config, load_tokenizer
    from promptrig.models.tokenizer import TextTokenizer

    resolver = Resolver(Params(profile="own", own_tasks={"task": task}))
    spec, ref = resolver.run("task", "lora", 0, **settings), find_model(task.backbone)
    config = load_config(ref)
    longest = spec.max_source_length
    if limit := max_positions(config):
        longest = min(longest, limit - spec.max_target_length * ref.architecture.decoder_only)
    tokenizer = TextTokenizer(load_tokenizer(ref), config, spec, longest)

    def shown(pair: dict[str, Any]) -> dict[str, str]:
        tokens = (*tokenizer.sources([pair["source"]]), *tokenizer.targets([pair["target"]]))
        texts = tokenizer.decode([each.tolist() for each in tokens], special=True)
        return dict(zip(pair, texts, strict=True))

    return map(shown, pairs)


def proposed_for_labels(task: OwnTask, metric: str | None) -> dict[str, Any]:
    """The keys that make it a classification task, if it looks like one and has no `metric`."""
    if task.score_labels or not (count := label_count([p["target"] for p in pairs_of(task)])):
        return {}
    found = f"`{task.target}` looks like {count} labels"
    if metric is None:
        say(f"{found}, so the task has `score_labels: true` and `metric: accuracy` in params.yaml.")
        return {"metric": "accuracy", "score_labels": True}
    advice = "" if get_metric(metric).labels else "the metric accuracy or f1, and "
    say(f"{found}. Consider {advice}`score_labels: true`, with which every answer is a label.")
    return {}


def label_count(targets: Sequence[str]) -> int:
    """0 unless the targets are a few short texts that repeat."""
    counts = Counter(target.strip() for target in targets)
    few = 2 <= len(counts) <= min(MAX_LABELS, len(targets) / MIN_ROWS_PER_LABEL)
    short = all(len(label.split()) <= MAX_WORDS_IN_A_LABEL for label in counts)
    return len(counts) if few and short else 0
