"""Masked analogies: their prompts, and their scores on each test set."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from promptrig.analogy.definition import POSITIONS, TEST_SETS
from promptrig.analogy.store import Analogies, load_set
from promptrig.analogy.templates import answered, draw_mask, mask_term, question
from promptrig.data.prepared import Row
from promptrig.models.tokenizer import TextTokenizer
from promptrig.specs import RunSpec
from promptrig.tasks.base import Answer, Task
from promptrig.training.batches import Batch, TokenizedExamples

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
    test_sets = (*TEST_SETS, "examples")

    def test_sizes(self) -> dict[str, int]:
        return {name: len(load_set(self.folder, name)) for name in TEST_SETS}

    def training_examples(self, tokenizer: TextTokenizer) -> StreamedExamples:
        analogies = load_set(self.folder, "train")
        return StreamedExamples(analogies, self.spec, tokenizer, self.spec.train_share)

    def validation_examples(self, tokenizer: TextTokenizer) -> TokenizedExamples:
        examples = StreamedExamples(load_set(self.folder, "validation"), self.spec, tokenizer)
        pairs = (examples.pair(index, VALIDATION_SEED, 0) for index in range(len(examples)))
        return TokenizedExamples(pairs, tokenizer, "validation")

    def predict(
        self, name: str, tokenizer: TextTokenizer, answer: Answer, part: slice | None = None
    ) -> list[Row]:
        positions: Sequence[str] = ("D",)
        if name == "examples" and not tokenizer.decoder_only:
            positions = ("D", "A")
        elif name in TEST_SETS and self.spec.tests_all_positions and not part:
            positions = POSITIONS
        analogies = list(enumerate(load_set(self.folder, name)))[part or slice(None)]
        rows: list[Row] = [
            {
                "id": f"{name}-{number}-{position}",
                "source": prompt(self.spec, tokenizer, analogy, position),
                "reference": analogy[POSITIONS.index(position)],
                "prediction": None,
                "position": position,
                "terms": list(analogy),
            }
            for position in positions
            for number, analogy in analogies
        ]
        label = "" if name == "validation" or part else name
        outputs = answer(spaced(row["source"] for row in rows), label)
        return [row | output.as_columns() for row, output in zip(rows, outputs, strict=True)]
