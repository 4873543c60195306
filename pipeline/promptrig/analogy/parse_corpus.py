"""The parse stage: from trees, or from text through benepar, to the distinct phrases."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from nltk import Tree

from promptrig.analogy.parser import load_parser, parse
from promptrig.analogy.sources import CORPUS_FOLDER, corpus_files
from promptrig.analogy.store import PHRASES, write_manifest
from promptrig.analogy.trees import harvest, read_trees
from promptrig.config.data_specs import PhraseSpec
from promptrig.console import say
from promptrig.data import downloads
from promptrig.data.sources import data_folder
from promptrig.data.tabular import read_lines
from promptrig.errors import UserError
from promptrig.files import file_hash, staged_folder, write_json

CORPUS_URL = (
    "https://raw.githubusercontent.com/Helsinki-NLP/OPUS-MT-testsets/"
    "ac0f19c0be3cb4e0d9450fcb2d7a9847c4bdd180/datasets/statmt/wmt_newstest/2011/newstest2011.en"
)
CORPUS_CHECKSUM = "sha256:d387569743c0fa9097df4d4e2c1dd9e6ba9ef3cee6e0f473da3204c887dcf8fd"


def run(spec: PhraseSpec, out: Path) -> None:
    description, files, trees = _trees(spec)
    found = harvest(trees, spec.shortest, spec.longest)
    if not found.phrases:
        raise UserError(
            f"There is no phrase of {spec.shortest} to {spec.longest} words in {description}: "
            f"{found.sentences:,} sentences, {found.unparsed:,} of them without a usable tree."
        )
    counts = {"sentences": found.sentences, "unparsed": found.unparsed}
    with staged_folder(out) as draft:
        write_json(draft / PHRASES, sorted(found.phrases))
        write_manifest(
            draft,
            description=description,
            notes=found.notes(),
            inputs={path.name: file_hash(path) for path in files},
            counts=counts | {"phrases": len(found.phrases)},
        )
    for line in (f"{len(found.phrases):,} phrases from {description}.", *found.notes()):
        say(line)


def _trees(spec: PhraseSpec) -> tuple[str, list[Path], Iterable[Tree | None]]:
    """What tables call the source, its files, and its trees."""
    if files := corpus_files(spec, "trees"):
        trees = chain.from_iterable(read_trees("\n".join(read_lines(path))) for path in files)
        name = "the bundled sample's trees" if spec.origin == "sample" else None
        return name or f"the trees in {_names(files)}", files, trees
    if spec.origin == "download":
        corpus, files = "newstest2011", [downloads.fetch(CORPUS_URL, CORPUS_CHECKSUM)]
    elif files := corpus_files(spec, "en"):
        corpus = _names(files)
    else:
        folder = data_folder(spec.origin, spec.data_dir) / CORPUS_FOLDER
        raise UserError(
            f"{folder} has neither trees (*.trees) nor text (*.en). "
            "Add one of them, or set `data_dir: null` to download."
        )
    sentences = [line for path in files for line in read_lines(path) if line.strip()]
    description = f"{corpus}, parsed by benepar with {Path(spec.parser).name}"
    return description, files, parse(load_parser(spec.parser), sentences)


def _names(files: list[Path]) -> str:
    return f"{files[0].name} and {len(files) - 1} more" if files[1:] else files[0].name
