"""XSum's five news domains, from the BBC's URLs or from a `domain` column."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from promptrig.data.datasets import xsum
from promptrig.data.datasets.common import (
    Record,
    ShuffledRows,
    describe,
    input_file,
    json_lines,
    note_size,
    shuffled,
    tsv,
    write_splits,
)
from promptrig.data.origins import existing_files, fetch
from promptrig.data.prepared import SPLITS, ReadLog, Row
from promptrig.data.splitting import share_of
from promptrig.errors import UserError
from promptrig.files import staged_folder
from promptrig.specs import DataSpec

XSUM_URL_FILE = "xsum/XSum-WebArxiveUrls-BBCids.txt"
BBC2004_FILE = "bbc2004/articles.jsonl"
URL_LIST = (
    "https://raw.githubusercontent.com/EdinburghNLP/XSum/7b1d1ed4128e23bd96fa967ab1858523d29dfa96"
    "/XSum-Dataset/XSum-WebArxiveUrls-BBCids.txt"
)
URL_LIST_CHECKSUM = "sha256:c882b869644e29fd76cb54f1f65c113423895faa914f4ee0def5e67aa4635725"

SECTIONS = {
    "sport": "sport",
    "news/business": "business",
    "news/uk-politics": "politics",
    "news/entertainment-arts": "entertainment",
    "news/technology": "technology",
}
DOMAINS = tuple(SECTIONS.values())
SECTION_URL = re.compile(
    r"(?:https?://web\.archive\.org/web/[^/]+/)?"
    rf"https?://(?:\w+\.)?bbc\.(?:co\.uk|com)(?::80)?/({'|'.join(SECTIONS)})(?:[-/]|$)"
)

# Few-shot transfer samples 16 training rows, and a score on under 8 rows says nothing.
MIN_ROWS = {"train": 16, "validation": 8, "test": 8}
BBC2004_TEST_SHARE = 0.2
BBC2004_VALIDATION_SHARE = 0.1
BBC2004_NOTE = (
    "These articles are not XSum: they are the BBC news corpus of Greene and Cunningham (2006), "
    "with each opening sentence as the summary."
)

# Each split's rows, as offsets in `ShuffledRows`.
SplitOffsets = dict[str, list[int]]


def prepare(spec: DataSpec, out: Path) -> None:
    """Write one prepared folder for each domain, inside `out`."""
    is_xsum = spec.domain_corpus == "xsum"
    title = "XSum" if is_xsum else "BBC 2004"
    log = ReadLog(title)
    pairs = _xsum_rows(spec, log) if is_xsum else _bbc2004_rows(spec, log)
    with shuffled(pairs, spec.data_seed, log) as rows:
        splits_of = _official_splits if is_xsum else _random_splits
        domains = {domain: splits_of(rows, domain) for domain in DOMAINS}
        _require_enough(domains, spec)
        if is_xsum:
            note_size(log, spec, title, xsum.OFFICIAL_ROWS)
        else:
            log.notes.append(BBC2004_NOTE)
        with staged_folder(out) as draft:
            for domain, splits in domains.items():
                others = Counter({"another domain": len(rows) - sum(map(len, splits.values()))})
                description = describe(f"{title} {domain}", spec)
                domain_log = replace(log, description=description, dropped=log.dropped + others)
                write_splits(draft / domain, rows, spec, domain_log, splits)


def local_files(spec: DataSpec) -> list[Path]:
    is_xsum = spec.domain_corpus == "xsum"
    names = [*xsum.XSUM_FILES.values(), XSUM_URL_FILE] if is_xsum else [BBC2004_FILE]
    return existing_files(spec.origin, spec.data_dir, names)


def url_domain(url: str) -> str | None:
    match = SECTION_URL.match(url)
    return SECTIONS[match[1]] if match else None


def _xsum_rows(spec: DataSpec, log: ReadLog) -> Iterator[tuple[str, Row]]:
    listed = {line.text("id"): url_domain(line.text("url")) for line in _url_list(spec, log)}
    for split, article in xsum.articles(spec, log):
        if not (row := xsum.article_row(article, log)):
            continue
        stated = article.text("domain").lower() if "domain" in article.fields else ""
        domain = stated or listed.get(row["id"])
        if domain in DOMAINS:
            yield f"{domain}/{split}", row
        else:
            log.dropped["no domain" if stated or row["id"] in listed else "no URL"] += 1


def _url_list(spec: DataSpec, log: ReadLog) -> Iterator[Record]:
    if spec.origin == "download":
        log.inputs[URL_LIST] = URL_LIST_CHECKSUM
        return tsv(fetch(URL_LIST, URL_LIST_CHECKSUM), ("url", "id"))
    # Articles with a `domain` column need no list.
    if not _has_file(spec, XSUM_URL_FILE):
        return iter(())
    return tsv(input_file(spec, XSUM_URL_FILE, log), ("url", "id"))


def _bbc2004_rows(spec: DataSpec, log: ReadLog) -> Iterator[tuple[str, Row]]:
    if spec.origin != "folder":
        raise UserError(
            f"`domain_corpus: bbc2004` needs a `data_dir` that holds {BBC2004_FILE}: that corpus "
            "is neither downloaded nor bundled."
        )
    for article in json_lines(input_file(spec, BBC2004_FILE, log)):
        if not (row := xsum.article_row(article, log)):
            continue
        if (domain := article.text("domain").lower()) in DOMAINS:
            yield domain, row
        else:
            log.dropped["no domain"] += 1


def _official_splits(stored: ShuffledRows, domain: str) -> SplitOffsets:
    return {split: stored.part(f"{domain}/{split}") for split in SPLITS}


def _random_splits(stored: ShuffledRows, domain: str) -> SplitOffsets:
    rows = stored.part(domain)
    tested = share_of(len(rows), BBC2004_TEST_SHARE)
    held_out = tested + share_of(len(rows), BBC2004_VALIDATION_SHARE)
    return {"train": rows[held_out:], "validation": rows[tested:held_out], "test": rows[:tested]}


def _require_enough(domains: dict[str, SplitOffsets], spec: DataSpec) -> None:
    counts = {name: [len(splits[split]) for split in SPLITS] for name, splits in domains.items()}
    minimum = [MIN_ROWS[split] for split in SPLITS]
    if all(n >= least for row in counts.values() for n, least in zip(row, minimum, strict=True)):
        return
    found = ", ".join(f"{domain} {_slashed(row)}" for domain, row in counts.items())
    raise UserError(
        f"Too few {spec.domain_corpus} articles have a domain. Each needs {_slashed(minimum)} "
        f"(train/validation/test), and there are: {found}. {_advice(spec)}"
    )


def _advice(spec: DataSpec) -> str:
    if spec.domain_corpus == "bbc2004":
        return f"Add articles to {BBC2004_FILE}."
    if _has_file(spec, XSUM_URL_FILE):
        advice = f"Add articles that {XSUM_URL_FILE} covers, or that have a `domain` column."
    else:
        advice = f"Add the URL list, {XSUM_URL_FILE}, or give the articles a `domain` column."
    if _has_file(spec, BBC2004_FILE):
        advice += " Or set `domain_corpus: bbc2004` to use that corpus, which is not XSum."
    return advice


def _has_file(spec: DataSpec, name: str) -> bool:
    return bool(existing_files(spec.origin, spec.data_dir, [name]))


def _slashed(counts: list[int]) -> str:
    return "/".join(map(str, counts))
