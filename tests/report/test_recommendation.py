from promptrig.report.comparison import own_task
from support.studies import Study


def table_of(tmp_path, **methods):
    """Each method has its validation score, and its number of right test answers."""
    study = Study(tmp_path, examples=400)
    for method, (validation, right) in methods.items():
        for seed in range(3):
            study.add(method, range(seed, right + 2 * seed), seed=seed, paper="own", task="mine")
            study.runs[-1].record["validation"] = {"rouge2": validation}
    return own_task(study.inputs("mine"))


def test_validation_decides_and_test_data_only_reports(tmp_path):
    table = table_of(tmp_path, lora=(70, 240), finetune=(60, 360), prompt_vocab=(50, 238))
    assert table.recommendation.startswith("Ship LoRA.")
    assert "it beats Prompt (vocab) and Copy the source," in table.recommendation
    assert "it loses to Finetune." in table.recommendation
    assert table.cells["finetune", "lead_of_recommended"].value == -30
    assert [table.cells["lora", f"seed_{seed}"].value for seed in range(3)] == [60, 60.25, 60.5]
    assert any("98.33%, which corrects for 3 comparisons" in note for note in table.notes)


def test_nothing_is_shipped_that_loses_to_the_trivial_answer(tmp_path):
    assert table_of(tmp_path, lora=(70, 10)).recommendation.startswith("No method is ready to ship")
