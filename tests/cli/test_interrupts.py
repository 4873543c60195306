"""Ctrl-C while a command or a stage is still importing its libraries."""

import subprocess
import sys

import pytest

# It sends Ctrl-C to itself when a module is first imported, and treats that as libraries do.
PROGRAM = """
import signal, sys, time
module, treatment, entry, *arguments = sys.argv[1:]

def plain():
    signal.raise_signal(signal.SIGINT)

def wrapped():
    try:
        plain()
    except BaseException as error:
        raise RuntimeError("Failed to import") from error

def dropped():
    type("Garbage", (), {"__del__": lambda self: plain()})()
    for _ in range(6000):
        time.sleep(0.01)

sys.addaudithook(lambda event, at: event == "import" and at[0] == module and globals()[treatment]())
if entry == "stage":
    from promptrig.stages.launch import launch
    launch(arguments[0], arguments[1:])
else:
    from promptrig.cli.main import main
    main([entry, *arguments])
"""


@pytest.mark.parametrize(
    "arguments",
    [
        "typer plain --help",
        "typer dropped --help",
        "promptrig.analogy.text plain analogy solve a b c",
        "promptrig.analogy.text wrapped analogy solve a b c",
        "promptrig.plan.build wrapped stage plan",
        "promptrig.schema wrapped stage table plan.json",
    ],
)
def test_it_gives_one_message_and_the_shell_s_status(arguments, project, monkeypatch):
    monkeypatch.setenv("PROMPTRIG_WARM_START", "0")
    # A test that runs in a shell's background would hand down its ignoring of Ctrl-C.
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", heed + PROGRAM, *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 130, done.stderr
    assert done.stderr.startswith("Stopped by SIGINT.") and done.stderr.count("\n") == 1
