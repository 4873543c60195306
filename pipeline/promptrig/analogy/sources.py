"""Where the analogy stages' local files are. The plan imports this, so it imports nothing heavy."""

from pathlib import Path

from promptrig.config.data_specs import AnalogySplitSpec, PhraseSpec
from promptrig.data.sources import data_folder, find_file
from promptrig.environment import in_project

CORPUS_FOLDER = "wmt"
TATOEBA_FILE = "tatoeba/sentences.txt"
PUBLISHED_PARSER = "benepar_en3"


def local_files(spec: PhraseSpec | AnalogySplitSpec) -> list[Path]:
    """The existing local files that the stage of `spec` reads."""
    if isinstance(spec, PhraseSpec):
        return corpus_files(spec, "trees") or corpus_files(spec, "en") + _parser_files(spec.parser)
    if spec.sentences_file is not None:
        return [path for path in [in_project(spec.sentences_file)] if path.is_file()]
    folder = _folder(spec)
    return [path] if folder and (path := find_file(folder, TATOEBA_FILE)) else []


def corpus_files(spec: PhraseSpec, suffix: str) -> list[Path]:
    """The corpus's files with this suffix, each plain or else gzipped."""
    if not (folder := _folder(spec)):
        return []
    corpus = folder / CORPUS_FOLDER
    names = {path.name.removesuffix(".gz") for path in corpus.glob("[!.]*")}
    found = (find_file(corpus, name) for name in sorted(names) if name.endswith(f".{suffix}"))
    return [path for path in found if path]


def _folder(spec: PhraseSpec | AnalogySplitSpec) -> Path | None:
    if spec.origin == "download" or (spec.origin == "folder" and spec.data_dir is None):
        return None
    return data_folder(spec.origin, spec.data_dir)


def _parser_files(parser: str) -> list[Path]:
    if parser == PUBLISHED_PARSER:
        return []
    return sorted(path for path in in_project(parser).glob("[!.]*") if path.is_file())
