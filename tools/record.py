"""Record a study's tables in docs/results: python -m tools.record RESULTS_FOLDER.

It takes whichever tables are built, keeps those recorded before, and fills each marked part of
that folder's README.
"""

import csv
import io
import json
import re
import sys
from dataclasses import asdict, replace
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from promptrig.claims.verdicts import Verdict
from promptrig.errors import UserError
from promptrig.files import read_json, staged, write_text
from promptrig.report.page import Page, read_page
from promptrig.report.render import claims_csv, markdown, verdicts_markdown

ROOT = Path(__file__).parents[1]
PART = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
ABSOLUTE_PATH = re.compile(r"(?<![\w.<])/[\w.-]+/[^\s\",]+")
LEFT_OUT = "The examples are left out here, since they quote the corpus."
VERDICTS = TypeAdapter(list[Verdict])


def record(results: Path, docs: Path) -> list[str]:
    """Returns the targets that it found. A refusal changes nothing."""
    found = [target for target in targets() if (results / f"pages/{target}.json").exists()]
    if not found:
        raise UserError(f"{results} has no table of the papers. Name a folder like results/small.")
    pages = [read_page(results / f"pages/{target}.json") for target in found]
    folder = docs / "results"
    text = (folder / "README.md").read_text(encoding="utf-8")
    _check_profiles(pages, folder)
    files = {name: each for page in pages for name, each in _texts(page, results).items()}
    for name, content in files.items():
        if path := ABSOLUTE_PATH.search(content):
            raise UserError(f"{name} would hold {path[0]}, a path of this machine.")
    for name, content in files.items():
        write_text(folder / name, content)
    for name in (f"figures/{page.sheet.target}.png" for page in pages if page.figure):
        with staged(folder / name) as draft:
            draft.write_bytes((results / name).read_bytes())
    write_text(folder / "tables/claims.csv", claims_csv(verdicts := _verdicts(folder)))
    write_text(folder / "tables/claims.md", f"## Verdicts\n\n{verdicts_markdown(verdicts)}\n")
    parts = _parts(folder)
    write_text(folder / "README.md", PART.sub(lambda m: f"{m[1]}\n{parts[m[2]]}\n\n{m[3]}", text))
    return found


def targets() -> list[str]:
    stages = yaml.safe_load((ROOT / "dvc.yaml").read_text(encoding="utf-8"))["stages"]
    return [name for name in stages if name.startswith(("spc_", "analogy_"))]


def _check_profiles(pages: list[Page], folder: Path) -> None:
    profiles = {page.provenance.profile for page in pages}
    if "demo" in profiles:
        raise UserError("The demo is no evidence, so it is not recorded.")
    profiles |= {read_json(path)["profile"] for path in folder.glob("provenance/*.json")}
    if len(profiles) > 1:
        raise UserError(f"That would mix {' and '.join(sorted(profiles))}. Remove {folder} first.")


def _texts(page: Page, results: Path) -> dict[str, str]:
    """Sample predictions and quoted rows stay behind: the data sets are not ours to publish."""
    sheet, name = page.sheet, page.sheet.target
    quoted = {row for grid in sheet.grids for row in grid.quoted_rows}
    grids = [grid for grid in sheet.grids if not grid.quoted_rows]
    public = replace(sheet, grids=grids, notes=sheet.notes + ([LEFT_OUT] if quoted else []))
    with (results / f"tables/{name}.csv").open(encoding="utf-8", newline="") as stream:
        lines = [line for line in csv.reader(stream) if line[0] not in quoted]
    csv.writer(cells := io.StringIO(), lineterminator="\n").writerows(lines)
    origin = asdict(page.provenance) | {"runs": len(page.provenance.runs)}
    texts = {
        f"tables/{name}.md": markdown(public),
        f"tables/{name}.csv": cells.getvalue(),
        f"provenance/{name}.json": _by_line(origin),
    }
    if sheet.verdicts:
        texts[f"verdicts/{name}.json"] = f"{VERDICTS.dump_json(sheet.verdicts).decode()}\n"
    return texts


def _by_line(values: dict[str, object]) -> str:
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _verdicts(folder: Path) -> list[Verdict]:
    paths = (folder / f"verdicts/{target}.json" for target in targets())
    stored = (VERDICTS.validate_json(path.read_bytes()) for path in paths if path.exists())
    return [verdict for verdicts in stored for verdict in verdicts]


def _parts(folder: Path) -> dict[str, str]:
    """What each marked part holds, from all that is recorded."""
    recorded = [target for target in targets() if (folder / f"tables/{target}.md").exists()]
    missing = ", ".join(f"`{target}`" for target in targets() if target not in recorded)
    return {
        "missing": f"Not recorded yet: {missing}." if missing else "Every target is recorded.",
        "provenance": _index(folder, recorded),
    }


def _index(folder: Path, recorded: list[str]) -> str:
    lines = ["| Target | Commit | Runs | Minutes | Machine |", "| --- | --- | --: | --: | --- |"]
    for target in recorded:
        origin = read_json(folder / f"provenance/{target}.json")
        commit = origin["commit"][:7] + (" with edits" if "," in origin["commit"] else "") or "none"
        lines.append(
            f"| [{target}](tables/{target}.md) "
            f"| [{commit}](provenance/{target}.json) | {origin['runs']} "
            f"| {origin['run_seconds'] / 60:.0f} | {'; '.join(origin['machines'])} |"
        )
    note = "Minutes are the runs' working time."
    return "\n".join([*lines, "", f"{note} Tables share runs, so their minutes do not add up."])


def main(arguments: list[str]) -> int:
    try:
        if len(arguments) != 1:
            raise UserError("Name one folder: python -m tools.record results/small")
        print("Recorded", ", ".join(record(Path(arguments[0]), ROOT / "docs")))
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
