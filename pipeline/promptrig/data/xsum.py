"""XSum (Narayan, Cohen and Lapata, 2018): sum up a BBC article in one sentence."""

import re
from collections.abc import Iterator
from pathlib import Path

from promptrig.config.data_specs import DataSpec
from promptrig.data import downloads
from promptrig.data.pool import Ledger, describe, pooled, size_notes, write_splits
from promptrig.data.prepared import SPLITS, Row
from promptrig.data.readers import Record, hub_rows, json_lines
from promptrig.data.sources import XSUM_FILES
from promptrig.files import staged_folder

HUB_NAME = "EdinburghNLP/xsum"
HUB_REVISION = "7d4d486c2f8ef850b1a11aead99b894ff3dd7da9"
OFFICIAL_ROWS = 204_045 + 11_332 + 11_334

POSSIBLE_END = re.compile(r"""[.!?]["'\u2019\u201d)]*(?=\s+["'\u2018\u201c(]*[A-Z])""")
ABBREVIATION = re.compile(r"\b(?:[A-Z]|Mrs?|Ms|Dr|Prof|Rev|St|Gen|Col|Lt|Sgt|Sen|Gov|Jr|vs?)\.$")


def prepare(spec: DataSpec, out: Path) -> None:
    ledger = Ledger()
    rows = (
        (split, row)
        for split, article in articles(spec, ledger)
        if (row := article_row(article, ledger))
    )
    with pooled(rows, spec.data_seed, ledger) as pool, staged_folder(out) as draft:
        splits = {split: pool.part(split) for split in SPLITS}
        notes = size_notes("XSum", OFFICIAL_ROWS, spec, ledger)
        description = describe("XSum", spec)
        write_splits(draft, pool, splits, spec, ledger, description=description, notes=notes)


def articles(spec: DataSpec, ledger: Ledger) -> Iterator[tuple[str, Record]]:
    """Every article with its official split, one at a time."""
    if spec.origin == "download":
        hub = downloads.hub_dataset(HUB_NAME, revision=HUB_REVISION)
        ledger.inputs[HUB_NAME] = HUB_REVISION
        readers = {split: hub_rows(f"{HUB_NAME} {split}", hub[split]) for split in SPLITS}
    else:
        readers = {
            split: json_lines(ledger.local_file(spec, XSUM_FILES[split])) for split in SPLITS
        }
    for split, reader in readers.items():
        for article in reader:
            yield split, article


def article_row(article: Record, ledger: Ledger) -> Row | None:
    """Count the article as read, and return its row unless it is dropped."""
    ledger.read += 1
    name, document, summary = map(article.text, ("id", "document", "summary"))
    if not document or not summary:
        ledger.dropped["empty text"] += 1
        return None
    return {"id": name, "source": document, "target": summary, "baseline": first_sentence(document)}


def first_sentence(document: str) -> str:
    """Up to the first line break, or an earlier full stop that ends no title or initial."""
    line = document.partition("\n")[0].strip()
    for end in POSSIBLE_END.finditer(line):
        if not ABBREVIATION.search(line, max(0, end.end() - 8), end.end()):
            return line[: end.end()]
    return line
