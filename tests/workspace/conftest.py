import csv

import pytest

from promptrig.data.datasets.qrecc import QRECC_FILES
from promptrig.data.origins import SAMPLE
from promptrig.files import read_json
from support.tiny import save_tiny


@pytest.fixture(scope="session")
def tiny_bart(tmp_path_factory):
    return save_tiny("bart", tmp_path_factory.mktemp("bart"))


@pytest.fixture
def questions(tmp_path):
    turns = read_json(SAMPLE / QRECC_FILES["train"])[:60]
    with (path := tmp_path / "questions.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["question", "history", "rewrite", "conversation", "desk"])
        for turn in turns:
            number, history = turn["Conversation_no"], " ".join(turn["Context"])[:30]
            desk = ["R&D | <b>", "Café"][number % 2]
            writer.writerow([turn["Question"], history, turn["Rewrite"], number, desk])
    return path
