"""Variants, axes, outside predictions and claims, as the plan takes or refuses them."""

import csv
import io

import pytest

from promptrig.data.outside import read_outside
from promptrig.data.writers import csv_lines
from promptrig.errors import UserError
from promptrig.plan.rows import handed_out
from support.commands import write_csv
from support.engine import backbone

DORA = {"method": "peft", "peft": {"peft_type": "LORA", "use_dora": True}}


@pytest.fixture
def study(plan, project):
    write_csv(
        project / "q.csv",
        [(f"ask {n}", f"say {n} now", f"={n}") for n in range(60)],
        ("q", "a", "id"),
    )

    def make(task=None, **changes):
        keys = {"file": "q.csv", "source": "q", "target": "a", "backbone": str(backbone("t5"))}
        usual = {"own_tasks": {"q": keys | (task or {})}, "own_methods": ["lora"]}
        return plan(**usual | changes)

    return make


def test_a_variant_s_settings_beat_general_ones_and_are_not_searched(study):
    draft = study(
        variants={"wide": {"method": "lora", "lora_rank": 32}, "dora": DORA},
        own_methods=["lora", "spc_wide", "dora"],
        overrides={"own": {"all": {"lora_rank": 2}}},
        search={"trials": 2, "space": {"lora_rank": [1, 4], "peft": {"r": [2, 6]}}},
    )
    jobs = {job.spec.method: job for job in draft.jobs if job.spec.task == "q"}
    assert [jobs[name].spec.lora_rank for name in ("lora", "spc_wide")] == [2, 32]
    assert jobs["spc_wide"].spec.loss == "spc"
    searches = (
        draft.stages[f"search_own@q-{name}"].args.jobs[0] for name in ("lora", "spc_wide", "dora")
    )
    searched = {job.spec.method: set(job.search.space) - {"learning_rate"} for job in searches}
    assert searched == {"lora": {"lora_rank"}, "spc_wide": set(), "dora": {"peft.r"}}
    config = jobs["dora"].spec.model_copy(update={"peft.r": 6}).tuning.config()
    assert (config.r, config.use_dora) == (6, True)


def test_a_new_metric_test_set_or_claim_changes_no_training_stage(study, project):
    def training(draft):
        return {
            name: each.to_watched_json()
            for name, each in draft.stages.items()
            if each.args.step == "train"
        }

    write_csv(project / "later.csv", [("new", "text", "1")], ("q", "a", "id"))
    claims = {
        "it": {"task": "q", "better": "lora", "than": "baseline", "metric": "chrf", "test": "later"}
    }
    before = training(study())
    assert (
        training(
            study({"metrics": ["chrf"], "more_tests": {"later": "later.csv"}}, own_claims=claims)
        )
        == before
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variants": {"lora": {"method": "lora"}}}, "variants.lora: promptrig uses this name"),
        ({"variants": {"v": {"method": "lorra"}}}, "Did you mean lora"),
        ({"variants": {"v": {"method": "lora", "prompt_length": 3}}}, "does not take this setting"),
        ({"variants": {"v": {"method": "lora", "predictions": "a.csv"}}}, "or predictions alone"),
        ({"own_methods": ["tfidf"]}, "tfidf needs one with labels"),
        ({"own_methods": ["peft"]}, "needs a `peft_type`"),
        (
            {"own_claims": {"c": {"task": "q", "better": "dora", "than": "lora"}}},
            "dora is not in own_methods",
        ),
        ({"own_claims": {"c": {"task": "q", "better": "lora", "than": "lora"}}}, "with itself"),
        ({"own_claims": {"c": {"task": "q", "than": "lora"}}}, "either better or no_worse"),
        (
            {"task": {"train_rows": [5, 30]}, "own_methods": ["few_shot"]},
            "exceeds the 5 train_rows",
        ),
        ({"task": {"train_rows": [5, 5]}}, "list of different values"),
    ],
)
def test_a_mistake_is_named(study, changes, message):
    with pytest.raises(UserError, match=message):
        study(**changes)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda ids: ids, None),
        (lambda ids: ids[1:], r"lacks the id '=\d+'"),
        (lambda ids: [*ids, ids[0]], "repeats the id"),
        (lambda ids: [*ids, "x", "y"], "has 2 ids, such as 'x', 'y'"),
    ],
)
def test_outside_predictions_must_have_the_ids_that_were_handed_out(study, project, edit, message):
    study()
    table = handed_out(project / "params.yaml", "q", "test")
    printed = "\n".join(csv_lines(table, [], [()] * len(table.rows)))
    ids = [row["id"] for row in csv.DictReader(io.StringIO(printed))]
    write_csv(project / "v.csv", [(each, "") for each in edit(ids)], ("ID", "Prediction"))
    changes = {"variants": {"vendor": {"predictions": "v.csv"}}, "own_methods": ["vendor"]}
    if message:
        with pytest.raises(UserError, match=message):
            study(**changes)
    else:
        assert "vendor" in {job.spec.method for job in study(**changes).jobs}


def test_ids_survive_a_spreadsheet_that_takes_them_for_numbers(project):
    ids = ["123456789012", "007", "1234567890e1", "abc"]
    write_csv(
        project / "v.csv",
        zip(("1.23457E+11", "7", "1.23E+10", "abc"), ids, strict=True),
        ("id", "prediction"),
    )
    assert read_outside("v.csv", {"test": ids}) == {each: each for each in ids}


def test_a_twin_may_leave_the_axis_and_a_further_metric_repeats_no_search(study):
    def searches(**task):
        draft = study(
            {"backbone": [str(backbone("t5")), str(backbone("bart"))], **task},
            own_methods=["lora", "spc_lora"],
            overrides={"q": {"spc_lora": {"backbone": str(backbone("t5"))}}},
            search={"trials": 2},
        )
        return [draft.stages[f"search_own@q-{name}"] for name in ("lora", "spc_lora")]

    assert [len(stage.args.jobs) for stage in searches()] == [2, 1]
    assert searches(metrics=["chrf"]) == searches()
