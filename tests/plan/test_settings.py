import math

import pytest

from promptrig.config.resolve import Resolver
from promptrig.methods.spc import SPC


def specs(draft):
    return {job.spec.name: job.spec for job in draft.jobs}


def changed(before, after):
    return {name for name, stage in after.stages.items() if stage != before.stages.get(name)}


def test_prompt_length_reaches_prompts_and_prefixes_and_nothing_else(plan):
    stages = changed(plan(), after := plan(prompt_length=120))
    trained = {name for name in stages if name.startswith("train@qrecc")}
    assert len(trained) == 10
    assert all("prompt" in name or "prefix" in name for name in trained)
    spared = ("finetune", "untuned", "analogy", "sweep_length", "figure3", "table7", "prepare")
    assert not [name for name in stages if any(word in name for word in spared)]
    assert after.stages["spc_table2"].args.overrides == ["prompt_length=120"]


def test_an_override_names_its_methods_and_tasks_unless_all_have_it(plan):
    rates = {"finetune": {"learning_rate": 0.25}, "prompt_vocab": {"learning_rate": 0.5}}
    stages = plan(overrides={"qrecc": rates, "sport": {"all": {"num_beams": 7}}}).stages
    assert stages["spc_table2"].args.overrides == [
        "learning_rate=0.25 (finetune)",
        "learning_rate=0.5 (prompt_vocab)",
    ]
    assert stages["spc_table4"].args.overrides == ["num_beams=7 (sport)"]
    assert plan(epochs=7).stages["spc_table2"].args.overrides == ["epochs=7"]


@pytest.mark.parametrize(
    "change",
    [
        {"prompt_position": "both"},
        {"learning_rate": 0.123},
        {"scheduler": "linear"},
        {"warmup": "10%"},
        {"batch_size": 3},
        {"epochs": 7},
        {"num_beams": 5},
    ],
)
def test_table_8_keys_spare_table_7_and_the_analogies(plan, change):
    stages = changed(plan(), plan(**change))
    assert "train@xsum-spc_prompt_vocab-0" in stages
    assert not [name for name in stages if "analogy" in name or name == "spc_table7"]


def test_an_override_reaches_one_task_and_method_and_beats_the_top_level(plan):
    override = {"qrecc": {"prompt_vocab": {"learning_rate": 0.03}}}
    after = plan(learning_rate=0.5, overrides=override)
    stages = changed(plan(learning_rate=0.5), after)
    assert {name for name in stages if "@" in name} == {"train@qrecc-prompt_vocab-0"}
    assert specs(after)["qrecc-prompt_vocab-0"].learning_rate == 0.03


def test_all_positions_reaches_only_the_three_masking_schemes(plan):
    everywhere = {scope: {"all": {"all_positions": False}} for scope in ("spc", "analogy")}
    stages = changed(plan(), plan(overrides=everywhere))
    assert {name.partition("@")[2] for name in stages if "@" in name} == {
        f"{scheme}-0" for scheme in ("term_d", "any_term", "any_span")
    }


def test_a_rate_that_arrives_as_text_is_a_number(plan):
    assert specs(plan(learning_rate="1e-05"))["xsum-finetune-0"].learning_rate == 0.00001


def test_other_shots_or_more_seeds_retrain_no_source(plan):
    stages = changed(plan(), plan(shots=4))
    assert {name.split("_")[0] for name in stages if "@" in name} == {"transfer"}
    assert all(name.endswith("-1") for name in changed(plan(), plan(seeds=[0, 1])) if "@" in name)


def test_a_main_run_s_weights_are_dropped_only_on_request(plan):
    jobs = plan(profile="paper", allow_cpu=True).jobs
    assert all(job.keep_weights == (job.spec.kind == "main") for job in jobs)
    draft = plan(keep_weights=False)
    read_later = {job.init_from for job in draft.jobs if job.init_from}
    assert read_later <= {job.out for job in draft.jobs if job.keep_weights}
    large = [job for job in draft.jobs if job.spec.family in ("finetune", "causal")]
    kept = {job.spec.name for job in large if job.keep_weights and job.out not in read_later}
    assert kept == {"analogy-any_term-0"}
    assert all(job.keep_weights for job in plan(keep_weights=True).jobs)


def test_the_paper_profile_has_the_published_settings(plan):
    runs = specs(plan(profile="paper", allow_cpu=True))
    published = {
        "qrecc-spc_prompt_vocab-0": ("facebook/bart-large", "decoder", 200, 16, 50),
        "xsum-prefix_dec_vocab-0": ("facebook/bart-large", "decoder", 200, 16, 50),
        "qqp-small-prompt_vocab-0": ("google/t5-small-lm-adapt", "encoder", 120, 16, 200),
        "mrpc-large-spc_prompt_vocab-0": ("google/t5-xl-lm-adapt", "encoder", 120, 16, 200),
    }
    for name, expected in published.items():
        run = runs[name]
        assert (run.backbone, run.prompt_position, run.prompt_length) == expected[:3]
        assert (run.batch_size, run.epochs) == expected[3:]
        assert run.backbone_dropout and run.patience is None
    lengths = {run.prompt_length for run in runs.values() if run.kind == "length"}
    assert lengths == {1, 5, *range(10, 201, 10)}
    assert runs["xsum-finetune-0"].validation_share == 0.1
    assert runs["analogy-any_term-0"].patience == 2


def test_small_trains_and_tests_at_least_as_much_as_it_promises(plan):
    draft = plan(profile="small")
    for job in draft.jobs:
        if job.spec.kind == "main" and job.spec.epochs:
            data = job.data.relative_to(draft.results / "data").parts[0]
            sizes = Resolver(draft.params).data_sizes(data)
            steps = job.spec.epochs * math.ceil(sizes["train_rows"] / job.spec.batch_size)
            assert steps >= (50 if data == "domains" else 100)
            assert sizes["test_rows"] >= (50 if data == "domains" else 200)


@pytest.mark.parametrize("profile", ["demo", "small", "paper"])
def test_a_method_and_its_twin_differ_in_the_loss_alone(plan, profile):
    runs = specs(plan(profile=profile, allow_cpu=True))
    pairs = [(run, runs.get(name.replace("spc_", ""))) for name, run in runs.items() if run.loss]
    pairs = [pair for pair in pairs if pair[1]]
    assert len(pairs) >= 14
    for ours, twin in pairs:
        apart = {*SPC.model_fields, "loss", "method"}
        assert ours.model_dump(exclude=apart) == twin.model_dump(exclude=apart)


@pytest.mark.parametrize(
    ("kind", "side", "rate"), [("bart", "decoder", 0.01), ("t5", "encoder", 1)]
)
def test_an_own_task_s_defaults_follow_its_backbone(plan, project, kind, side, rate):
    (project / "model").mkdir()
    (project / "model/config.json").write_text(f'{{"model_type": "{kind}"}}')
    task = {"hub": "x", "source": "s", "target": "t", "backbone": str(project / "model")}
    run = specs(plan(own_tasks={"mine": task}))["mine-prompt_vocab-0"]
    assert (run.prompt_position, run.learning_rate) == (side, rate)
    run = specs(plan(own_tasks={"mine": task}, learning_rate=0.5))["mine-prompt_vocab-0"]
    assert run.learning_rate == 0.5
