"""The stages that build one table from its runs, and the report from all tables."""

from collections.abc import Callable

from promptrig.console import say
from promptrig.files import read_json, write_text
from promptrig.report import analogy, comparison, figures, spc, spc_setup
from promptrig.report.html import web_page
from promptrig.report.inputs import Inputs
from promptrig.report.page import provenance, read_page
from promptrig.report.plots import write_plots
from promptrig.report.render import (
    advice_markdown,
    claims_csv,
    recommendations_csv,
    verdicts_markdown,
)
from promptrig.report.table import Table
from promptrig.report.writing import write_listing, write_table
from promptrig.runs.folder import RunFolder
from promptrig.schema import SEARCH_SUFFIX, ReportArgs, Stage, TableArgs
from promptrig.search import Search
from promptrig.tracking.mirror import mirror_table

TABLES: dict[str, Callable[[Inputs], Table]] = {
    "spc_table1": spc_setup.prompts_table,
    "spc_table2": spc.methods_table,
    "spc_table3": spc.methods_table,
    "spc_table4": spc.across_domains,
    "spc_table5": spc.paraphrase,
    "spc_table6": spc.across_tasks,
    "spc_table7": spc_setup.parameters_table,
    "spc_table8": spc_setup.settings_table,
    "spc_figure2": figures.ablation,
    "spc_figure3": figures.prompt_length,
    "spc_position": spc.position,
    "spc_cost": spc.cost,
    "analogy_models": analogy.models,
    "analogy_positions": analogy.positions,
    "analogy_layers": analogy.layers,
    "analogy_templates": analogy.templates,
    "analogy_examples": analogy.examples,
    "analogy_statistics": analogy.statistics,
    "analogy_lengths": analogy.lengths,
    "analogy_overlap": analogy.overlap,
    "analogy_clusters": analogy.clusters,
    "own_task": comparison.own_task,
}


def table(stage: Stage, args: TableArgs) -> None:
    folders, prepared = list(args.runs), list(args.prepared)
    for group in args.run_groups:
        folders += [group / name for name in read_json(group / "runs.json")]
    if args.run_groups and args.data:
        prepared += [args.data / "domains" / name for name in read_json(args.data / "domains.json")]
    searches = list(args.searches)
    if args.run_groups:
        # Only the data names a task's domains, and so the searches on them.
        places = [*(path.parent for path in searches), *args.run_groups]
        searches = [path for place in places for path in sorted(place.glob(f"*{SEARCH_SUFFIX}"))]
    inputs = Inputs(
        target=args.target,
        profile=args.profile,
        runs=[RunFolder.open(folder) for folder in folders],
        data=args.data,
        dataset=args.dataset,
        overrides=args.overrides,
        specs=args.specs,
        prepared=prepared,
        sources=[RunFolder.open(folder) for folder in args.sources],
        searches=list(map(Search.open, searches)),
        searched=args.searched,
        claims=args.claims,
        margin=args.margin,
    )
    origin = provenance(inputs, args.stage, stage.code, read_json(args.params))
    built = TABLES[args.builder](inputs)
    listing = write_table(built, inputs, origin, args.results, args.search_table)
    if args.builder == "own_task":
        write_plots(built, inputs, args.results)
    print(listing.with_suffix(".md").read_text(encoding="utf-8"), flush=True)
    mirror_table(listing, inputs.runs, inputs.searches)


def report(args: ReportArgs) -> None:
    results, profile = args.results, args.profile
    pages = [read_page(path) for path in args.pages]
    verdicts = [verdict for page in pages for verdict in page.sheet.verdicts]
    advice = [page.sheet.advice for page in pages if page.sheet.advice]
    texts = {
        "tables/claims.csv": claims_csv(verdicts),
        "tables/claims.md": f"## Verdicts\n\n{verdicts_markdown(verdicts)}\n",
        "tables/recommendations.csv": recommendations_csv(advice),
        "report.html": web_page(pages, profile),
    }
    for name, text in texts.items():
        write_text(results / name, text)
    print(texts["tables/claims.md"], flush=True)
    for each in advice:
        print(f"## Which method to ship for {each.task}\n\n{advice_markdown(each)}\n", flush=True)
    # MLflow tells reports apart by what their listing holds, and verdicts alone may be equal.
    runs = list(dict.fromkeys(key for page in pages for key in page.provenance.runs))
    mirror_table(write_listing(results, "report", profile, runs, list(texts)), [])
    say(f"The report is in {results / 'report.html'}.")
