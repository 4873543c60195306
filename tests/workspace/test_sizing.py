"""What `init` says of a study's time, and the study that it fits to `--hours`."""

import json
import re
import shutil

import pytest
from scipy import stats

from promptrig.cli.main import main
from promptrig.config.validate import read_params
from promptrig.plan.build import draw_up
from promptrig.scheduler import probe, timing
from promptrig.scheduler.sizing import detectable_effect
from support.commands import COLUMNS, write_csv
from support.engine import backbone


@pytest.fixture
def init(project, capsys, tiny_bart):
    write_csv(project / "data.csv", [(f"ask {i} now", f"say {i}", "") for i in range(5000)])

    def call(*flags, model=tiny_bart):
        with pytest.raises(SystemExit) as stop:
            main(["init", "study", "--data", "data.csv", *COLUMNS, "--model", str(model), *flags])
        params = project / "study/params.yaml"
        return stop.value.code, capsys.readouterr().err, params.exists() and read_params(params)[0]

    return call


@pytest.fixture
def known_speed(monkeypatch):
    """An example takes 0.2 s to train on, and nothing else takes any time."""
    monkeypatch.setattr(timing, "FORWARD_SHARE", 0)
    monkeypatch.setattr("promptrig.scheduler.sizing.STAGE_SECONDS", 0)
    monkeypatch.setattr(probe, "measure", lambda *_: probe.Measurement(0, 0, 0.2, {1: 0, 4: 0}, 1))


def test_it_times_the_study_without_the_model_s_weights(init, project, tiny_bart):
    (model := shutil.copytree(tiny_bart, project / "model")).joinpath("model.safetensors").unlink()
    code, said, _ = init(model=model)
    assert code == 0 and re.search(r"The study takes about .* on this machine", said)


def test_a_long_study_keeps_its_rows_and_gets_advice(init, known_speed):
    _, said, params = init()
    # 5 methods, 3 epochs and 4,000 rows.
    assert "about 3.3 hours" in said and "`--hours 2`" in said
    assert params.own_tasks["data"].train_rows is None and params.seeds == [0]


@pytest.mark.parametrize(
    ("flags", "trials", "seeds", "rows"),
    [
        # Five methods of three epochs take 3 s for each row and seed.
        (["--hours", "0.25"], 0, 1, 300),
        (["--hours", "1"], 0, 3, 400),
        (["--hours", "1", "--seeds", "2", "--trials", "0"], 0, 2, 600),
        # Six trials and two finalists, beside three seeds.
        (["--hours", "2"], 5, 3, 218),
        (["--hours", "60"], 5, 10, None),
    ],
)
def test_the_study_fits_the_hours(init, known_speed, project, flags, trials, seeds, rows):
    _, said, params = init(*flags)
    assert (params.search.trials, len(params.seeds)) == (trials, seeds)
    assert params.own_tasks["data"].train_rows == pytest.approx(rows, abs=1)
    assert "it can detect a difference of about" in said
    assert ("provisional" in said) == (not trials)


def test_too_few_hours_are_refused_with_the_least_that_would_do(init, known_speed):
    code, said, params = init("--hours", "0.01")
    assert (code, params) == (2, False) and "takes about 2 minutes here" in said


def test_the_detectable_effect_is_that_of_a_t_test():
    effect = detectable_effect(examples=200, spread=14, seeds=1, alpha=0.05)
    power = stats.nct.sf(stats.t.ppf(0.975, 199), 199, effect / (14 / 200**0.5))
    assert power == pytest.approx(0.8, abs=0.01)


def test_fine_tuning_is_listed_only_where_it_fits(init, project, monkeypatch, capsys):
    model = shutil.copytree(backbone("llama"), project / "large")
    shape = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    config = json.loads((model / "config.json").read_text()) | shape
    (model / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr("promptrig.runs.model.total_memory", lambda _: 400e9)
    _, said, params = init("--no-probe", model=model)
    assert "finetune needs over 9" in said
    assert "finetune" not in params.own_methods and "lora" in params.own_methods
    monkeypatch.setenv("DVC_ROOT", str(project / "study"))
    assert draw_up(project / "study/params.yaml", papers=False).jobs
    monkeypatch.setattr("promptrig.runs.model.total_memory", lambda _: 24e9)
    with pytest.raises(SystemExit):
        main(
            [
                "train",
                "data.csv",
                *COLUMNS,
                "--model",
                str(model),
                "--method",
                "lora",
                "--out",
                "run",
            ]
        )
    assert "Error: lora needs over" in capsys.readouterr().err
