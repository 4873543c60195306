import pytest

from promptrig.errors import UserError
from promptrig.schema import SearchArgs
from promptrig.specs import Range

OWN = {"mine": {"hub": "some/where", "source": "a", "target": "b"}}


def searches(draft):
    stages = (stage.args for stage in draft.stages.values() if isinstance(stage.args, SearchArgs))
    return {job.spec.search_name: job for args in stages for job in args.jobs}


def test_every_trained_run_has_a_search_of_the_same_size_and_another_seed(plan):
    overrides = {"qrecc": {"spc_prompt_vocab": {"learning_rate": 0.123}}}
    draft = plan(search={"trials": 4}, own_tasks=OWN, seeds=[0, 1], overrides=overrides)
    found = searches(draft)
    for job in (job for job in draft.jobs if job.spec.epochs):
        searching = job if job.spec.kind == "transfer" else found[job.spec.search_name]
        assert (searching.search.trials, searching.search_file) == (4, job.search_file)
    assert not {job.spec.seed for job in found.values()} & {0, 1}
    pairs = [
        (job, found.get(name.replace("spc_", ""))) for name, job in found.items() if job.spec.loss
    ]
    assert [job.search == plain.search for job, plain in pairs if plain] == [True] * 16


def test_more_seeds_repeat_no_search(plan):
    before, after = (plan(search={"trials": 3}, seeds=seeds).stages for seeds in ([0], [4, 5]))
    names = [name for name in before if name.startswith("search")]
    assert len(names) > 60 and all(before[name] == after[name] for name in names)


def test_without_the_key_nothing_is_searched_and_paper_takes_table_8(plan):
    assert not searches(plan(profile="paper", allow_cpu=True))
    search = searches(plan(profile="paper", allow_cpu=True, search={"trials": None}))[
        "xsum-finetune"
    ].search
    assert (search.trials, search.share) == (5, 0.1)
    assert search.space == {"learning_rate": [1e-5, 5e-5, 1e-4, 1e-3, 1e-2]}


def test_a_setting_is_searched_only_where_it_is_used_and_free(plan):
    space = {"prompt_length": [5, 9], "spc_weight": {"low": 0.01, "high": 1}}
    narrow = {"mine": {"lora": {"learning_rate": {"low": "1e-5", "high": 0.1}}}}
    found = searches(plan(search={"trials": 2, "space": space, "overrides": narrow}, own_tasks=OWN))
    others = {name: job.search.space.keys() - {"learning_rate"} for name, job in found.items()}
    assert others["mine-spc_prompt_vocab"] == {"prompt_length", "spc_weight"}
    assert others["mine-prompt_vocab"] == others["qrecc-spc_prompt_vocab"] == {"prompt_length"}
    assert others["mine-finetune"] == others["qrecc-spc_prompt_vocab-length"] == set()
    assert found["mine-spc_lora"].search.space["learning_rate"] == Range(low=1e-5, high=0.1)
    assert found["mine-finetune"].search.space["learning_rate"] == Range(low=5e-6, high=5e-4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"search": {"trails": 3}}, "search.trails: no such key. Did you mean trials?"),
        ({"search": {"space": {"promt_length": [1]}}}, "Did you mean prompt_length?"),
        (
            {"search": {"space": {"num_beams": [1, 2]}}},
            "num_beams: this setting cannot be searched",
        ),
        ({"search": {"space": {"epochs": 3}}}, "search.space.epochs: should be a list"),
        ({"search": {"space": {"epochs": [0]}}}, "search.space.epochs: should be greater"),
        ({"search": {"space": {"epochs": {"low": 3, "high": 2}}}}, "with low below high"),
        (
            {"search": {"trials": 2, "space": {"epochs": {"low": 1, "high": 10**12}}}},
            "search: epochs: 1,000,000,000,000 is past the limit of 10,000,000.",
        ),
        (
            {"profile": "small", "search": {"trials": 2, "space": {"prompt_length": [20, 1000]}}},
            "search: prompt_length: 1000 prompt positions",
        ),
        ({"search": {"space": {"spc_weight": [1]}}}, "could shrink SPC to nothing"),
        ({"search": {"overrides": {"qrecc": {"spc_lora": {}}}}}, "Name lora here"),
        ({"search": {"overrides": {"qrec": {"all": {}}}}}, "Did you mean qrecc?"),
        ({"claims": ["spc_helps_prompt_qrec"]}, "Did you mean spc_helps_prompt_qrecc?"),
        ({"margin": 0}, "margin: should be greater than 0"),
    ],
)
def test_a_mistake_is_named(plan, params, message):
    with pytest.raises(UserError) as error:
        plan(**params)
    assert message in str(error.value)
