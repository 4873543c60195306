"""revisions.json: the commit that a study uses of each model and data set on the hub."""

import re
from pathlib import Path
from typing import Literal

from promptrig.environment import project_root
from promptrig.errors import UserError
from promptrig.files import check_format, read_json, write_json

FORMAT = 1
COMMIT = re.compile("[0-9a-f]{40}")

# Each backbone's architecture, and its commit on the hub.
PINNED = {
    "facebook/bart-base": ("bart", "aadd2ab0ae0c8268c7c9693540e9904811f36177"),
    "google-t5/t5-small": ("t5", "df1b051c49625cf57a3d0d8d3863ed4d13564fe4"),
    "google/flan-t5-small": ("t5", "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab"),
    "google/flan-t5-base": ("t5", "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2"),
    "distilbert/distilgpt2": ("gpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa"),
    # The SPC paper's. Other public code pins these commits, and no run of ours has tried them.
    "facebook/bart-large": ("bart", "cb48c1365bd826bd521f650dc2e0940aee54720c"),
    "google/t5-small-lm-adapt": ("t5", "4ff52753a4ddd906de166c573db99280719b22f9"),
    "google/t5-xl-lm-adapt": ("t5", "f9843a55f0bdc37c957ddba20be0be4870b0a994"),
}

Kind = Literal["models", "datasets"]
KINDS: tuple[Kind, ...] = ("models", "datasets")
# None asks the next plan for the hub's latest commit.
Pins = dict[Kind, dict[str, str | None]]


def pins_file() -> Path:
    return project_root() / "revisions.json"


def pin_key(name: str, asked: str | None) -> str:
    """A branch or a tag can move too, so each has an entry of its own."""
    return f"{name}@{asked}" if asked else name


def is_commit(revision: object) -> bool:
    return isinstance(revision, str) and COMMIT.fullmatch(revision) is not None


def known_commit(kind: Kind, name: str, asked: str | None = None) -> str | None:
    """The commit that was asked for, or the study's, or that in `PINNED`. It needs no network."""
    if is_commit(asked):
        return asked
    pins, key = read_pins()[kind], pin_key(name, asked)
    if key in pins:
        return pins[key]
    return PINNED[key][1] if kind == "models" and key in PINNED else None


def read_pins() -> Pins:
    path = pins_file()
    try:
        stored = read_json(path)
    except FileNotFoundError:
        return {kind: {} for kind in KINDS}
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(stored, dict) or "format" not in stored:
        raise UserError(f"{path} is not a list of promptrig's revisions, since it has no format.")
    check_format(stored, FORMAT, path)
    pins: Pins = {kind: stored.get(kind, {}) for kind in KINDS}
    for kind, entries in pins.items():
        if not isinstance(entries, dict):
            raise UserError(f"{path}: {kind} should map names to commits.")
        for key, commit in entries.items():
            if commit is not None and not is_commit(commit):
                raise UserError(f"{path}: {key} should have a commit of 40 characters, or null.")
    return pins


def write_pins(pins: Pins) -> None:
    ordered = {kind: dict(sorted(pins[kind].items())) for kind in KINDS}
    write_json(pins_file(), {"format": FORMAT, **ordered})
