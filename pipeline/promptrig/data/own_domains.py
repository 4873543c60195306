"""The domains of a user's own data: which are large enough, and their folders' names."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection

from promptrig.config.data_specs import OwnDataSpec
from promptrig.data.own_rows import Account, Splits, rows_text
from promptrig.data.prepared import SPLITS
from promptrig.errors import UserError

# Transfer runs between every two domains.
MOST_DOMAINS = 50
LONGEST_SLUG = 40


def check_count(splits: Splits, spec: OwnDataSpec, account: Account) -> None:
    names = {row.domain for rows in splits.values() for row in rows if row.domain}
    if len(names) > MOST_DOMAINS:
        raise UserError(
            f"{account.description} has {len(names):,} different values of `{spec.domain}`, and "
            f"the limit is {MOST_DOMAINS} domains. Merge some, or choose another column."
        )


def usable_domains(splits: Splits, spec: OwnDataSpec, account: Account) -> dict[str, Splits]:
    """Each domain's part of the splits, by name. The account notes what is left out."""
    domains: dict[str, Splits] = defaultdict(lambda: {split: [] for split in SPLITS})
    for split, rows in splits.items():
        for row in rows:
            domains[row.domain][split].append(row)
    if nameless := sum(map(len, domains.pop("", {}).values())):
        account.notes.append(f"In no domain, for an empty `{spec.domain}`: {rows_text(nameless)}.")
    fewest = max(1, spec.domain_train_rows)
    usable = {
        name: own
        for name, own in sorted(domains.items())
        if all(own.values()) and len(own["train"]) >= fewest
    }
    need = f"Each needs {fewest}/1/1 rows (train/validation/test)"
    if len(usable) < 2:
        raise UserError(
            f"Transfer needs two domains, and `{spec.domain}` in {account.description} gives "
            f"{len(usable)} large enough. {need}; there are: {_sizes(domains, domains)}. "
            "Add rows, or do without `domain`."
        )
    if small := domains.keys() - usable:
        account.notes.append(f"Too small for a domain: {_sizes(domains, small)}. {need}.")
    return usable


def slugs(names: Collection[str]) -> dict[str, str]:
    """A folder name for each domain, distinct also where file names ignore case."""
    stems = {name: _stem(name) for name in names}
    uses = Counter(stems.values())
    return {
        name: stem if stem and uses[stem] == 1 else f"{stem or 'domain'}__{_hash(name)}"
        for name, stem in stems.items()
    }


def _stem(name: str) -> str:
    """It never holds two underscores in a row, so it cannot equal a slug with a hash."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub("[^a-z0-9]+", "_", unaccented)[:LONGEST_SLUG].strip("_")


def _hash(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def _sizes(domains: dict[str, Splits], names: Collection[str]) -> str:
    counts = {name: "/".join(str(len(domains[name][split])) for split in SPLITS) for name in names}
    return ", ".join(f"{name:.60} {counts[name]}" for name in sorted(names)) or "none"
