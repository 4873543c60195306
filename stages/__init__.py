"""One entry point for each kind of stage in dvc.yaml. The work is in `promptrig.stages`."""

import sys
from importlib.metadata import distributions
from pathlib import Path

if not any(distributions(name="promptrig")):
    print(
        f"Error: This stage runs under {sys.executable}, where promptrig is not installed. "
        "Use `make repro`, or first `source .venv/bin/activate`.",
        file=sys.stderr,
    )
    sys.exit(2)

# A queued experiment runs in a copy of the checkout, and must use that copy's code.
sys.path.insert(0, str(Path(__file__).parents[1] / "pipeline"))
