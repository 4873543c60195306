"""Tasks with fixed pairs of texts: the SPC paper's, and a user's own."""

import math
from collections.abc import Iterable

import numpy as np

from promptrig.config.catalogue import LABEL_METRICS
from promptrig.data.prepared import Row, read_manifest, read_split
from promptrig.errors import UserError
from promptrig.evaluation.metrics import caveats, score, score_examples
from promptrig.tasks.base import Answer, Evaluation, MainTest, Task
from promptrig.training.codec import Codec
from promptrig.training.examples import FixedExamples

# Exact match also scores free text. Its targets, unlike labels, seldom occur in training.
MIN_KNOWN_LABELS = 0.9


class TextTask(Task):
    def training_examples(self, codec: Codec) -> FixedExamples:
        if self.spec.shots is None:
            return _examples(self._share_of("train", self.spec.train_share), codec, "train")
        return _examples(self.shots(), codec, "train")

    def validation_examples(self, codec: Codec) -> FixedExamples | None:
        rows = self._validation_rows()
        return _examples(rows, codec, "validation") if rows else None

    def shots(self) -> list[Row]:
        """A transfer's examples. They depend on the data and the seed, and never on the method."""
        wanted, available = self.spec.shots or 0, self._count("train")
        if wanted > available:
            raise UserError(f"shots is {wanted}, and {self.spec.task} has {available} to train on.")
        chosen = set(np.random.default_rng(self.spec.seed).permutation(available)[:wanted].tolist())
        return [row for i, row in enumerate(read_split(self.folder, "train")) if i in chosen]

    def evaluate(self, codec: Codec, answer: Answer) -> Evaluation:
        rows = list(read_split(self.folder, "test"))
        metric = self.spec.metric
        sources, references = ([row[key] for row in rows] for key in ("source", "target"))
        main = MainTest(
            sources,
            answer(sources, "test"),
            lambda texts: score_examples(metric, references[: len(texts)], texts)[metric],
            self._labels(references),
        )
        outputs = main.outputs.texts
        evaluation = Evaluation(
            main,
            metrics=self._score(rows, outputs),
            sizes={"test": len(rows)},
            predictions={"": [_prediction(*pair) for pair in zip(rows, outputs, strict=True)]},
            baseline=self._score(rows, [row["baseline"] for row in rows]),
            notes=caveats(metric, references),
        )
        if rows := self._validation_rows():
            outputs = answer([row["source"] for row in rows], "").texts
            evaluation.validation = self._score(rows, outputs)
        return evaluation

    def _labels(self, references: list[str]) -> set[str] | None:
        if self.spec.metric not in LABEL_METRICS:
            return None
        known = {row["target"].strip() for row in read_split(self.folder, "train")}
        tested = [reference.strip() for reference in references]
        if sum(label in known for label in tested) < MIN_KNOWN_LABELS * len(tested):
            return None
        return known.union(tested)

    def _validation_rows(self) -> list[Row]:
        if self.spec.shots is not None:
            return []
        return list(self._share_of("validation", self.spec.validation_share))

    def _share_of(self, split: str, share: float) -> Iterable[Row]:
        return read_split(self.folder, split, math.ceil(round(share * self._count(split), 6)))

    def _count(self, split: str) -> int:
        return int(read_manifest(self.folder)["splits"][split]["rows"])

    def _score(self, rows: list[Row], outputs: list[str]) -> dict[str, float]:
        return score(self.spec.metric, [row["target"] for row in rows], outputs)


def _examples(rows: Iterable[Row], codec: Codec, label: str) -> FixedExamples:
    return FixedExamples(((row["source"], row["target"]) for row in rows), codec, label)


def _prediction(row: Row, output: str) -> Row:
    group = {"group": row["group"]} if "group" in row else {}
    texts = {"source": row["source"], "reference": row["target"], "prediction": output}
    return {"id": row["id"], **texts, **group}
