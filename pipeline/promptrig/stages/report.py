"""The stages that build one table from its runs, and the report from all tables."""

from importlib import import_module
from pathlib import Path

from promptrig.console import say
from promptrig.files import read_json, write_text
from promptrig.report.html import web_page
from promptrig.report.inputs import Inputs
from promptrig.report.page import provenance, read_page
from promptrig.report.render import claims_csv, verdicts_markdown
from promptrig.report.writing import write_listing, write_table
from promptrig.runs.folder import RunFolder
from promptrig.schema import Stage
from promptrig.tracking.mirror import mirror_table


def table(stage: Stage) -> None:
    args = stage.args
    folders = [Path(folder) for folder in args["runs"]]
    for group in map(Path, args["run_groups"]):
        folders += [group / name for name in read_json(group / "runs.json")]
    prepared = [Path(folder) for folder in args["prepared"]]
    if args["run_groups"]:
        domains = read_json(Path(args["data"], "domains.json"))
        prepared += [Path(args["data"], "domains", domain) for domain in domains]
    inputs = Inputs(
        target=args["target"],
        profile=args["profile"],
        runs=[RunFolder.open(folder) for folder in folders],
        data=Path(args["data"]) if args["data"] else None,
        overrides=args["overrides"],
        options=args["options"],
        prepared=prepared,
        sources=[RunFolder.open(Path(folder)) for folder in args["sources"]],
    )
    module, _, name = args["builder"].rpartition(".")
    table = getattr(import_module(module), name)(inputs)
    origin = provenance(inputs, args["stage"], stage.code, read_json(Path(args["params"])))
    listing = write_table(table, inputs, origin, Path(args["results"]))
    print(listing.with_suffix(".md").read_text(encoding="utf-8"), flush=True)
    mirror_table(listing, inputs.runs)


def report(stage: Stage) -> None:
    results, profile = Path(stage.args["results"]), stage.args["profile"]
    pages = [read_page(Path(path)) for path in stage.args["pages"]]
    verdicts = [verdict for page in pages for verdict in page.sheet.verdicts]
    texts = {
        "tables/claims.csv": claims_csv(verdicts),
        "tables/claims.md": f"## Verdicts\n\n{verdicts_markdown(verdicts)}\n",
        "report.html": web_page(pages, profile),
    }
    for name, text in texts.items():
        write_text(results / name, text)
    print(texts["tables/claims.md"], flush=True)
    # MLflow tells reports apart by what their listing holds, and verdicts alone may be equal.
    runs = list(dict.fromkeys(key for page in pages for key in page.provenance.runs))
    mirror_table(write_listing(results, "report", profile, runs, list(texts)), [])
    say(f"The report is in {results / 'report.html'}.")
