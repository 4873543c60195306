import io
import sys
from types import SimpleNamespace

import pytest

from promptrig.cli.main import main
from support.commands import COLUMNS, QUICK, ROWS, write_csv


@pytest.fixture
def command(project, capsys, monkeypatch):
    write_csv(project / "data.csv", ROWS)

    def call(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return call


@pytest.fixture
def train(command, tiny_bart):
    """A test's flag takes the place of the usual one, and a run that of the run before."""
    usual = ("--method", "spc_prompt_vocab", "--out", "run", "--model", tiny_bart, *QUICK)

    def call(*flags, file="data.csv", columns=COLUMNS):
        kept = dict(zip(usual[::2], usual[1::2], strict=True))
        method = flags[flags.index("--method") + 1] if "--method" in flags else kept["--method"]
        unused = ("--epochs",) if method in ("untuned", "few_shot") else ()
        unused += ("--num-beams",) if "--score-labels" in flags else ()
        kept = [each for pair in kept.items() if pair[0] not in (*flags, *unused) for each in pair]
        return command("train", file, *columns, *kept, "--overwrite", *flags)

    return call


@pytest.fixture
def echo(monkeypatch):
    """A model that answers with its source's tokens. All around it is real."""
    monkeypatch.setattr(
        "promptrig.runs.model.generate", lambda _, sources, __: [each.tolist() for each in sources]
    )
