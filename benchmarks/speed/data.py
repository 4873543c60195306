"""A case's examples as tokens: real ones, or random ones of about the real lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.speed.cases import BATCH, Case
from promptrig.models.base import Tokens
from promptrig.specs import AnalogySplitSpec, DataSpec, Origin, PhraseSpec
from promptrig.training.batches import Batch

# The Trainer sorts this many batches' examples at a time.
SORTED_BATCHES = 50
VALIDATION_ROWS = 16
# The median tokens of a source and a target, and the deviation of their logarithms.
LENGTHS = {
    "xsum": (400, 27, 0.6, 0.3),
    "qrecc": (110, 14, 0.8, 0.3),
    "mrpc": (70, 2, 0.25, 0),
    "analogy": (24, 6, 0.25, 0.4),
}
FIRST_WORD, WORDS = 4, 250


@dataclass(frozen=True)
class Pairs:
    sources: list[Tokens]
    targets: list[Tokens]

    def __len__(self) -> int:
        return len(self.sources)

    def batch(self, indices: Sequence[int], epoch: int = 0) -> Batch:
        return [self.sources[i] for i in indices], [self.targets[i] for i in indices]


def chosen(pool: Pairs, batches: int, shots: int = 0) -> tuple[Pairs, Pairs]:
    """Training and validation examples.

    The first are whole batches of a sorted pool, evenly spaced from short to long. So the peer's
    batches have as little padding as on a large data set. promptrig draws its own at random.
    """
    rows = sorted(range(VALIDATION_ROWS, len(pool)), key=lambda row: len(pool.sources[row]))
    starts = [int((i + 0.5) / batches * (len(rows) // BATCH)) * BATCH for i in range(batches)]
    train = [row for start in starts for row in rows[start : start + BATCH]]
    sources, targets = pool.batch(train)
    context = [tokens for pair in zip(*pool.batch(range(shots)), strict=True) for tokens in pair]
    sources = [np.concatenate([*context, source]) for source in sources]
    return Pairs(sources, targets), Pairs(*pool.batch(range(VALIDATION_ROWS)))


def random_pool(case: Case) -> Pairs:
    rng, spec = np.random.default_rng(0), case.spec
    source, target, source_spread, target_spread = LENGTHS[spec.task]

    def draw(median: float, spread: float, most: int) -> list[Tokens]:
        lengths = rng.lognormal(np.log(median), spread, _pool_size(case)).round().clip(2, most)
        return [rng.integers(FIRST_WORD, WORDS, int(length), np.int32) for length in lengths]

    return Pairs(
        draw(source, source_spread, spec.max_source_length),
        draw(target, target_spread, spec.max_target_length),
    )


def real_pool(case: Case, data_dir: str | None, scratch: Path) -> Pairs:
    """Through the pipeline's own readers, which a bare GPU node may be unable to import."""
    from promptrig.models.loading import load_config, load_tokenizer
    from promptrig.models.refs import find_model
    from promptrig.models.tokenizer import TextTokenizer
    from promptrig.tasks.analogy import AnalogyTask
    from promptrig.tasks.text import TextTask

    spec, folder = case.spec, scratch / case.spec.task
    if not folder.exists():
        _prepare(spec.task, data_dir, _pool_size(case), folder)
    checkpoint = find_model(spec.backbone, spec.backbone_revision)
    tokenizer = TextTokenizer(load_tokenizer(checkpoint), load_config(checkpoint), spec)
    examples = (AnalogyTask if spec.masking else TextTask)(folder, spec).training_examples(
        tokenizer
    )
    return Pairs(*examples.batch(range(len(examples)), 0))


def _pool_size(case: Case) -> int:
    return VALIDATION_ROWS + BATCH * max(SORTED_BATCHES, case.batches)


def _prepare(task: str, data_dir: str | None, rows: int, out: Path) -> None:
    from promptrig.analogy import mining, parsing
    from promptrig.analogy.splits import split_corpus
    from promptrig.data.datasets import get_dataset

    origin: Origin = "folder" if data_dir else "download"
    sizes = {"origin": origin, "data_dir": data_dir, "train_rows": rows}
    sizes |= {"validation_rows": 1, "test_rows": 1}
    if task == "analogy":
        phrases, clusters = out.with_name("phrases"), out.with_name("clusters")
        parsing.parse_corpus(PhraseSpec(origin=origin, data_dir=data_dir), phrases)
        mining.mine_corpus(phrases, clusters)
        splits = AnalogySplitSpec.model_validate(sizes | {"sentence_rows": 1})
        split_corpus(splits, clusters, out)
    else:
        spec = DataSpec.model_validate(sizes | {"name": task})
        get_dataset(task).prepare(spec, out)
