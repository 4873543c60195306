"""`promptrig predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from promptrig.cli.options import Beams, Run

# Enough to fill batches of similar length, and few enough that output flows.
LINES_AT_ONCE = 4096


def predict(
    run: Run,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="One source a line. Default: standard input.")
    ] = None,
    num_beams: Beams = None,
) -> None:
    """Print a run's output for each line of text."""
    from promptrig.api.checks import checked
    from promptrig.data.tabular import decode_lines, read_lines
    from promptrig.runs.folder import RunFolder

    checked({"num_beams": num_beams}, flags=True)
    RunFolder.open(run.expanduser())
    if file is None or str(file) == "-":
        lines = decode_lines(sys.stdin.buffer.read(), "Standard input")
    else:
        lines = read_lines(file.expanduser())

    from promptrig.api.trained import load_run

    trained = load_run(run)
    for first in range(0, len(lines), LINES_AT_ONCE):
        chunk = lines[first : first + LINES_AT_ONCE]
        outputs = iter(trained.generate(list(filter(str.strip, chunk)), num_beams=num_beams))
        for line in chunk:
            print(" ".join(next(outputs).splitlines()) if line.strip() else "")
        sys.stdout.flush()
