"""The text of dvc.yaml, for the checkout and for a workspace. `make dvc.yaml` writes the first."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq

from promptrig.config.validate import spell_null
from promptrig.studies import PAPERS, studies_of
from promptrig.studies.base import Data, Domains, MoreTests, Runs, Stages, Target, Transfers

HEADER = """\
# `plan` turns params.yaml, the data files and the code into one file for each stage, and a stage
# runs again only when its file or its inputs change. A training stage leaves a receipt, so that a
# table can depend on a folder of them, whatever the lists of methods and seeds. A stage for a
# search, for domains or for more tests does nothing unless params.yaml asks for it.
# Without `exec`, a shell such as dash stays between DVC and the stage, which then misses signals.
"""
OF_THE_CHECKOUT = "# `make dvc.yaml` writes this file from pipeline/promptrig/studies.\n"
OF_A_WORKSPACE = (
    "# You may edit this file. `promptrig upgrade` only adds the stages that it lacks.\n"
)
REPORT_TABLES = ("claims.csv", "claims.md", "recommendations.csv", "report.json")


def pipeline_text(papers: bool, domains: bool = True) -> str:
    """A workspace has the domain stages only if it uses them, since they are many."""
    yaml, entries = YAML(), pipeline(papers, domains)
    yaml.width = 100
    spell_null(yaml)

    def dumped(value: Any) -> str:
        yaml.dump(value, text := io.StringIO())
        return text.getvalue()

    stages = (dumped({"stages": {name: stage}}) for name, stage in entries["stages"].items())
    body = "\n".join(text.removeprefix("stages:\n") for text in stages)
    origin = OF_THE_CHECKOUT if papers else OF_A_WORKSPACE
    return f"{origin}{HEADER}stages:\n{body}\n{dumped({'plots': entries['plots']})}"


def pipeline(papers: bool, domains: bool = True) -> dict[str, Any]:
    start = "exec python3 -m stages." if papers else "exec promptrig stage "
    plan = {"cmd": start + ("plan" if papers else "plan_own"), "always_changed": True}
    entries = {"plan": plan | {"params": [{"params.yaml": None}], "outs": _paths(["plan"])}}
    stages = [each for study in studies_of(papers) for each in study.stages]
    # DVC builds what stands first, with all that it needs. So tables come before their runs.
    stages.sort(key=lambda each: (not getattr(each, "first", False), not isinstance(each, Target)))
    for each in (*(each for each in stages if domains or not isinstance(each, Domains)), None):
        for group, step, paths in _entries(each):
            file = f"plan/{stage_name(group)}.json"
            matrix = {key: _on_one_line(values) for key, values in group.matrix.items()}
            paths["deps"] = [file, *paths["deps"]]
            entries[group.name] = {
                **({"matrix": matrix} if matrix else {}),
                "cmd": f"{start}{step} {_paths([file])[0]}",
                **{section: _paths(listed) for section, listed in paths.items() if listed},
            }
    # `dvc plots show` reports a plot whose stage does not exist, as an own task's may not.
    studies = PAPERS if papers else studies_of(papers)
    return {"stages": entries, "plots": [plot for study in studies for plot in study.plots]}


def stage_name(stages: Stages) -> str:
    return stages.name + ("@${key}" if stages.matrix else "")


def receipt(stages: Stages, group: str) -> str:
    return f"receipts/{group}/{stage_name(stages)}.json"


def search_stages(runs: Runs) -> Runs | None:
    if not runs.searches or not runs.searches.name:
        return None
    matrix = {key: values for key, values in runs.matrix.items() if key != "seed"}
    out = runs.searches.out.replace("-".join(f"${{item.{key}}}" for key in matrix), "${key}")
    return replace(runs, name=runs.searches.name, matrix=matrix, out=f"searches/{out}")


def _entries(stages: Stages | None) -> Iterator[tuple[Stages, str, dict[str, list[str]]]]:
    """Each with its step and its paths. None is the report, which depends on every table's page."""
    match stages:
        case Data():
            yield stages, stages.step, {"deps": list(stages.needs.values()), "outs": [stages.out]}
        case Runs():
            if search := search_stages(stages):
                outs = [search.out, receipt(search, search.group)]
                yield search, "search", {"deps": [f"data/{search.data}"], "outs": outs}
            outs = [stages.out, receipt(stages, stages.group)]
            yield stages, "train", {"deps": _inputs(stages), "outs": outs}
        case Transfers():
            data = dict.fromkeys(
                f"data/{each.partition('/')[0]}" for each in stages.targets.values()
            )
            outs = ["transfers/${key}", receipt(stages, stages.group)]
            yield stages, "train", {"deps": [*data, "runs/${key}"], "outs": outs}
        case Domains():
            deps = _inputs(stages.runs)
            if stages.transfers:
                deps = [deps[0], replace(stages, transfers=False).out]
            outs = [stages.out, receipt(stages, stages.runs.group)]
            yield stages, "train_domains", {"deps": deps, "outs": outs}
        case MoreTests():
            deps = [f"data/{stages.data}", f"receipts/{stages.group}"]
            yield stages, "predict", {"deps": deps, "outs": [stages.out]}
        case Target():
            yield stages, "table", _table_paths(stages)
        case None:
            outs = ["report.html", *(f"tables/{name}" for name in REPORT_TABLES)]
            yield Stages(name="report"), "report", {"deps": ["pages"], "outs": outs}


def _inputs(runs: Runs) -> list[str]:
    chosen = [f"searches/{runs.searches.out}/chosen.json"] if runs.searches else []
    return [f"data/{runs.data}", *chosen]


def _table_paths(target: Target) -> dict[str, list[str]]:
    name = target.files or target.name
    outs = [f"tables/{name}.{suffix}" for suffix in ("csv", "md", "tex", "json")]
    outs += [f"tables/{target.trials}_search.csv"] if target.trials else []
    outs += [f"pages/{name}.json"]
    outs += [f"figures/{name}.{suffix}" for suffix in ("png", "svg") if target.figure]
    outs += [f"{folder}/{name}.csv" for folder in target.plots]
    deps = [f"data/{target.data}"] if target.data else []
    deps += [f"receipts/{group}" for group in target.groups]
    deps += [target.more_tests] if target.more_tests else []
    return {
        "deps": deps,
        "outs": outs,
        "metrics": [f"metrics/{name}.json"] if target.metrics else [],
    }


def _paths(paths: Sequence[str]) -> list[str]:
    return [f"results/${{profile}}/{path}" for path in paths]


def _on_one_line(values: Sequence[str] | str) -> Any:
    if isinstance(values, str):
        return values
    (listed := CommentedSeq(values)).fa.set_flow_style()
    return listed


if __name__ == "__main__":
    print(pipeline_text(papers=True), end="")
