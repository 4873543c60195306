"""dvc.yaml and the plan describe the same stages, each in its own terms."""

from pathlib import Path

import pytest
from dvc.repo import Repo
from dvc.repo.reproduce import plan_repro

from promptrig.plan.build import draw_up
from promptrig.plan.pipeline import pipeline_text
from support.checkout import ROOT, copy_checkout

OWN = {"hub": "some/where", "source": "a", "target": "b"}
WIDE = {
    "seeds": [0, 3],
    "extra_seeds": {"tasks": ["xsum"], "methods": ["finetune"], "seeds": [7]},
    "own_tasks": {"plain": dict(OWN), "split_up": OWN | {"domain": "c"}},
}


def within(path, folders):
    return any(Path(path).is_relative_to(folder) for folder in folders)


@pytest.mark.parametrize("params", [{}, WIDE])
def test_dvc_knows_all_that_each_stage_reads_and_writes(project, params):
    copy_checkout(project, **params)
    draft = draw_up(project / "params.yaml")
    with Repo(str(project)) as repo:
        declared = {stage.name: stage for stage in repo.index.stages if stage.name != "plan"}
        order = [stage.name for stage in plan_repro(repo.index.graph, repo.index.stages)]
    assert next(name for name in order if "table" in name) == "spc_table2"
    assert order[-1] == "report"
    assert declared.keys() == draft.stages.keys()
    receipts = {}
    for name, stage in draft.stages.items():
        args, deps = stage.args, [dep.def_path for dep in declared[name].deps]
        outs = [out.def_path for out in declared[name].outs]
        assert declared[name].cmd == f"exec python3 -m stages.{args.step} {deps[0]}"
        assert deps[0] == f"results/demo/plan/{name}.json"
        jobs, args = getattr(args, "jobs", ()), dict(args)
        written = [*(job.out for job in jobs), args.get("out"), args.get("receipt")]
        read = [path for job in jobs for path in (job.data, job.init_from)]
        read += [args.get(key) for key in ("data", "phrases", "clusters")]
        receipts |= {path: args.get("receipt") for path in written}
        written += [f"results/demo/pages/{args['target']}.json"] if "target" in args else []
        read += args.get("pages", ())
        read += [receipts[run] for run in (*args.get("runs", ()), *args.get("run_groups", ()))]
        assert all(within(path, outs) for path in written if path), name
        assert all(within(path, deps) for path in read if path), name


def test_dvc_yaml_is_what_the_studies_describe():
    assert (ROOT / "dvc.yaml").read_text() == pipeline_text(papers=True), "Run `make dvc.yaml`."


def test_a_checkout_without_own_tasks_declares_only_plots_that_its_stages_write(project):
    """For any other, `dvc plots show` would say that it failed to load."""
    copy_checkout(project)
    with Repo(str(project)) as repo:
        outs = {out.def_path for out in repo.index.outs}
        (plots,) = repo.index._plots.values()
    for name, plot in (each for named in plots for each in named.items()):
        assert set(plot["y"] if isinstance(plot["y"], dict) else [name]) <= outs
