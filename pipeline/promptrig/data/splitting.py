"""Seeded shuffles, and the random splits and domains of a user's data.

No group, and no input, is in two splits. Each label with enough rows is in all three.
"""

import hashlib
import math
import random
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from promptrig.data.prepared import SPLITS, ReadLog
from promptrig.data.repeats import input_key
from promptrig.errors import UserError
from promptrig.specs import OwnDataSpec

HELD_OUT_SHARE = 0.1
# Validation runs many times in training, and more rows would not pick a better checkpoint.
MAX_VALIDATION_ROWS = 1000
DUPLICATE = "repeat of a held-out row's input"
# Transfer runs between every two domains.
MAX_DOMAINS = 50
MAX_SLUG_LENGTH = 40
# It starts the name of a label's stratum, and no domain's.
LABEL = "\0"


def shuffle_key(seed: int, name: str) -> bytes:
    """A random sort key that depends on no library's version and on no other row."""
    return hashlib.sha256(f"{seed}:{name}".encode()).digest()


def share_of(count: int, share: float) -> int:
    """`share` of `count`, rounded up so that a small set keeps a row."""
    # The inner rounding removes float error: 0.07 * 100 is slightly more than 7.
    return math.ceil(round(count * share, 6))


@dataclass(frozen=True, slots=True)
class UserExample:
    # A hash of the content, so that it does not depend on the order of the rows.
    id: str
    source: str
    # Every right answer.
    references: tuple[str, ...]
    first_column: str
    group: str
    domain: str
    # The further keys of its prepared row, such as `fields` and `user_id`.
    details: Mapping[str, Any] = field(default_factory=dict)
    # The columns that it was made from.
    cells: dict[str, str] = field(default_factory=dict)

    @property
    def target(self) -> str:
        """The answer that training teaches."""
        return self.references[0]


UserSplits = dict[str, list[UserExample]]
# Examples that stay in one split: a group, or else all that have the same source.
Unit = list[UserExample]


def comparable(text: str) -> str:
    """The form in which groups, domains and labels are compared."""
    return unicodedata.normalize("NFC", text.strip())


def rows_text(count: int) -> str:
    return f"{count:,} row{'s' if count != 1 else ''}"


# Splits


def complete_splits(
    given: UserSplits, names: Mapping[str, str], spec: OwnDataSpec, log: ReadLog
) -> UserSplits:
    """All three splits, each shuffled by the data seed. Missing ones are taken from `train`.

    `names` has the file or hub split behind each given split, for messages.
    """
    name = names["train"]
    _refuse_shared_groups(given, names, spec)
    splits = dict(given)
    _drop_duplicates(splits, "train", [split for split in given if split != "train"], name, log)
    if missing := [split for split in ("test", "validation") if split not in given]:
        splits |= _random_splits(splits["train"], missing, name, spec)
        _drop_duplicates(splits, "train", missing, name, log)
    _drop_duplicates(splits, "validation", ["test"], names.get("validation", name), log)
    if dropped := log.dropped[DUPLICATE]:
        log.notes.append(f"Left out as a {DUPLICATE}: {rows_text(dropped)}.")
    return {split: _shuffled(splits[split], split, spec) for split in SPLITS}


def _shuffled(rows: list[UserExample], split: str, spec: OwnDataSpec) -> list[UserExample]:
    """Any first rows are a random sample. With labels, it has each of them in its proportion."""
    rows = sorted(rows, key=lambda row: shuffle_key(spec.data_seed, row.id))
    if not spec.labels:
        return rows
    by_label = defaultdict(list)
    for row in rows:
        by_label[comparable(row.target)].append(row)
    places: dict[str, float] = {}
    for own in by_label.values():
        # Training needs every label early. In a test sample, that would favour the rare ones.
        start = 0 if split == "train" else random.Random(f"{spec.data_seed} {own[0].id}").random()
        places |= {row.id: (start + at) / len(own) for at, row in enumerate(own)}
    return sorted(rows, key=lambda row: places[row.id])


def _refuse_shared_groups(given: UserSplits, names: Mapping[str, str], spec: OwnDataSpec) -> None:
    groups = {split: {row.group for row in rows if row.group} for split, rows in given.items()}
    for one, other in combinations(groups, 2):
        if shared := groups[one] & groups[other]:
            raise UserError(
                f"{names[one]} and {names[other]} share {len(shared):,} of their "
                f"`{spec.group}` values, such as {min(shared)!r:.60}, and a group must stay in one "
                "split. Move those rows, or rename the groups if they only share a number."
            )


def _drop_duplicates(
    splits: UserSplits, split: str, held_out: list[str], name: str, log: ReadLog
) -> None:
    known = {input_key(example.source) for other in held_out for example in splits[other]}
    kept = [example for example in splits[split] if input_key(example.source) not in known]
    if not kept:
        raise UserError(
            f"Every {split} row of {name} has the input of a {' or '.join(held_out)} "
            "row, so none is left. Add rows that differ."
        )
    log.dropped[DUPLICATE] += len(splits[split]) - len(kept)
    splits[split] = kept


def _random_splits(
    rows: list[UserExample], missing: list[str], name: str, spec: OwnDataSpec
) -> UserSplits:
    keyed: dict[str, Unit] = defaultdict(list)
    for row in rows:
        keyed[f"group {row.group}" if row.group else f"source {input_key(row.source)}"].append(row)
    if len(keyed) <= len(missing):
        kind = f"values of `{spec.group}`" if spec.group else "sources"
        raise UserError(
            f"{name} has too few rows: a {' and a '.join(missing)} split need "
            f"at least {len(missing) + 1} different {kind}, and its usable rows have {len(keyed)}."
        )
    units = sorted(keyed.values(), key=lambda unit: shuffle_key(spec.data_seed, _name(unit)))
    shares = {
        "test": HELD_OUT_SHARE,
        "validation": min(HELD_OUT_SHARE, MAX_VALIDATION_ROWS / len(rows)),
    }
    splits: UserSplits = {split: [] for split in ("train", *missing)}
    splitter = _StratifiedSplitter(units, {split: shares[split] for split in missing}, spec.labels)
    for unit, split in zip(units, splitter.splits(), strict=True):
        splits[split] += unit
    return splits


def _name(unit: Unit) -> str:
    group = unit[0].group
    return f"group {group}" if group else f"source {min(comparable(row.source) for row in unit)}"


class _StratifiedSplitter:
    """Assigns shuffled units to splits, giving each stratum its shares: a domain, and a label.

    Test takes from the front and validation from the back, so a new row moves few others.
    """

    def __init__(self, units: Sequence[Unit], shares: dict[str, float], labels: bool) -> None:
        self._shares = shares
        sizes = Counter(domain for unit in units for domain in {row.domain for row in unit})
        # Domains that cannot fill every split count as one stratum, with the rows that have none.
        self._strata = [
            Counter(row.domain if sizes[row.domain] > len(shares) else "" for row in unit)
            for unit in units
        ]
        if labels:
            named = [Counter(LABEL + comparable(row.target) for row in unit) for unit in units]
            sizes = Counter(label for counts in named for label in counts)
            for strata, counts in zip(self._strata, named, strict=True):
                strata.update({key: n for key, n in counts.items() if sizes[key] > len(shares)})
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
            (stratum, split): self._goal(stratum, share)
            for stratum in strata
            for split, share in self._shares.items()
        }
        for step in (self._ensure_one, self._fill):
            for (stratum, split), goal in goals.items():
                step(stratum, split, goal)
        return self._splits

    def _goal(self, stratum: str, share: float) -> int:
        rows = sum(self._strata[at][stratum] for at in self._members[stratum])
        # Many labels, each rounded up, would take far more than the share. Domains fill the rest.
        return max(int(rows * share), 1) if stratum.startswith(LABEL) else share_of(rows, share)

    def _available(self, stratum: str, split: str) -> Iterable[int]:
        """The units that can go to `split` and leave each of their strata one to train on."""
        for at in self._members[stratum][:: 1 if split == "test" else -1]:
            if self._splits[at] == "train" and all(
                self._left[other] > 1 for other in self._strata[at] if other or not stratum
            ):
                yield at

    def _ensure_one(self, stratum: str, split: str, goal: int) -> None:
        if not self._rows[stratum, split] and (free := list(self._available(stratum, split))):
            # The first unit of at most twice the goal or, if there is none, the smallest.
            self._assign(min(free, key=lambda at: max(self._strata[at][stratum], 2 * goal)), split)

    def _fill(self, stratum: str, split: str, goal: int) -> None:
        for at in self._available(stratum, split):
            wanted = goal - self._rows[stratum, split]
            if wanted <= 0:
                return
            if self._strata[at][stratum] < 2 * wanted:  # This brings the split closer to its goal.
                self._assign(at, split)

    def _assign(self, at: int, split: str) -> None:
        self._splits[at] = split
        for stratum, rows in self._strata[at].items():
            self._left[stratum] -= 1
            self._rows[stratum, split] += rows


# Domains


def check_domain_count(splits: UserSplits, spec: OwnDataSpec, log: ReadLog) -> None:
    names = {row.domain for rows in splits.values() for row in rows if row.domain}
    if len(names) > MAX_DOMAINS:
        raise UserError(
            f"{log.description} has {len(names):,} different values of `{spec.domain}`, and "
            f"the limit is {MAX_DOMAINS} domains. Merge some, or choose another column."
        )


def usable_domains(splits: UserSplits, spec: OwnDataSpec, log: ReadLog) -> dict[str, UserSplits]:
    """Each domain's part of the splits, by name. Small domains are left out, with a note."""
    domains: dict[str, UserSplits] = defaultdict(lambda: {split: [] for split in SPLITS})
    for split, rows in splits.items():
        for row in rows:
            domains[row.domain][split].append(row)
    if nameless := sum(map(len, domains.pop("", {}).values())):
        log.notes.append(f"In no domain, for an empty `{spec.domain}`: {rows_text(nameless)}.")
    minimum = max(1, spec.domain_train_rows)
    usable = {
        name: own
        for name, own in sorted(domains.items())
        if all(own.values()) and len(own["train"]) >= minimum
    }
    need = f"Each needs {minimum}/1/1 rows (train/validation/test)"
    if len(usable) < 2:
        raise UserError(
            f"Transfer needs two domains, and `{spec.domain}` in {log.description} gives "
            f"{len(usable)} large enough. {need}; there are: {_domain_sizes(domains, domains)}. "
            "Add rows, or do without `domain`."
        )
    if small := domains.keys() - usable:
        log.notes.append(f"Too small for a domain: {_domain_sizes(domains, small)}. {need}.")
    return usable


def domain_slugs(names: Collection[str]) -> dict[str, str]:
    """A folder name for each domain, distinct also where file names ignore case."""
    stems = {name: _stem(name) for name in names}
    uses = Counter(stems.values())
    return {
        name: stem if stem and uses[stem] == 1 else f"{stem or 'domain'}__{_hash(name)}"
        for name, stem in stems.items()
    }


def _stem(name: str) -> str:
    """An ASCII form of the name. It has no double underscore, so it cannot equal a hashed slug."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub("[^a-z0-9]+", "_", unaccented)[:MAX_SLUG_LENGTH].strip("_")


def _hash(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def _domain_sizes(domains: dict[str, UserSplits], names: Collection[str]) -> str:
    counts = {name: "/".join(str(len(domains[name][split])) for split in SPLITS) for name in names}
    return ", ".join(f"{name:.60} {counts[name]}" for name in sorted(names)) or "none"
