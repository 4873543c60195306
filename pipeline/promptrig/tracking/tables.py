"""Tables in MLflow: one entry for each version of each, with a link to the runs behind it."""

import csv
import io
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from promptrig.files import check_format, file_hash, read_json, value_hash
from promptrig.tracking import names, views
from promptrig.tracking.experiment import (
    DESCRIPTION_TAG,
    KEY_TAG,
    MAX_TAG_LENGTH,
    NAME_TAG,
    WITHHELD,
    Entries,
    Experiment,
    RunEntry,
    oldest_first,
)
from promptrig.tracking.fields import source_tags

LISTING_FORMAT = 1
# On a run: the versions of tables that read it. On a table: the filter that finds those runs.
TABLES_TAG, RUNS_TAG = "tables", "runs"
TRUNCATED = "\n\nThe rest is in the Markdown file under Artifacts."
WITHOUT_TEXTS = (
    "The scores are under Artifacts. The whole table may quote your data, so this server gets it "
    "only with `mlflow.log_texts: true` in params.yaml."
)
# MLflow shows a page in a sandbox, where a link within the page leads nowhere.
FOLLOW_LINKS = """<script>addEventListener("click", event => {
  const link = event.target.closest("a[href^='#']");
  if (!link) return;
  event.preventDefault();
  document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
});</script>
"""
CONTENT_POLICY = '<meta http-equiv="Content-Security-Policy"'


@dataclass(frozen=True)
class TableListing:
    """A table stage's output files. Its key changes with the table's cells and its runs."""

    target: str
    profile: str
    key: str
    files: list[Path]
    # Their keys.
    runs: list[str]

    @classmethod
    def open(cls, listing: Path) -> Self:
        stored = read_json(listing)
        check_format(stored, LISTING_FORMAT, listing)
        files = [listing.parent.parent / name for name in stored["files"]]
        # Figures and HTML pages contain dates, which would make every build a new table.
        cells = [file_hash(path) for path in files if path.suffix in (".csv", ".md")]
        files = list(dict.fromkeys([*files, listing]))
        key = value_hash([stored, cells])
        return cls(stored["target"], stored["profile"], key, files, stored["runs"])

    @property
    def version(self) -> str:
        return f"{self.target}-{self.key[: names.HASH_LENGTH]}"


def add_tables(
    experiment: Experiment, tables: Sequence[TableListing], runs: Experiment, entries: Entries
) -> int:
    """Write the tables that MLflow lacks, and return their number. `entries` are all of `runs`."""
    known, written = experiment.entries(), 0
    _name_older_tables(experiment, known)
    # The version whose runs are the oldest gets the plain name, also in a rebuilt store.
    for table in sorted({t.key: t for t in tables}.values(), key=lambda t: _age(t, entries)):
        behind = [entry for key in table.runs for entry in entries.get(key, ())]
        condition = _link_runs(runs, table, behind)
        tags = {RUNS_TAG: condition} if behind else {}
        if kept := experiment.keep_one(known[table.key]):
            if not tags.items() <= kept.tags.items():
                experiment.tag(kept.run_id, tags)
            continue
        experiment.delete(known[table.key])
        address = views.view_address(runs.id, table.version)
        link = f"[The runs behind it ({len(behind)})]({address})\n\n"
        _write(experiment, table, tags, names.differences_of(behind), link if behind else "")
        written += 1
    views.save_tables_view(experiment)
    return written


def _write(
    experiment: Experiment, table: TableListing, tags: dict[str, str], changes: list[str], link: str
) -> None:
    name = names.with_suffix(table.target, changes, table.key, experiment.namesakes(table.target))
    tags = tags | {KEY_TAG: table.key, NAME_TAG: table.target, "kind": "table"}
    tags |= {"target": table.target, "profile": table.profile} | source_tags(time.time())
    run_id = experiment.begin(name, time.time(), tags, {})
    if experiment.log_texts:
        _attach_whole(experiment, run_id, table, link)
    else:
        _attach_scores(experiment, run_id, table, link)
    experiment.end(run_id, "FINISHED", time.time())


def _attach_scores(experiment: Experiment, run_id: str, table: TableListing, link: str) -> None:
    """Its CSV files and figures. Notes and pages quote the data, and so do some of the cells."""
    for path in (path for path in table.files if path.suffix == ".csv"):
        with path.open(encoding="utf-8", newline="") as stream:
            header, *lines = csv.reader(stream)
        if header[:3] == ["row", "column", "value"]:
            lines = [each for each in lines if _is_a_score(*each[:3])]
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *lines])
        experiment.attach_text(run_id, path.name, text.getvalue())
    experiment.attach(run_id, [path for path in table.files if path.suffix in (".png", ".svg")])
    experiment.tag(run_id, WITHHELD | {DESCRIPTION_TAG: link + WITHOUT_TEXTS})


def _is_a_score(row: str, _: str, value: str) -> bool:
    return not row.startswith("label/") and bool(re.fullmatch(r"[-+.e\d]*", value))


def _attach_whole(experiment: Experiment, run_id: str, table: TableListing, link: str) -> None:
    if pages := [path.read_text(encoding="utf-8") for path in table.files if path.suffix == ".md"]:
        experiment.tag(run_id, {DESCRIPTION_TAG: _description(link + pages[0], run_id)})
    experiment.attach(run_id, [path for path in table.files if path.suffix != ".html"])
    for path in (path for path in table.files if path.suffix == ".html"):
        # The policy forbids only the scripts that come after it.
        page = path.read_text(encoding="utf-8")
        page = page.replace(CONTENT_POLICY, FOLLOW_LINKS + CONTENT_POLICY, 1)
        experiment.attach_text(run_id, path.name, page)


def _link_runs(runs: Experiment, table: TableListing, behind: Sequence[RunEntry]) -> str:
    """Tag the table's runs and save a view of them. Returns its filter."""
    for entry in behind:
        versions = entry.tags.get(TABLES_TAG, "").split()
        if table.version not in versions:
            entry.tags[TABLES_TAG] = " ".join([*versions, table.version])[-MAX_TAG_LENGTH:]
            runs.tag(entry.run_id, {TABLES_TAG: entry.tags[TABLES_TAG]})
    condition = f"tags.{TABLES_TAG} LIKE '%{table.version}%'"
    if behind:
        views.save_linked_view(runs, table.version, behind, condition)
    return condition


def _name_older_tables(experiment: Experiment, entries: Entries) -> None:
    """Version 0.1.0 gave every version of a table the same name."""
    named: list[RunEntry] = []
    for entry in oldest_first(entries):
        if NAME_TAG not in entry.tags:
            experiment.tag(entry.run_id, {NAME_TAG: entry.tags["target"]})
            if namesakes := [each for each in named if each.name == entry.name]:
                name = names.with_suffix(entry.name, [], entry.tags[KEY_TAG], namesakes)
                experiment.rename(entry.run_id, name)
        named.append(entry)


def _age(table: TableListing, entries: Entries) -> int:
    return max(
        (entry.started_ms for key in table.runs for entry in entries.get(key, ())), default=0
    )


def _description(page: str, run_id: str) -> str:
    """The table's Markdown in MLflow's dialect, with as many whole lines as a tag holds."""
    page = re.sub(
        r"\]\(\.\./figures/([^)]+)\.png\)",
        # It draws an image at its own size, and the PNG is wider than the page.
        lambda found: f"](get-artifact?run_uuid={run_id}&path={quote(found[1])}.svg)",
        page,
    )
    # It knows fewer backslash escapes than the standard has.
    page = re.sub(r"\\(\W|_)", lambda found: f"&#{ord(found[1])};", page)
    page = re.sub("-{4,}", "---", re.sub(" {2,}", " ", page))
    # It draws a table without any room between the cells.
    page = re.sub(r"(?m)(?<=[^-|:]) \| (?=.*\|$)", " |&emsp;", page)
    if len(page) <= MAX_TAG_LENGTH:
        return page
    return page[: MAX_TAG_LENGTH - len(TRUNCATED)].rpartition("\n")[0].rstrip() + TRUNCATED
