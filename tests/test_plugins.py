"""Plug-ins: what they add, what an edit to one reruns, and when their code is run."""

import shutil
import sys

import pytest
import torch
from torch.nn import functional

from promptrig import UserError, export_run, fingerprint, load_plugins, load_run, registry
from promptrig.evaluation.metrics import score
from promptrig.files import write_json
from promptrig.plan.build import draw_up
from promptrig.runs.model import build_model
from support.checkout import blocks
from support.engine import (
    SOURCES,
    TARGETS,
    assert_close,
    backbone,
    batch_of,
    inputs_of,
    outputs_without_promptrig,
    prepare,
    run,
    spec_of,
)

RECIPES = blocks("extending.md", "python", "Add a metric", "Add a method", "Add an auxiliary loss")
RUNS = {f"train_own@q-{name}-0" for name in ("lora", "norms", "entropy_lora")}


@pytest.fixture
def plugins(project):
    (project / "params.yaml").write_text("profile: own")
    (project / "plugins").mkdir()
    for code in RECIPES:
        (project / code.partition("\n")[0].removeprefix("# ")).write_text(code)
    return project / "plugins"


@pytest.fixture
def plan(plugins, questions, project):
    def planned(task=None, **params):
        data = {"file": str(questions), "source": "question", "target": "rewrite"}
        own = {"q": data | {"backbone": str(backbone("bart"))} | (task or {})}
        methods = ["lora", "norms", "entropy_lora"]
        values = {"profile": "own", "own_tasks": own, "own_methods": methods} | params
        write_json(project / "params.yaml", values)
        stages = draw_up(project / "params.yaml", papers=False).stages
        return {name: stage.to_watched_json() for name, stage in stages.items()}

    return planned


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    fingerprint._module.cache_clear()
    fingerprint._definition.cache_clear()


def test_a_metric_takes_the_best_reference(plugins):
    references = ["a b", ["a", "a b c"], "a"]
    assert score("same_length", references, ["x y", "x y z", "x y"]) == {
        "same_length": pytest.approx(200 / 3)
    }


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", r"bad\.py failed at line 4\. ZeroDivision"),
        ("-1", "from 0 to 100"),
        ("float('nan')", "nan"),
    ],
)
def test_a_faulty_metric_is_one_message(plugins, body, message):
    (plugins / "bad.py").write_text(
        f"import promptrig\n@promptrig.metric('bad')\ndef f(a, b):\n  return {body}"
    )
    with pytest.raises(UserError, match=message):
        score("bad", ["a"], ["b"])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def f(:", r"bad\.py failed at line 1\. SyntaxError"),
        ("import promptrig\npromptrig.metric('chrf')(len)", "There is a metric chrf already"),
        ("import promptrig\npromptrig.method('x')(len)", "must be a subclass of promptrig.Method"),
        (
            "import promptrig\n@promptrig.method('x')\nclass X(promptrig.Method):\n seed: int",
            "X declares seed, which every run has",
        ),
    ],
)
def test_a_faulty_plug_in_is_one_message(plugins, plan, code, message):
    (plugins / "bad.py").write_text(code)
    with pytest.raises(UserError, match=message):
        plan()


@pytest.mark.parametrize("kind", ["bart", "gpt2"])
def test_a_loss_reads_the_model_s_own_logits(plugins, kind):
    loaded = build_model(spec_of(kind, "finetune", loss="entropy"))
    model, (sources, targets) = loaded.model.eval(), batch_of(loaded)
    found, weights = model(sources, targets), list(model.trained_weights().values())
    logits = model.teacher_force(sources, targets)[0]
    entropies = torch.distributions.Categorical(logits=logits).entropy()
    term = -0.1 * sum(part.mean() for part in entropies.split(list(map(len, targets))))
    labels = inputs_of(sources, targets)["labels"]
    expected = functional.cross_entropy(logits, labels[labels >= 0], reduction="sum") + term
    assert_close(found.auxiliary, term)
    ours = torch.autograd.grad(found.cross_entropy + found.auxiliary, weights)
    assert_close(ours, torch.autograd.grad(expected, weights), 1e-3)


def test_a_setting_is_checked_and_reaches_its_method_alone(plan):
    before, after = plan(), plan(overrides={"q": {"all": {"norm_biases": False}}})
    assert changed(before, after) == {"train_own@q-norms-0", "own_table@q"}
    with pytest.raises(UserError, match=r"entropy_weight: should be greater than or equal to 0"):
        plan(overrides={"q": {"all": {"entropy_weight": -1}}})


@pytest.mark.parametrize(
    ("file", "old", "new", "stale"),
    [
        ("norms.py", '"norm" in name', '"layer_norm" in name', {"train_own@q-norms-0"}),
        ("norms.py", "Whether the biases train too.", "Biases too.", set()),
        ("confidence.py", "logs.exp() * logs", "logs", {"train_own@q-entropy_lora-0"}),
        ("length.py", "100.0", "50.0", {"own_table@q"}),
    ],
)
def test_an_edit_reruns_what_it_affects(plugins, plan, file, old, new, stale):
    before = plan({"metric": "same_length"})
    edit(plugins / file, old, new)
    assert changed(before, plan({"metric": "same_length"})) == stale


@pytest.mark.parametrize(
    ("line", "folder"),
    [("from plugins._parts import PART", "plugins"), ("from _parts import PART", "elsewhere")],
)
def test_code_that_a_plug_in_imports_counts_too(plugins, plan, project, monkeypatch, line, folder):
    (project / folder).mkdir(exist_ok=True)
    (helper := project / folder / "_parts.py").write_text('note = "the norm"\nPART = note[4:]\n')
    monkeypatch.syspath_prepend(project / "elsewhere")
    monkeypatch.delitem(sys.modules, "_parts", raising=False)
    edit(plugins / "norms.py", '"norm" in name', "PART in name")
    edit(plugins / "norms.py", "import promptrig\n", f"import promptrig\n{line}\n")
    before = plan()
    edit(helper, "the norm", "the layer_norm")
    assert changed(before, plan()) == {"train_own@q-norms-0"}


@pytest.mark.parametrize("metric", ["chrf", "same_length"])
def test_another_metric_trains_nothing_but_for_a_search_s_choice(plan, metric):
    assert changed(plan(), plan({"metric": metric})) == {"own_table@q"}
    stale = changed(plan(search={"trials": 2}), plan({"metric": metric}, search={"trials": 2}))
    assert "search_own@q-lora" in stale and not stale & RUNS


def test_a_run_s_code_is_run_only_where_the_user_points(plugins, project, monkeypatch):
    data = prepare(project / "data", list(zip(SOURCES, TARGETS, strict=True)))
    spec = spec_of("bart", "finetune", family="norms", learning_rate=0.1)
    trained = run(spec, data, project / "run")
    export_run(trained.path, project / "out")
    expected = load_run(trained.path).generate(SOURCES)
    assert outputs_without_promptrig(SOURCES, [project / "out"]) == [expected]

    del (
        registry.METHODS.loaded["norms"],
        registry.LOSSES.loaded["entropy"],
        registry.METRICS.loaded["same_length"],
    )
    for name in [name for name in sys.modules if name.partition(".")[0] == "plugins"]:
        del sys.modules[name]
    shutil.move(plugins, trained.path)
    shutil.move(project / "params.yaml", trained.path)
    monkeypatch.chdir(trained.path)
    with pytest.raises(UserError, match=r"There is no method norms\..*--plugins"):
        load_run(".")
    load_plugins("plugins")
    assert load_run(".").generate(SOURCES) == expected
