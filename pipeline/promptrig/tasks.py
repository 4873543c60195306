"""A task gives a run its examples, and scores its outputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from promptrig.analogy.definition import POSITIONS, Analogy
from promptrig.analogy.solver import solve_position
from promptrig.analogy.store import Analogies, load_set
from promptrig.analogy.templates import answered, draw_mask, mask_term, question
from promptrig.data.labels import known_labels
from promptrig.data.prepared import SPLITS, Row, answers_of, read_manifest, read_split
from promptrig.data.template import Input
from promptrig.errors import UserError
from promptrig.evaluation.analogy import score_answers, score_each_answer
from promptrig.evaluation.metrics import Score, get_metric, score_examples
from promptrig.models.formatting import Example
from promptrig.models.round_trip import MAX_ROWS_CHECKED, round_trip_warnings
from promptrig.models.tokenizer import TextTokenizer
from promptrig.specs import RunSpec
from promptrig.training.batches import Batch, Examples, TokenizedExamples


class Output(NamedTuple):
    text: str
    # Whether it reached max_new_tokens before its end token.
    cut_off: bool = False
    # Of each label, where the answer is the likeliest.
    probabilities: dict[str, float] | None = None


class Context(NamedTuple):
    """What a model needs of the training data in order to answer. Its run remembers it."""

    # They stand before every input.
    examples: Sequence[Example] = ()
    # The answers to choose from. Without any, the model writes freely.
    labels: Sequence[str] = ()


# Inputs, and the name of their set, to outputs.
Answer = Callable[[Sequence[Input], str], list[Output]]


def texts_of(outputs: Iterable[Output]) -> list[str]:
    return [output.text for output in outputs]


@dataclass(frozen=True)
class MainTest:
    """The test set behind a run's main score, on which the run is checked for failed training."""

    sources: Sequence[Input]
    outputs: list[Output]
    # The main score of outputs for the first so many sources.
    score: Callable[[Sequence[str]], Score]
    # The answers that a classification task allows.
    labels: Collection[str] | None = None
    # False where the baseline is an exact solver, which no model is expected to beat.
    should_beat_baseline: bool = True


@dataclass
class Evaluation:
    # None for a search's trial, which is not tested.
    main: MainTest | None
    metrics: dict[str, float] = field(default_factory=dict)
    # By test set. A task's only test set has the name "".
    predictions: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    # The examples in each test set, each of which may be asked in several ways.
    sizes: dict[str, int] = field(default_factory=dict)
    # What a method that learns nothing scores on the same examples.
    baseline: dict[str, float] = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    # What a reader of the scores should know.
    notes: list[str] = field(default_factory=list)


class Task(ABC):
    def __init__(self, folder: Path, spec: RunSpec) -> None:
        self.folder, self.spec = folder, spec

    def context(self) -> Context:
        return Context()

    def summary(self) -> dict[str, Any]:
        """What a run remembers of its data, in order to be scored on other data later."""
        return {}

    def check(self, tokenizer: TextTokenizer) -> list[str]:
        """Warnings about text that the model cannot read or write, before it is trained."""
        return []

    @abstractmethod
    def training_examples(self, tokenizer: TextTokenizer) -> Examples: ...

    @abstractmethod
    def validation_examples(self, tokenizer: TextTokenizer) -> Examples | None: ...

    @abstractmethod
    def validate(self, tokenizer: TextTokenizer, answer: Answer) -> dict[str, float]:
        """The scores on validation data. It reads no test data."""

    @abstractmethod
    def evaluate(self, tokenizer: TextTokenizer, answer: Answer) -> Evaluation: ...


# Exact match also scores free text. Its targets, unlike labels, seldom occur in training.
MIN_KNOWN_LABELS = 0.9
HELD_OUT_SHOTS = 0.25
# Each label costs a pass of the decoder for each input.
MAX_LABELS = 1000


class TextTask(Task):
    def context(self) -> Context:
        shots = self.shots() if self.spec.in_context else []
        labels = sorted(self._training_labels()) if self.spec.score_labels else []
        if len(labels) > MAX_LABELS:
            raise UserError(
                f"score_labels takes up to {MAX_LABELS:,} labels, and the training data has "
                f"{len(labels):,} different targets."
            )
        return Context([(input_of(row), row["target"]) for row in shots], labels)

    def summary(self) -> dict[str, Any]:
        if self.spec.trial is not None or not get_metric(self.spec.metric).labels:
            return {}
        labels = known_labels([row["target"] for row in read_split(self.folder, "train")], True)
        return {
            "labels": labels if len(labels) <= MAX_LABELS else [],
            "baseline_label": next(read_split(self.folder, "test"))["baseline"],
        }

    def check(self, tokenizer: TextTokenizer) -> list[str]:
        spec = self.spec
        if spec.trial is not None:
            return []
        # The test split is otherwise tokenised only after training.
        tokenizer.check_tokens((row["source"] for row in read_split(self.folder, "test")), "source")
        # A domain's or a transfer's rows were checked by the run on the whole task.
        if spec.paper != "own" or spec.kind != "main" or spec.variant:
            return []
        rows = [row for split in SPLITS for row in read_split(self.folder, split, MAX_ROWS_CHECKED)]
        return round_trip_warnings(tokenizer, spec, rows, sum(map(self._count, SPLITS)))

    def training_examples(self, tokenizer: TextTokenizer) -> TokenizedExamples:
        if self.spec.shots is None:
            return _examples(self._share_of("train", self.spec.train_share), tokenizer, "train")
        return _examples(self.shots()[self._held_out() :], tokenizer, "train")

    def validation_examples(self, tokenizer: TextTokenizer) -> TokenizedExamples | None:
        rows = self._validation_rows()
        return _examples(rows, tokenizer, "validation") if rows else None

    def shots(self) -> list[Row]:
        """They depend on the data and the seed, and never on the method."""
        wanted, available = self.spec.shots or 0, self._count("train")
        if wanted > available:
            raise UserError(f"shots is {wanted}, and {self.spec.task} has {available} to train on.")
        chosen = set(np.random.default_rng(self.spec.seed).permutation(available)[:wanted].tolist())
        return [row for i, row in enumerate(read_split(self.folder, "train")) if i in chosen]

    def evaluate(self, tokenizer: TextTokenizer, answer: Answer) -> Evaluation:
        rows = list(read_split(self.folder, "test"))
        metric = self.spec.metric
        sources, references = list(map(input_of, rows)), list(map(answers_of, rows))
        main = MainTest(
            sources,
            answer(sources, "test"),
            lambda texts: score_rows(self.spec, rows[: len(texts)], texts)[metric],
            self._labels([row["target"] for row in rows]),
        )
        outputs = texts_of(main.outputs)
        evaluation = Evaluation(
            main,
            metrics=self._score(rows, outputs),
            sizes={"test": len(rows)},
            predictions={"": list(map(prediction_row, rows, main.outputs))},
            baseline=self._score(rows, [row["baseline"] for row in rows]),
            notes=get_metric(metric).notes(references),
        )
        evaluation.validation = self.validate(tokenizer, answer)
        return evaluation

    def validate(self, tokenizer: TextTokenizer, answer: Answer) -> dict[str, float]:
        if not (rows := self._validation_rows()):
            return {}
        return self._score(rows, texts_of(answer(list(map(input_of, rows)), "")))

    def _labels(self, references: list[str]) -> set[str] | None:
        if not get_metric(self.spec.metric).labels:
            return None
        known = self._training_labels()
        tested = [reference.strip() for reference in references]
        if sum(label in known for label in tested) < MIN_KNOWN_LABELS * len(tested):
            return None
        return known.union(tested)

    def _training_labels(self) -> set[str]:
        return {row["target"].strip() for row in read_split(self.folder, "train")}

    def _validation_rows(self) -> list[Row]:
        if self.spec.shots is not None and not self.spec.in_context:
            return self.shots()[:count] if (count := self._held_out()) else []
        return list(self._share_of("validation", self.spec.validation_share))

    def _held_out(self) -> int:
        """A transfer may see only its shots, so its trials validate on some of them."""
        return 0 if self.spec.trial is None else math.ceil(HELD_OUT_SHOTS * (self.spec.shots or 0))

    def _share_of(self, split: str, share: float) -> Iterable[Row]:
        return read_split(self.folder, split, math.ceil(round(share * self._count(split), 6)))

    def _count(self, split: str) -> int:
        return int(read_manifest(self.folder)["splits"][split]["rows"])

    def _score(self, rows: list[Row], outputs: list[str]) -> dict[str, float]:
        return {name: each.value for name, each in score_rows(self.spec, rows, outputs).items()}


def score_rows(spec: RunSpec, rows: Sequence[Row], outputs: Sequence[str]) -> dict[str, Score]:
    """The papers' tasks keep rouge-score's own words, so that they compare with published ones."""
    return score_examples(spec.metric, list(map(answers_of, rows)), outputs, spec.paper == "own")


def input_of(row: Row) -> Input:
    return cast(Input, row.get("fields") or row["source"])


def _examples(rows: Iterable[Row], tokenizer: TextTokenizer, label: str) -> TokenizedExamples:
    return TokenizedExamples(((input_of(row), row["target"]) for row in rows), tokenizer, label)


def prediction_row(row: Row, output: Output) -> Row:
    """Of several references, `reference` is the one that the output equals, or else the first."""
    matching = (text for text in answers_of(row) if text.strip() == output.text.strip())
    texts = {"source": row["source"], "reference": next(matching, row["target"])}
    optional = {
        "references": row.get("references"),
        "group": row.get("group"),
        "probabilities": output.probabilities,
        # A user's ids may repeat, and do not show whether two runs had the same test set.
        "content_id": row["id"] if "user_id" in row else None,
    }
    named = {"id": row.get("user_id", row["id"]), **texts, "prediction": output.text}
    return named | {key: value for key, value in optional.items() if value}


TEST_SETS = ("pa", "unseen", "sa")
# Every run validates on the same masks, whatever its seed.
VALIDATION_SEED = 0


def prompt(
    spec: RunSpec, tokenizer: TextTokenizer, terms: Sequence[str], position: str = "D"
) -> str:
    """What a model is asked for the term at `position`. A causal model can only be asked for D."""
    assert spec.template is not None
    if tokenizer.decoder_only:
        return question(spec.template, terms)
    return mask_term(spec.template, terms, position, tokenizer.mask).source


def spaced(texts: Iterable[str]) -> list[str]:
    """As a model reads them. After a space, a first word has the tokens that it has elsewhere."""
    return [f" {text}" if text else "" for text in texts]


class StreamedExamples:
    """Prompts that are written, masked and tokenised a batch at a time."""

    def __init__(
        self, analogies: Analogies, spec: RunSpec, tokenizer: TextTokenizer, share: float = 1.0
    ) -> None:
        self._analogies, self._spec, self._tokenizer = analogies, spec, tokenizer
        self._count = math.ceil(round(share * len(analogies), 6))

    def __len__(self) -> int:
        return self._count

    def batch(self, indices: Sequence[int], epoch: int) -> Batch:
        pairs = [self.pair(index, self._spec.seed, epoch) for index in indices]
        sources, targets = zip(*pairs, strict=True)
        # Under a label, truncated texts are counted, which one epoch should do.
        label = "" if epoch else "train"
        return self._tokenizer.sources(sources, label), self._tokenizer.targets(targets, label)

    def pair(self, index: int, seed: int, epoch: int) -> tuple[str, str]:
        template, masking, analogy = self._spec.template, self._spec.masking, self._analogies[index]
        assert template is not None
        if masking is None:
            source, target = spaced(("", answered(template, analogy)))
        else:
            # [seed, epoch, 0] would repeat the stream that orders the epoch.
            rng = np.random.default_rng([seed, epoch, index + 1])
            source, target = spaced(
                draw_mask(template, analogy, masking, rng, self._tokenizer.mask)
            )
        return source, target


class AnalogyTask(Task):
    def training_examples(self, tokenizer: TextTokenizer) -> StreamedExamples:
        analogies = load_set(self.folder, "train")
        return StreamedExamples(analogies, self.spec, tokenizer, self.spec.train_share)

    def validation_examples(self, tokenizer: TextTokenizer) -> TokenizedExamples:
        examples = StreamedExamples(load_set(self.folder, "validation"), self.spec, tokenizer)
        pairs = (examples.pair(index, VALIDATION_SEED, 0) for index in range(len(examples)))
        return TokenizedExamples(pairs, tokenizer, "validation")

    def evaluate(self, tokenizer: TextTokenizer, answer: Answer) -> Evaluation:
        positions = POSITIONS if self.spec.tests_all_positions else ("D",)
        asked = {name: self._ask(name, positions, tokenizer, answer) for name in TEST_SETS}
        evaluation = Evaluation(self._main_test(*asked["pa"]))
        for name, (rows, _) in asked.items():
            analogies = load_set(self.folder, name)
            solved = {
                position: [solve_position(analogy, position) or "" for analogy in analogies]
                for position in positions
            }
            evaluation.predictions[name], evaluation.sizes[name] = rows, len(analogies)
            evaluation.metrics |= _named(name, score_answers(analogies, _by_position(rows)))
            evaluation.baseline |= _named(name, score_answers(analogies, solved))
        for scores in (evaluation.metrics, evaluation.baseline):
            scores |= {metric: scores[f"pa/{metric}"] for metric in ("accuracy", "distance")}
        shown = ("D",) if tokenizer.decoder_only else ("D", "A")
        evaluation.predictions["examples"] = self._ask("examples", shown, tokenizer, answer)[0]
        evaluation.validation = self.validate(tokenizer, answer)
        return evaluation

    def validate(self, tokenizer: TextTokenizer, answer: Answer) -> dict[str, float]:
        answers = _by_position(self._ask("validation", ("D",), tokenizer, answer)[0])
        return {"accuracy": score_answers(load_set(self.folder, "validation"), answers)["accuracy"]}

    def _main_test(self, rows: list[dict[str, Any]], outputs: list[Output]) -> MainTest:
        """Term D of the phrase analogies, which is asked last."""
        analogies = list(load_set(self.folder, "pa"))
        last = slice(-len(analogies), None)
        return MainTest(
            spaced(row["source"] for row in rows[last]),
            outputs[last],
            lambda texts: score_each_answer(analogies[: len(texts)], {"D": texts})["accuracy"],
            should_beat_baseline=False,
        )

    def _ask(
        self, name: str, positions: Sequence[str], tokenizer: TextTokenizer, answer: Answer
    ) -> tuple[list[dict[str, Any]], list[Output]]:
        analogies: list[Analogy] = list(load_set(self.folder, name))
        rows: list[dict[str, Any]] = [
            {
                "id": f"{name}-{number}-{position}",
                "source": prompt(self.spec, tokenizer, analogy, position),
                "reference": analogy[POSITIONS.index(position)],
                "prediction": None,
                "position": position,
                "terms": list(analogy),
            }
            for position in positions
            for number, analogy in enumerate(analogies)
        ]
        label = "" if name == "validation" else name
        outputs = answer(spaced(row["source"] for row in rows), label)
        for row, text in zip(rows, texts_of(outputs), strict=True):
            row["prediction"] = text
        return rows, outputs


def _by_position(rows: list[dict[str, Any]]) -> dict[str, list[str]]:
    answers: dict[str, list[str]] = {}
    for row in rows:
        answers.setdefault(row["position"], []).append(row["prediction"])
    return answers


def _named(test_set: str, scores: dict[str, float]) -> dict[str, float]:
    return {f"{test_set}/{metric}": value for metric, value in scores.items()}


TASKS: dict[str, type[Task]] = {"text": TextTask, "analogy": AnalogyTask}
