"""XSum's five news domains, told by the BBC's URLs or by a `domain` column."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from promptrig.config.data_specs import DataSpec
from promptrig.data import downloads, xsum
from promptrig.data.drawing import share_of
from promptrig.data.pool import Ledger, Pool, describe, pooled, size_notes, write_splits
from promptrig.data.prepared import SPLITS, Row
from promptrig.data.readers import Record, json_lines, tsv
from promptrig.data.sources import BBC2004_FILE, XSUM_URL_FILE, data_folder, find_file
from promptrig.errors import UserError
from promptrig.files import staged_folder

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

# Few-shot transfer draws 16 training rows, and a score on under 8 rows says nothing.
FEWEST_ROWS = {"train": 16, "validation": 8, "test": 8}
BBC2004_TEST_SHARE = 0.2
BBC2004_VALIDATION_SHARE = 0.1
BBC2004_NOTE = (
    "These articles are not XSum: they are the BBC news corpus of Greene and Cunningham (2006), "
    "with each opening sentence as the summary."
)

Splits = dict[str, list[int]]


def prepare(spec: DataSpec, out: Path) -> None:
    ledger = Ledger()
    is_xsum = spec.domain_corpus == "xsum"
    rows = _xsum_rows(spec, ledger) if is_xsum else _bbc2004_rows(spec, ledger)
    with pooled(rows, spec.data_seed, ledger) as pool:
        splits_of = _official_splits if is_xsum else _drawn_splits
        domains = {domain: splits_of(pool, domain) for domain in DOMAINS}
        _require_enough(domains, spec)
        title = "XSum" if is_xsum else "BBC 2004"
        notes = size_notes(title, xsum.OFFICIAL_ROWS, spec, ledger) if is_xsum else [BBC2004_NOTE]
        with staged_folder(out) as draft:
            for domain, splits in domains.items():
                others = len(pool.table) - sum(map(len, splits.values()))
                own = replace(ledger, dropped=ledger.dropped + Counter({"another domain": others}))
                name = describe(f"{title} {domain}", spec)
                write_splits(draft / domain, pool, splits, spec, own, description=name, notes=notes)


def url_domain(url: str) -> str | None:
    match = SECTION_URL.match(url)
    return SECTIONS[match[1]] if match else None


def _xsum_rows(spec: DataSpec, ledger: Ledger) -> Iterator[tuple[str, Row]]:
    listed = {line.text("id"): url_domain(line.text("url")) for line in _url_list(spec, ledger)}
    for split, article in xsum.articles(spec, ledger):
        if not (row := xsum.article_row(article, ledger)):
            continue
        stated = article.text("domain").lower() if "domain" in article.fields else ""
        domain = stated or listed.get(row["id"])
        if domain in DOMAINS:
            yield f"{domain}/{split}", row
        else:
            ledger.dropped["no domain" if stated or row["id"] in listed else "no URL"] += 1


def _url_list(spec: DataSpec, ledger: Ledger) -> Iterator[Record]:
    if spec.origin == "download":
        ledger.inputs[URL_LIST] = URL_LIST_CHECKSUM
        return tsv(downloads.fetch(URL_LIST, URL_LIST_CHECKSUM), ("url", "id"))
    # Articles with a `domain` column need no list.
    if not _has_file(spec, XSUM_URL_FILE):
        return iter(())
    return tsv(ledger.local_file(spec, XSUM_URL_FILE), ("url", "id"))


def _bbc2004_rows(spec: DataSpec, ledger: Ledger) -> Iterator[tuple[str, Row]]:
    if spec.origin != "folder":
        raise UserError(
            f"`domain_corpus: bbc2004` needs a `data_dir` that holds {BBC2004_FILE}: that corpus "
            "is neither downloaded nor bundled."
        )
    for article in json_lines(ledger.local_file(spec, BBC2004_FILE)):
        if not (row := xsum.article_row(article, ledger)):
            continue
        if (domain := article.text("domain").lower()) in DOMAINS:
            yield domain, row
        else:
            ledger.dropped["no domain"] += 1


def _official_splits(pool: Pool, domain: str) -> Splits:
    return {split: pool.part(f"{domain}/{split}") for split in SPLITS}


def _drawn_splits(pool: Pool, domain: str) -> Splits:
    rows = pool.part(domain)
    tested = share_of(len(rows), BBC2004_TEST_SHARE)
    held_out = tested + share_of(len(rows), BBC2004_VALIDATION_SHARE)
    return {"train": rows[held_out:], "validation": rows[tested:held_out], "test": rows[:tested]}


def _require_enough(domains: dict[str, Splits], spec: DataSpec) -> None:
    counts = {name: [len(splits[split]) for split in SPLITS] for name, splits in domains.items()}
    fewest = [FEWEST_ROWS[split] for split in SPLITS]
    if all(n >= least for row in counts.values() for n, least in zip(row, fewest, strict=True)):
        return
    found = ", ".join(f"{domain} {_slashed(row)}" for domain, row in counts.items())
    raise UserError(
        f"Too few {spec.domain_corpus} articles have a domain. Each needs {_slashed(fewest)} "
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
    if spec.origin == "download":
        return False
    return find_file(data_folder(spec.origin, spec.data_dir), name) is not None


def _slashed(counts: list[int]) -> str:
    return "/".join(map(str, counts))
