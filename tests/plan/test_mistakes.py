import pytest

from promptrig.errors import UserError
from promptrig.plan.build import draw_up
from promptrig.plan.mistakes import read_checked
from support.checkout import ROOT


def test_the_shipped_params_files_have_no_mistake():
    for path in (ROOT / "params.yaml", ROOT / "pipeline/promptrig/workspace/params.yaml"):
        assert read_checked(path)[1] == []


def test_every_mistake_is_reported_at_once_by_key(plan):
    with pytest.raises(UserError) as raised:
        plan(
            promt_length=1,
            learning_rate=-1,
            scheduler="cosine",
            data_dir="nowhere",
            overrides={"qreccc": {}, "xsum": {"prompt_vocab": {"epoch": 2}}},
        )
    first, *lines = str(raised.value).splitlines()
    assert "6 mistakes" in first
    by_key = dict(line.strip().split(": ", 1) for line in lines)
    assert "Did you mean prompt_length?" in by_key["promt_length"]
    assert "Did you mean qrecc?" in by_key["overrides.qreccc"]
    assert "Did you mean epochs?" in by_key["overrides.xsum.prompt_vocab.epoch"]
    assert {"learning_rate", "scheduler", "data_dir"} < by_key.keys()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"profile": "smal"}, "profile: "),
        ({"profile": "own"}, "profile: "),
        ({"epochs": True}, "epochs: "),
        ({"epochs": 1.5}, "epochs: "),
        ({"epochs": 10**12}, "epochs: 1,000,000,000,000 is past the limit of 10,000,000."),
        ({"overrides": {"spc": {"all": {"transfer_steps": 10**12}}}}, "transfer_steps: 1,000,"),
        ({"devices_per_run": 10**6}, "devices_per_run: should be less than or equal to 128"),
        ({"learning_rate": float("nan")}, "learning_rate: "),
        ({"seeds": [1, 1]}, "seeds: a seed stands twice"),
        ({"own_methods": ["lora", "lora"]}, "own_methods: a method stands twice"),
        ({"transfer_methods": ["few_shot"]}, "few_shot is a baseline for own_methods alone"),
        ({"seeds": []}, "seeds: "),
        ({"methods": ["finetune", "promt_vocab"]}, "Did you mean prompt_vocab?"),
        ({"methods": ["finetune"]}, "transfer_methods: prefix_dec_vocab must be in methods"),
        ({"overrides": {"spc": {"all": {"precision": "fp16"}}}}, "overrides.spc.all.precision: "),
        ({"overrides": {"spc": {"all": {"backbone": "./gone"}}}}, "folder ./gone does not exist"),
        ({"profile": "small", "prompt_length": 1000}, "prompt_length: 1000 prompt positions"),
        ({"overrides": {"spc": {"all": {"spc_shuffled": True, "batch_size": 1}}}}, "two examples"),
        ({"domain_corpus": "bbc2004"}, "domain_corpus: "),
        ({"own_tasks": {"a b": {"hub": "x", "source": "s", "target": "t"}}}, "own_tasks.a b: "),
        ({"own_tasks": {"a": {"file": "a.csv", "source": "s", "target": "t"}}}, "a.csv is missing"),
        ({"own_tasks": {"a": {"hub": "x", "source": "s"}}}, "own_tasks.a.target: "),
    ],
)
def test_a_mistake_names_its_cause(plan, changes, message):
    with pytest.raises(UserError) as raised:
        plan(**changes)
    assert message in str(raised.value)


def test_epochs_have_no_limit_where_patience_ends_a_run(plan):
    draft = plan(overrides={"qrecc": {"all": {"epochs": 10**12, "patience": 2}}})
    assert any(job.spec.epochs == 10**12 for job in draft.jobs)


def test_paper_needs_a_gpu_or_leave_to_go_without(plan, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UserError, match="paper needs a GPU"):
        plan(profile="paper")
    assert plan(profile="paper", allow_cpu=True).jobs


@pytest.mark.parametrize("text", ["", "- a", "a: [", "a: 1\na: 2"])
def test_a_file_that_is_no_mapping_is_refused(project, text):
    (project / "params.yaml").write_text(text)
    with pytest.raises(UserError, match=r"params\.yaml"):
        draw_up(project / "params.yaml")


@pytest.mark.parametrize(
    ("kind", "method", "message"),
    [("vit", "lora", "is a vit model"), ("llama", "prefix_both_rand", "has no encoder")],
)
def test_what_a_model_cannot_do_is_refused_with_the_reason(plan, project, kind, method, message):
    (project / "config.json").write_text(f'{{"model_type": "{kind}"}}')
    task = {"hub": "x", "source": "s", "target": "t", "backbone": str(project)}
    with pytest.raises(UserError, match=rf"own_tasks.mine.backbone: .* {message}"):
        plan(own_tasks={"mine": task}, own_methods=[method])
