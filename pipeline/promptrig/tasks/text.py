"""Tasks with fixed pairs of texts: the SPC paper's, and a user's own."""

import math
from collections.abc import Iterable

import numpy as np

from promptrig.data.prepared import Row, read_manifest, read_split
from promptrig.errors import UserError
from promptrig.evaluation.metrics import caveats, score
from promptrig.tasks.base import Answer, Evaluation, Task
from promptrig.training.codec import Codec
from promptrig.training.examples import FixedExamples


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
        outputs = answer([row["source"] for row in rows], "test")
        evaluation = Evaluation(
            metrics=self._score(rows, outputs),
            sizes={"test": len(rows)},
            predictions={"": [_prediction(*pair) for pair in zip(rows, outputs, strict=True)]},
            baseline=self._score(rows, [row["baseline"] for row in rows]),
            notes=caveats(self.spec.metric, [row["target"] for row in rows]),
        )
        if rows := self._validation_rows():
            evaluation.validation = self._score(rows, answer([row["source"] for row in rows], ""))
        return evaluation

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
