"""Whole trainings and searches against the benchmark's peer: PEFT and Code 1 under the Trainer."""

import pytest
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from benchmarks.speed import data, summary
from benchmarks.speed.cases import CASES
from benchmarks.speed.measuring import Measurement
from benchmarks.speed.ours import Ours
from benchmarks.speed.peer import Peer
from promptrig.models.hardware import choose_hardware
from support.engine import DEVICES, backbone


def both_sides(name, device, **settings):
    case = CASES[name].changed(precision="fp32", max_source_length=90, **settings)
    folder, loader = backbone("t5" if name == "t5" else "bart", dropout=0.3), AutoModelForSeq2SeqLM
    if name.startswith("llama"):
        folder, loader = backbone("llama"), AutoModelForCausalLM
    hardware = choose_hardware("fp32")
    if hardware.device.type != device:
        pytest.skip("the Trainer keeps one kind of device for a whole process")
    models = [loader.from_pretrained(folder) for _ in range(2)]
    sides = Ours(models[0], case.spec, hardware), Peer(models[1], case.spec, hardware, "sdpa")
    # With one batch to an epoch, both see the same batches.
    return *sides, *data.chosen(data.random_pool(case), 1, case.shots)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["prefix", "spc", "t5", "analogy"])
def test_training_ends_at_the_trainers_validation_loss(name, device):
    ours, peer, train, validation = both_sides(name, device, epochs=4, learning_rate=0.003)
    before = ours.validation_loss(validation)
    ours.train(train)
    peer.train(train)
    after = ours.validation_loss(validation)
    assert after == pytest.approx(peer.validation_loss(validation), abs=2e-5)
    assert abs(after - before) > 2e-4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["search_prefix", "search_prompt"])
def test_beam_search_gives_pefts_tokens(name, device):
    ours, peer, examples, _ = both_sides(name, device, max_new_tokens=8)
    assert ours.generate(examples) == peer.generate(examples)


@pytest.mark.parametrize("name", ["llama_prompt", "llama_lora", "llama_4_shots"])
def test_a_decoder_only_model_trains_and_generates_as_under_peft(name):
    ours, peer, train, validation = both_sides(
        name, choose_hardware("fp32").device.type, epochs=4, learning_rate=0.01, max_new_tokens=6
    )
    if CASES[name].generates:
        assert ours.generate(train) == peer.generate(train)
        return
    before = ours.validation_loss(validation)
    ours.train(train)
    peer.train(train)
    after = ours.validation_loss(validation)
    assert after == pytest.approx(peer.validation_loss(validation), abs=1e-4)
    assert abs(after - before) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["analogy", "t5", "llama_4_shots"])
def test_each_kind_of_case_reads_its_real_examples(name, real_data, tmp_path):
    architecture = {"analogy": "bart", "t5": "t5", "llama_4_shots": "llama"}[name]
    case = CASES[name].changed(backbone=str(backbone(architecture)))
    pool = data.real_pool(case, str(real_data), tmp_path)
    train, validation = data.chosen(pool, case.batches, case.shots)
    assert (len(train), len(validation)) == (case.batches * 16, 16)


def test_the_summary_gives_the_speed_up_and_says_when_the_losses_differ():
    def measured(seconds, loss):
        return Measurement(seconds, 100, 0, 10, loss, None)

    repeats = [(measured(2, 1.0), measured(6, 1.5)), (measured(2, 1.1), measured(8, 1.6))]
    assert summary.speed_row(CASES["prefix"], repeats, 10)[1::3] == ["3.50x (3.00 to 4.00)", "50%"]
    assert summary.agreement_row(CASES["spc"], repeats, 2)[-1] == "no"
    repeats[1] = (measured(2, 1.4), measured(8, 1.3))
    assert summary.agreement_row(CASES["spc"], repeats, 2)[-1] == "yes"
