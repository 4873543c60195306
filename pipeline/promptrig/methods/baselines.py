"""The rows without a language model: TF-IDF, and another system's predictions."""

import inspect
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from promptrig.data.label_sets import split_labels
from promptrig.data.labels import MAX_LABELS
from promptrig.data.outside import predictions_for, read_outside
from promptrig.data.prepared import Output, Row, input_of, name_rows
from promptrig.data.template import SEPARATOR, Input
from promptrig.errors import UserError
from promptrig.extensions import WithoutBackbone, method
from promptrig.files import write_text

TFIDF_CODE = """\
import sys

sys.path.insert(0, str(folder))
from linear_model import LinearModel

outputs = LinearModel.load(folder).predict(texts)"""


@method("tfidf")
class Tfidf(WithoutBackbone):
    title = "TF-IDF"
    learns = True

    def suits(self, task: str, has_labels: bool) -> bool:
        return has_labels

    def fit(self, splits: dict[str, list[Row]], folder: Path) -> dict[str, Any]:
        from promptrig.models import linear_model

        several = any("several_labels" in row for row in splits["train"])
        train, validation = (
            (
                [_text(input_of(row)) for row in splits[name]],
                [
                    split_labels(row["target"]) if several else [row["target"].strip()]
                    for row in splits[name]
                ],
            )
            for name in ("train", "validation")
        )
        if (count := len({label for each in train[1] for label in each})) > MAX_LABELS:
            raise UserError(f"tfidf takes up to {MAX_LABELS:,} labels, and the data has {count:,}.")
        model, strength = linear_model.fit(train, validation, several)
        model.save(folder)
        count = model.weights["matrix"].size + model.weights["bias"].size
        return {
            "searched": {"C": strength},
            "context": {"labels": [] if several else model.labels},
            "parameters": {"total": count, "trainable": count},
        }

    def answers(
        self, task: str, splits: dict[str, list[Row]], name: str, folder: Path
    ) -> list[Output]:
        return self.load(folder)(list(map(input_of, splits[name])))

    def load(self, folder: Path) -> Callable[[Sequence[Input]], list[Output]]:
        from promptrig.models.linear_model import LinearModel

        model = LinearModel.load(folder)

        def answer(inputs: Sequence[Input]) -> list[Output]:
            found = model.probabilities(list(map(_text, inputs))) if inputs else ()
            return [
                Output(model.answer(row), False, dict(zip(model.labels, row.tolist(), strict=True)))
                for row in found
            ]

        return answer

    def export_files(self, run: Path, folder: Path) -> str:
        from promptrig.models import linear_model

        for name in (linear_model.WEIGHTS, linear_model.VOCABULARY):
            shutil.copyfile(run / name, folder / name)
        write_text(folder / "linear_model.py", inspect.getsource(linear_model))
        return TFIDF_CODE


def _text(given: Input) -> str:
    """A template's own words would be the same in every row."""
    from promptrig.models.formatting import transcript

    return SEPARATOR.join(
        map(transcript, given.values() if isinstance(given, Mapping) else [given])
    )


@method("predictions")
class Outside(WithoutBackbone):
    """A variant names it, with its file."""

    names = {}

    # By task, until a run has its own.
    predictions: str | dict[str, str] = ""
    # The file's, so that another file makes another run.
    predictions_hash: str = ""

    def file(self, task: str) -> str | None:
        return self.predictions if isinstance(self.predictions, str) else self.predictions.get(task)

    def suits(self, task: str, has_labels: bool) -> bool:
        return self.file(task) is not None

    def answers(
        self, task: str, splits: dict[str, list[Row]], name: str, folder: Path
    ) -> list[Output] | None:
        file, ids = str(self.file(task)), name_rows(splits)
        found = predictions_for(read_outside(file, ids), ids[name], file, name)
        return None if found is None else list(map(Output, found))

    def load(self, folder: Path) -> Any:
        raise UserError(f"{folder} holds another system's predictions, and no model.")

    def export_files(self, run: Path, folder: Path) -> str:
        return str(self.load(run))
