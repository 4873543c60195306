"""Build one table or figure from the runs that the plan names, and show it in MLflow."""

from importlib import import_module
from pathlib import Path

from promptrig.config.stages import Stage
from promptrig.files import read_json
from promptrig.report.inputs import Inputs
from promptrig.report.provenance import provenance
from promptrig.report.writing import write_table
from promptrig.runs.folder import RunFolder
from promptrig.tracking.mirror import mirror_table


def run(stage: Stage) -> None:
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
