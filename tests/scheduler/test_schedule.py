"""What a preflight's estimates decide: the order of the tables, and which stages share a GPU."""

import re

import pytest

from promptrig.scheduler import resources
from promptrig.scheduler.preflight import Preflight
from promptrig.scheduler.probe import Measurement
from promptrig.scheduler.timing import DataSize, Estimate, Timer
from scheduler.toys import make, run, stage, trace, training, wait_for
from support.engine import spec_of

HOUR, CARD_MB = 3600, 80_000


@pytest.fixture
def measured(monkeypatch):
    """Estimates by stage, as if a preflight on two large cards had made them."""
    estimates = {}
    monkeypatch.setattr(resources, "probe_gpus", lambda: resources.GpuProbe(2, memory_mb=CARD_MB))
    monkeypatch.setattr(Preflight, "estimates", lambda _: estimates)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return estimates


def table(name, *runs):
    command = f"mkdir -p tables; echo Cells > tables/{name}.md"
    return {"cmd": command, "deps": [f"{run}.out" for run in runs], "outs": [f"tables/{name}.md"]}


def test_the_table_that_adds_least_comes_next(project, measured, capfd):
    hours = {"a": 9, "b": 5, "c": 2, "d": 6}
    measured |= {name: Estimate(HOUR * each, CARD_MB) for name, each in hours.items()}
    tables = {"ta": table("ta", "a"), "td": table("td", "d"), "tbc": table("tbc", "b", "c")}
    make(project, **tables, tc=table("tc", "c"), **{n: training(project, n) for n in hours})
    assert run("--devices=0") == 0
    # With c done, b and c add less than d, although together they cost more.
    assert trace(project) == ["c", "b", "d", "a"]
    said = capfd.readouterr().err
    until = re.findall(r"(\d+)\.00 hours until (\w+)", said)
    assert until == [("2", "tc"), ("7", "tbc"), ("13", "td"), ("22", "ta")]
    assert "22.00 hours, with 1 GPU" in said

    for name in "ad":
        (project / f"plan/{name}.json").write_text(
            (project / f"plan/{name}.json").read_text() + " "
        )
    # Named targets keep their order. No number of GPUs shortens the longest stage.
    assert run("ta", "td", "--devices=all") == 0
    said = capfd.readouterr().err
    assert "9.00 hours, with 2 GPUs" in said and re.findall(r"until (\w+)", said) == ["ta", "td"]


@pytest.mark.parametrize(
    ("peak_mb", "per_gpu", "together"),
    [(10_000, 8, 3), (10_000, 2, 2), (20_000, 8, 2), (40_000, 8, 1), (None, 8, 1)],
)
def test_as_many_share_a_gpu_as_its_memory_holds(peak_mb, per_gpu, together):
    group, taken, started = resources.SlotGroup("gpu", ["0"], {}, per_gpu, CARD_MB), {"gpu 0": 0}, 0
    while allocation := group.allocate(1, taken, peak_mb):
        taken["gpu 0"] += allocation.share
        started += 1
    assert started == together <= group.most_stages <= 6


def test_small_stages_run_side_by_side_and_a_large_one_alone(project, measured):
    small = ("a", "b", "c")
    note = "echo $CUDA_VISIBLE_DEVICES > $DVC_STAGE.gpu"
    # None can end before all have begun.
    together = "; ".join([note, *(wait_for(f"{name}.gpu") for name in ("large", *small))])
    stages = {name: training(project, name, first=together) for name in ("large", *small)}
    make(project, **stages, both=training(project, "both", 2, first="cat a.out b.out c.out"))
    measured |= {name: Estimate(1, 1000) for name in stages} | {"large": Estimate(1, 60_000)}
    assert run("--devices=all", "--per-gpu=4") == 0
    seen = {path.stem: path.read_text().strip() for path in project.glob("*.gpu")}
    assert seen == {"large": "0", "a": "1", "b": "1", "c": "1"}


@pytest.mark.parametrize(("own", "under_day"), [([0], [0, 1, 2]), ([7, 8], [7, 8])])
def test_a_profile_brings_its_seeds_unless_the_user_has_chosen_some(project, own, under_day, capfd):
    make(project, light=stage("light"))
    (file := project / "params.yaml").write_text(text := f"# Mine.\nprofile: demo\nseeds: {own}\n")
    assert run("--profile=dya", "--jobs=1") == 2 and "mean day?" in capfd.readouterr().err
    assert file.read_text() == text
    for profile, seeds in (("day", under_day), ("paper", own)):
        assert run(f"--profile={profile}", "--jobs=1") == 0
        assert file.read_text() == f"# Mine.\nprofile: {profile}\nseeds: {seeds}\n"
    file.write_text("profile: own\n")
    assert run("--profile=day", "--jobs=1") == 2 and "workspace" in capfd.readouterr().err


def test_a_run_that_only_predicts_lends_its_timing_to_none_that_trains(monkeypatch):
    def timed(spec, _):
        return Measurement(load=0, encode=0, train=min(spec.epochs, 1), answer={1: 0}, rambling=1)

    monkeypatch.setattr("promptrig.scheduler.probe.measure", timed)
    timer, size = Timer(), DataSize(100, 0, 0, 0, 0, (8, 8))
    specs = [spec_of("bart", "finetune", epochs=epochs) for epochs in (0, 3)]
    assert [timer.seconds(spec, size, set()) for spec in specs] == [0, 300]
