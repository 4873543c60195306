"""Drawing the splits that a user did not give, with no group or duplicate across two of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

from promptrig.config.data_specs import OwnDataSpec
from promptrig.data.drawing import draw, share_of
from promptrig.data.own_rows import Account, Example, Splits, identity, rows_text
from promptrig.data.prepared import SPLITS
from promptrig.errors import UserError

HELD_OUT_SHARE = 0.1
# Validation runs again and again in training, and more rows would choose no better.
MOST_VALIDATION_ROWS = 1000
DUPLICATE = "duplicate of a held-out row"

# The examples that move together: a group, or else all that have one source.
Unit = list[Example]


def complete_splits(given: Splits, spec: OwnDataSpec, account: Account) -> Splits:
    """All three splits, each shuffled by the seed."""
    _refuse_shared_groups(given, spec, account)
    splits = dict(given)
    _drop_duplicates(splits, "train", [split for split in given if split != "train"], account)
    if missing := [split for split in ("test", "validation") if split not in given]:
        splits |= _drawn(splits["train"], missing, spec, account)
        if "validation" in missing:
            _drop_duplicates(splits, "validation", ["test"], account)
        _drop_duplicates(splits, "train", missing, account)
    if dropped := account.dropped[DUPLICATE]:
        account.notes.append(f"Left out as a {DUPLICATE}: {rows_text(dropped)}.")
    tested = set(map(_pair, splits["test"]))
    if shared := sum(_pair(example) in tested for example in splits["validation"]):
        account.notes.append(f"In the validation split and the test split: {rows_text(shared)}.")
    if repeats := sum(len(rows) - len(set(map(_pair, rows))) for rows in splits.values()):
        account.notes.append(f"Kept as a duplicate within one split: {rows_text(repeats)}.")
    return {s: sorted(splits[s], key=lambda row: draw(spec.data_seed, row.id)) for s in SPLITS}


def _pair(example: Example) -> tuple[str, str]:
    return identity(example.source), identity(example.target)


def _refuse_shared_groups(given: Splits, spec: OwnDataSpec, account: Account) -> None:
    groups = {split: {row.group for row in rows if row.group} for split, rows in given.items()}
    for one, other in combinations(groups, 2):
        if shared := groups[one] & groups[other]:
            raise UserError(
                f"{account.names[one]} and {account.names[other]} share {len(shared):,} of their "
                f"`{spec.group}` values, such as {min(shared)!r:.60}, and a group must stay in one "
                "split. Move those rows, or rename the groups if they only share a number."
            )


def _drop_duplicates(splits: Splits, split: str, held_out: list[str], account: Account) -> None:
    known = {_pair(example) for other in held_out for example in splits[other]}
    kept = [example for example in splits[split] if _pair(example) not in known]
    if not kept:
        raise UserError(
            f"Every {split} row of {account.names['train']} is also a {' or '.join(held_out)} "
            "row, so none is left. Add rows that differ."
        )
    account.dropped[DUPLICATE] += len(splits[split]) - len(kept)
    splits[split] = kept


def _drawn(rows: list[Example], missing: list[str], spec: OwnDataSpec, account: Account) -> Splits:
    keyed: dict[str, Unit] = defaultdict(list)
    for row in rows:
        keyed[f"group {row.group}" if row.group else f"source {identity(row.source)}"].append(row)
    if len(keyed) <= len(missing):
        kind = f"values of `{spec.group}`" if spec.group else "sources"
        raise UserError(
            f"{account.names['train']} has too few rows: a {' and a '.join(missing)} split need "
            f"at least {len(missing) + 1} different {kind}, and its usable rows have {len(keyed)}."
        )
    units = [keyed[key] for key in sorted(keyed, key=lambda key: draw(spec.data_seed, key))]
    shares = {
        "test": HELD_OUT_SHARE,
        "validation": min(HELD_OUT_SHARE, MOST_VALIDATION_ROWS / len(rows)),
    }
    splits: Splits = {split: [] for split in ("train", *missing)}
    deal = _Deal(units, {split: shares[split] for split in missing})
    for unit, split in zip(units, deal.splits(), strict=True):
        splits[split] += unit
    return splits


class _Deal:
    """Deals shuffled units out so that each stratum (a domain, or all rows) has its shares.

    Test takes from the front and validation from the back, so a new row moves few others.
    """

    def __init__(self, units: Sequence[Unit], shares: dict[str, float]) -> None:
        self._shares = shares
        sizes = Counter(domain for unit in units for domain in {row.domain for row in unit})
        # Domains that cannot fill every split count as one stratum, with the rows that have none.
        self._strata = [
            Counter(row.domain if sizes[row.domain] > len(shares) else "" for row in unit)
            for unit in units
        ]
        self._members: dict[str, list[int]] = defaultdict(list)
        for at, strata in enumerate(self._strata):
            for stratum in strata:
                self._members[stratum].append(at)
        self._left = {stratum: len(members) for stratum, members in self._members.items()}
        self._rows: Counter[tuple[str, str]] = Counter()
        self._splits = ["train"] * len(units)

    def splits(self) -> list[str]:
        """The split of each unit."""
        # Small strata choose first, since a group can span several.
        strata = sorted(self._members, key=lambda stratum: (self._left[stratum], stratum))
        goals = {
            (stratum, split): share_of(sum(self._sizes(stratum)), share)
            for stratum in strata
            for split, share in self._shares.items()
        }
        for step in (self._give_one, self._fill):
            for (stratum, split), goal in goals.items():
                step(stratum, split, goal)
        return self._splits

    def _sizes(self, stratum: str) -> Iterable[int]:
        return (self._strata[at][stratum] for at in self._members[stratum])

    def _free(self, stratum: str, split: str) -> Iterable[int]:
        """The units that can go to `split` and leave each of their strata one to train on."""
        for at in self._members[stratum][:: 1 if split == "test" else -1]:
            if self._splits[at] == "train" and all(
                self._left[other] > 1 for other in self._strata[at] if other or not stratum
            ):
                yield at

    def _give_one(self, stratum: str, split: str, goal: int) -> None:
        if not self._rows[stratum, split] and (free := list(self._free(stratum, split))):
            # The first of a fair size or, failing that, the smallest.
            self._take(min(free, key=lambda at: max(self._strata[at][stratum], 2 * goal)), split)

    def _fill(self, stratum: str, split: str, goal: int) -> None:
        for at in self._free(stratum, split):
            wanted = goal - self._rows[stratum, split]
            if wanted <= 0:
                return
            if self._strata[at][stratum] < 2 * wanted:  # It comes nearer to the goal.
                self._take(at, split)

    def _take(self, at: int, split: str) -> None:
        self._splits[at] = split
        for stratum, rows in self._strata[at].items():
            self._left[stratum] -= 1
            self._rows[stratum, split] += rows
