"""A task from a text to a text or a label, on prepared data."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any, Self

import numpy as np

from promptrig.data.labels import MAX_LABELS, known_labels, labels_in
from promptrig.data.prepared import (
    SPLITS,
    Row,
    input_of,
    prediction_row,
    read_manifest,
    read_split,
    target_of,
)
from promptrig.errors import UserError
from promptrig.models.fitting import fit_to_data
from promptrig.models.refs import find_model
from promptrig.models.round_trip import MAX_ROWS_CHECKED, check_writable, round_trip_warnings
from promptrig.models.tokenizer import Example, TextTokenizer
from promptrig.record import Context
from promptrig.tasks.base import Answer, Task
from promptrig.training.batches import Batch, TokenizedExamples

HELD_OUT_SHOTS = 0.25
PAPER_ARCHITECTURES = ("bart", "t5")


class TextTask(Task):
    def fitted(self, weights: bool = True) -> Self:
        spec = self.spec
        ref = find_model(spec.backbone, spec.backbone_revision)
        # The papers state their lengths, and their own backbones need no form.
        if spec.text_form or (
            not spec.protocol.fits_data and ref.model_type in PAPER_ARCHITECTURES
        ):
            return self
        splits = ("train",) if spec.kind == "transfer" else ("train", "validation")
        rows = (row for split in splits for row in read_split(self.folder, split))
        return type(self)(self.folder, fit_to_data(spec, list(map(example_of, rows)), weights))

    def context(self) -> Context:
        shots = self.shots() if self.spec.in_context else []
        rows = read_split(self.folder, "train") if self.spec.score_labels else ()
        labels = sorted({row["target"].strip() for row in rows})
        if len(labels) > MAX_LABELS:
            raise UserError(
                f"score_labels takes up to {MAX_LABELS:,} labels, and the training data has "
                f"{len(labels):,} different targets."
            )
        return Context(examples=list(map(example_of, shots)), labels=labels)

    def summary(self) -> dict[str, Any]:
        if self.spec.trial is not None or not self.spec.labels:
            return {}
        labels = known_labels(labels_in(read_split(self.folder, "train")), True)
        return {
            "labels": labels if len(labels) <= MAX_LABELS else [],
            "baseline_label": next(read_split(self.folder, "test"))["baseline"],
        }

    def seen_rows(self) -> Iterable[Row]:
        spec = self.spec
        if spec.shots is not None:
            return self.shots() if spec.shots else ()
        if spec.epochs or getattr(spec.tuning, "learns", False):
            return chain(self._training_rows(), self._validation_rows())
        return ()

    def check(self, tokenizer: TextTokenizer) -> list[str]:
        spec = self.spec
        splits = SPLITS if spec.trial is None else ("train", "validation")
        if spec.trial is None:
            # The test split is otherwise tokenised only after training.
            tested = (row["source"] for row in read_split(self.folder, "test"))
            tokenizer.check_tokens(tested, "source")
            if tokenizer.form.conversations:
                tokenizer.sources(list(map(input_of, read_split(self.folder, "test"))))
        # A domain's or a transfer's rows were checked by the run on the whole task.
        if not spec.protocol.for_deployment or spec.kind != "main" or spec.variant:
            return []
        rows = [row for split in splits for row in read_split(self.folder, split, MAX_ROWS_CHECKED)]
        check_writable(tokenizer, spec, rows)
        if spec.trial is not None:
            return []
        return round_trip_warnings(tokenizer, spec, rows, sum(map(self._count, SPLITS)))

    def training_examples(self, tokenizer: TextTokenizer) -> TokenizedExamples:
        if self.spec.shots is None:
            return _examples(self._training_rows(), tokenizer, "train")
        return _examples(self.shots()[self._held_out() :], tokenizer, "train")

    def sample(self, tokenizer: TextTokenizer, count: int) -> Batch:
        return tokenizer.examples(list(map(example_of, read_split(self.folder, "train", count))))

    def validation_examples(self, tokenizer: TextTokenizer) -> TokenizedExamples | None:
        rows = self._validation_rows()
        return _examples(rows, tokenizer, "validation") if rows else None

    def shots(self) -> list[Row]:
        """They depend on the data and the seed, and never on the method."""
        wanted, available = self.spec.shots or 0, self._count("train")
        if wanted > available:
            raise UserError(f"shots is {wanted}, and {self.spec.task} has {available} to train on.")
        order = np.random.default_rng(self.spec.seed).permutation(available).tolist()
        if self.spec.protocol.balanced_shots and self.spec.labels:
            rows, taken, turns = list(read_split(self.folder, "train")), Counter[str](), []
            # The labels take turns, so that a rare one is shown too.
            for at in order:
                taken[label := rows[at]["target"].strip()] += 1
                turns.append((taken[label], at))
            turns.sort(key=lambda turn: turn[0])
            return [rows[at] for _, at in turns[:wanted]]
        chosen = set(order[:wanted])
        return [row for i, row in enumerate(read_split(self.folder, "train")) if i in chosen]

    def test_sizes(self) -> dict[str, int]:
        return {"test": self._count("test")}

    def predict(
        self, name: str, tokenizer: TextTokenizer, answer: Answer, part: slice | None = None
    ) -> list[Row]:
        rows = self._validation_rows() if name else list(read_split(self.folder, "test"))
        if not (rows := rows[part or slice(None)]):
            return []
        outputs = answer(list(map(input_of, rows)), "" if name or part else "test")
        return list(map(prediction_row, rows, outputs))

    def _validation_rows(self) -> list[Row]:
        if self.spec.shots is not None and not self.spec.in_context:
            return self.shots()[:count] if (count := self._held_out()) else []
        count = self.spec.validation_rows(self._count("validation"))
        return list(read_split(self.folder, "validation", count))

    def _held_out(self) -> int:
        """A transfer may see only its shots, so its trials validate on some of them."""
        return 0 if self.spec.trial is None else math.ceil(HELD_OUT_SHOTS * (self.spec.shots or 0))

    def _training_rows(self) -> Iterable[Row]:
        return read_split(self.folder, "train", self.spec.training_rows(self._count("train")))

    def _count(self, split: str) -> int:
        return int(read_manifest(self.folder)["splits"][split]["rows"])


def example_of(row: Row) -> Example:
    return input_of(row), target_of(row)


def _examples(rows: Iterable[Row], tokenizer: TextTokenizer, label: str) -> TokenizedExamples:
    return TokenizedExamples(map(example_of, rows), tokenizer, label)
