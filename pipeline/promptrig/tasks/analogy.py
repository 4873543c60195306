"""Masked analogies: their prompts, and their scores on each test set."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from promptrig.analogy.definition import POSITIONS, Analogy
from promptrig.analogy.solver import solve_position
from promptrig.analogy.store import Analogies, load_set
from promptrig.analogy.templates import answered, draw_mask, mask_term, question
from promptrig.evaluation.analogy import score_answers, score_each_answer
from promptrig.models.tokenizer import TextTokenizer
from promptrig.specs import RunSpec
from promptrig.tasks.base import Answer, Evaluation, MainTest, Output, Task, texts_of
from promptrig.training.batches import Batch, TokenizedExamples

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
