"""Parameter counts against the SPC paper's Table 7."""

from promptrig.report.spc_setup import bart_large_counts


def test_counts_are_the_papers():
    assert bart_large_counts() == {
        "finetune": (406_291_456, 406_291_456),
        "prefix_both": (447_507_008, 41_215_552),
        "prefix_dec": (426_899_232, 20_607_776),
        "prompt": (406_393_856, 102_400),
        "spc_prompt": (406_589_225, 297_769),
    }
