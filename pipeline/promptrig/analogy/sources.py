"""Where the corpus, the parser and the sentences come from.

The plan imports this module, so it imports nothing heavy.
"""

from pathlib import Path

from promptrig.data.origins import existing_files, find_file, local_folder
from promptrig.environment import in_project
from promptrig.specs import AnalogySplitSpec, PhraseSpec

CORPUS_FOLDER = "wmt"
CORPUS_URL = (
    "https://raw.githubusercontent.com/Helsinki-NLP/OPUS-MT-testsets/"
    "ac0f19c0be3cb4e0d9450fcb2d7a9847c4bdd180/datasets/statmt/wmt_newstest/2011/newstest2011.en"
)
CORPUS_CHECKSUM = "sha256:d387569743c0fa9097df4d4e2c1dd9e6ba9ef3cee6e0f473da3204c887dcf8fd"

PUBLISHED_PARSER = "benepar_en3"
PARSER_URL = (
    "https://github.com/nikitakit/self-attentive-parser/releases/download/models/benepar_en3.zip"
)
PARSER_CHECKSUM = "sha256:de97297ec17b92f7a40ef2e23fd1b4b8baed02eb8bee3d09b25ac6166ae17996"

TATOEBA_FILE = "tatoeba/sentences.txt"
TATOEBA_HUB_NAME = "sentence-transformers/parallel-sentences-tatoeba"
TATOEBA_HUB_CONFIG = "en-fr"
TATOEBA_HUB_REVISION = "cec1343ab5a7a8befe99af4a2d0ca847b6c84743"


def local_files(spec: PhraseSpec | AnalogySplitSpec) -> list[Path]:
    """The existing local files that the stage of `spec` reads."""
    if isinstance(spec, PhraseSpec):
        return corpus_files(spec, "trees") or corpus_files(spec, "en") + _parser_files(spec.parser)
    if spec.sentences_file is not None:
        return [path for path in [in_project(spec.sentences_file)] if path.is_file()]
    return existing_files(spec.origin, spec.data_dir, [TATOEBA_FILE])


def corpus_files(spec: PhraseSpec, suffix: str) -> list[Path]:
    """The corpus's files with this suffix, each plain or else gzipped."""
    if not (folder := local_folder(spec.origin, spec.data_dir)):
        return []
    corpus = folder / CORPUS_FOLDER
    names = {path.name.removesuffix(".gz") for path in corpus.glob("[!.]*")}
    found = (find_file(corpus, name) for name in sorted(names) if name.endswith(f".{suffix}"))
    return [path for path in found if path]


def _parser_files(parser: str) -> list[Path]:
    if parser == PUBLISHED_PARSER:
        return []
    return sorted(path for path in in_project(parser).glob("[!.]*") if path.is_file())
