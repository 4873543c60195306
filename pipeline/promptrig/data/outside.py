"""Another system's predictions: a file with the columns `id` and `prediction`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from promptrig.console import say
from promptrig.data.readers import read_columns
from promptrig.environment import in_project
from promptrig.errors import UserError

MAX_IDS_SHOWN = 3
NUMBER = re.compile(r"\d+(\.(?P<decimals>\d+))?(?P<exponent>[eE]\+?\d{1,2})?")


def read_outside(file: str, handed_out: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """By id. `handed_out` are the ids of every split."""
    rows = read_columns(in_project(file), ["id", "prediction"])
    # `promptrig rows` puts an apostrophe before an id that a spreadsheet would compute.
    ids = [row["id"].strip().removeprefix("'") for row in rows]
    known = set[str]().union(*handed_out.values())
    lost = [each for each in known.difference(ids) if NUMBER.fullmatch(each)]
    ids = [each if each in known else _before_a_spreadsheet(each, lost) for each in ids]
    if repeated := [each for each, count in Counter(ids).items() if count > 1]:
        raise UserError(f"{file} repeats {_some(repeated)}. Give each row one prediction.")
    return {each: str(row["prediction"]) for each, row in zip(ids, rows, strict=True)}


def _before_a_spreadsheet(written: str, lost: Sequence[str]) -> str:
    """It saves an id that looks like a number as one: 007 as 7, and 123456789012 as 1.23457E+11."""
    if not (number := NUMBER.fullmatch(written)):
        return written
    form = f".{len(number['decimals'] or '')}e" if number["exponent"] else ".15g"
    alike = [each for each in lost if format(float(each), form) == format(float(written), form)]
    return alike[0] if len(alike) == 1 else written


def predictions_for(
    given: Mapping[str, str], ids: Sequence[str], file: str, split: str
) -> list[str] | None:
    """None if the file leaves out a whole split other than the test set."""
    missing = [each for each in ids if each not in given]
    if missing and (split == "test" or len(missing) < len(ids)):
        raise UserError(
            f"{file} lacks {_some(missing)}, of the {len(ids):,} in the split {split}. "
            "`promptrig rows` prints the rows with their ids."
        )
    return None if missing else [given[each] for each in ids]


def check_outside(file: str, ids: Mapping[str, Sequence[str]]) -> None:
    """`ids` are those of every split."""
    given, known = read_outside(file, ids), set[str]().union(*ids.values())
    if unknown := [each for each in given if each not in known]:
        raise UserError(
            f"{file} has {_some(unknown)}, which the task does not. `promptrig rows` prints its "
            "rows with their ids, which change with the data and its splits."
        )
    for split in (split for split in ids if split != "train"):
        predictions_for(given, ids[split], file, split)
    if count := len(given.keys() & ids["train"]):
        say(f"{file}: {count:,} predictions are for training rows, and are not scored.")


def _some(ids: Sequence[str]) -> str:
    shown = ", ".join(f"{each!r:.40}" for each in ids[:MAX_IDS_SHOWN])
    return f"{len(ids):,} ids, such as {shown}" if len(ids) > 1 else f"the id {shown}"
