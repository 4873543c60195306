import pytest

from promptrig.analogy.mining import mine_corpus
from promptrig.analogy.parsing import parse_corpus
from promptrig.analogy.splits import split_corpus
from promptrig.specs import AnalogySplitSpec, PhraseSpec


@pytest.fixture(scope="session")
def mined_sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mined")
    parse_corpus(PhraseSpec(origin="sample"), folder / "phrases")
    mine_corpus(folder / "phrases", folder / "mined")
    return folder / "mined"


@pytest.fixture(scope="session")
def small_sets(mined_sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets") / "sets"
    sizes = {"train_rows": 32, "validation_rows": 4, "test_rows": 4, "sentence_rows": 3}
    split_corpus(AnalogySplitSpec(origin="sample", **sizes), mined_sample, folder)
    return folder
