"""The stages that build one table from its runs, and the report from all tables."""

from collections.abc import Sequence
from pathlib import Path

from promptrig.config.params import Params
from promptrig.console import say
from promptrig.files import read_json, write_text
from promptrig.report.answers import answers, as_text
from promptrig.report.html import web_page
from promptrig.report.inputs import Inputs
from promptrig.report.page import provenance, read_page
from promptrig.report.plots import write_plots
from promptrig.report.render import (
    advice_markdown,
    brief_markdown,
    claims_csv,
    one_line,
    recommendations_csv,
    verdicts_markdown,
)
from promptrig.report.writing import write_listing, write_table
from promptrig.runs.folder import RunFolder
from promptrig.schema import SEARCH_SUFFIX, ReportArgs, Stage, TableArgs
from promptrig.scoring import Scorer, as_planned
from promptrig.search import Search
from promptrig.studies import STUDIES, claim_family, published
from promptrig.studies.base import Target
from promptrig.tracking.mirror import mirror_table


def inputs_of(
    args: TableArgs, runs: Sequence[Path], prepared: Sequence[Path], sources: Sequence[Path]
) -> Inputs:
    """With these of the table's runs, scored afresh."""
    scorer, declared = Scorer(prepared, args.more_tests), Params.model_validate(args.declared)

    def judged(folder: Path) -> RunFolder:
        run = RunFolder.open(folder)
        return scorer.judged(run, as_planned(run.spec, folder, args.scoring))

    return Inputs(
        target=args.target,
        profile=args.profile,
        runs=list(map(judged, runs)),
        data=args.data,
        dataset=args.dataset,
        overrides=args.overrides,
        specs=args.specs,
        scorer=scorer,
        sources=list(map(judged, sources)),
        searched=args.searched,
        family=claim_family(declared, args.target),
        margin=declared.margin,
        published=None if declared.own_tasks else published(args.target),
        study=STUDIES[args.study].title,
    )


def table(stage: Stage, args: TableArgs) -> None:
    folders, prepared, searches = list(args.runs), list(args.prepared), args.searches
    if args.run_groups and args.data:
        # Only the data names a task's domains, and so the runs and searches on them.
        folders += [
            each / name for each in args.run_groups for name in read_json(each / "runs.json")
        ]
        prepared += [args.data / "domains" / name for name in read_json(args.data / "domains.json")]
        places = [*(path.parent for path in searches), *args.run_groups]
        searches = [path for place in places for path in sorted(place.glob(f"*{SEARCH_SUFFIX}"))]
    inputs = inputs_of(args, folders, prepared, args.sources)
    inputs.searches.extend(map(Search.open, searches))
    targets = {each.name: each for each in STUDIES[args.study].stages if isinstance(each, Target)}
    origin = provenance(inputs, args.stage, stage.code, read_json(args.params))
    built = targets[args.stage.partition("@")[0]].build(inputs)
    listing = write_table(built, inputs, origin, args.results, args.search_table)
    if built.advice:
        write_plots(built, inputs, args.results)
    sheet = read_page(args.results / f"pages/{args.target}.json").sheet
    print(brief_markdown(sheet), flush=True)
    if sheet.advice:
        print(f"{advice_markdown(sheet.advice)}\n", flush=True)
    say(f"{listing.with_suffix('.md')} has this table with its notes.")
    mirror_table(listing, inputs.runs, inputs.searches)


def report(stage: Stage, args: ReportArgs) -> None:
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
    # MLflow tells reports apart by what their listing holds, and verdicts alone may be equal.
    runs = list(dict.fromkeys(key for page in pages for key in page.provenance.runs))
    mirror_table(write_listing(results, "report", profile, runs, list(texts)), [])
    lines = [*map(as_text, answers(pages, profile)), f"The report is in {results / 'report.html'}."]
    print("\n".join(one_line(each) for text in lines for each in text.split("\n")), flush=True)
