"""XSum (Narayan, Cohen and Lapata, 2018): summarise a BBC article in one sentence."""

import re
from collections.abc import Iterator
from pathlib import Path

from promptrig.data.datasets.common import (
    Record,
    describe,
    hub_rows,
    input_file,
    json_lines,
    note_size,
    shuffled,
    write_splits,
)
from promptrig.data.origins import existing_files, hub_dataset
from promptrig.data.prepared import SPLITS, ReadLog, Row
from promptrig.specs import DataSpec

XSUM_FILES = {split: f"xsum/{split}.jsonl" for split in SPLITS}
HUB_NAME = "EdinburghNLP/xsum"
HUB_REVISION = "7d4d486c2f8ef850b1a11aead99b894ff3dd7da9"
OFFICIAL_ROWS = 204_045 + 11_332 + 11_334

POSSIBLE_END = re.compile(r"""[.!?]["'\u2019\u201d)]*(?=\s+["'\u2018\u201c(]*[A-Z])""")
ABBREVIATION = re.compile(r"\b(?:[A-Z]|Mrs?|Ms|Dr|Prof|Rev|St|Gen|Col|Lt|Sgt|Sen|Gov|Jr|vs?)\.$")


def prepare(spec: DataSpec, out: Path) -> None:
    log = ReadLog(describe("XSum", spec))
    pairs = (
        (split, row) for split, article in articles(spec, log) if (row := article_row(article, log))
    )
    with shuffled(pairs, spec.data_seed, log) as rows:
        note_size(log, spec, "XSum", OFFICIAL_ROWS)
        write_splits(out, rows, spec, log)


def local_files(spec: DataSpec) -> list[Path]:
    return existing_files(spec.origin, spec.data_dir, XSUM_FILES.values())


def articles(spec: DataSpec, log: ReadLog) -> Iterator[tuple[str, Record]]:
    """Every article with its official split, one at a time."""
    if spec.origin == "download":
        hub = hub_dataset(HUB_NAME, revision=HUB_REVISION)
        log.inputs[HUB_NAME] = HUB_REVISION
        readers = {split: hub_rows(f"{HUB_NAME} {split}", hub[split]) for split in SPLITS}
    else:
        readers = {split: json_lines(input_file(spec, XSUM_FILES[split], log)) for split in SPLITS}
    for split, reader in readers.items():
        for article in reader:
            yield split, article


def article_row(article: Record, log: ReadLog) -> Row | None:
    """Count the article as read, and return its row unless it is dropped."""
    log.read += 1
    name, document, summary = map(article.text, ("id", "document", "summary"))
    if not document or not summary:
        log.dropped["empty text"] += 1
        return None
    return {"id": name, "source": document, "target": summary, "baseline": first_sentence(document)}


def first_sentence(document: str) -> str:
    """Up to the first line break, or an earlier full stop that ends no title or initial."""
    line = document.partition("\n")[0].strip()
    for end in POSSIBLE_END.finditer(line):
        if not ABBREVIATION.search(line, max(0, end.end() - 8), end.end()):
            return line[: end.end()]
    return line
