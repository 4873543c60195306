"""Gather the tables' pages into report.html and the list of verdicts, and show them in MLflow."""

from pathlib import Path

from promptrig.config.stages import Stage
from promptrig.console import say
from promptrig.files import write_text
from promptrig.report.markdown import verdicts_markdown
from promptrig.report.page import read_page
from promptrig.report.verdict_layout import claims_csv
from promptrig.report.web import web_page
from promptrig.report.writing import write_listing
from promptrig.tracking.mirror import mirror_table


def run(stage: Stage) -> None:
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
