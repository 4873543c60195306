"""What the figures share."""

from typing import Any

from promptrig.report.inputs import Inputs

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#E69F00", "#666666"


def caption(figure: Any, inputs: Inputs) -> None:
    """A figure gets copied without its table, so it says itself what it rests on."""
    parts = [f"{inputs.profile} profile", *inputs.distinct("backbone"), *inputs.overrides]
    warning = ". It shows the machinery, and is no evidence." * (inputs.profile == "demo")
    text = ", ".join(parts) + warning
    figure.supxlabel(text, fontsize="small", color=GREY, parse_math=False)
