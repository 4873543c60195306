"""Names that tell runs apart. The first keeps its plain name, and later ones say what differs."""

from collections.abc import Iterable, Mapping, Sequence

from promptrig.tracking.experiment import KEY_TAG, RunEntry

MAX_DIFFERENCES, MAX_VALUE_LENGTH, HASH_LENGTH = 2, 24, 6
# What else a key depends on, by its tag.
ORIGINS = {
    "data_hash": "data",
    "model_revision": "model",
    "code_hash": "code",
    "init_from": "source",
}


def unique_name(
    name: str, tags: Mapping[str, str], params: Mapping[str, str], namesakes: Sequence[RunEntry]
) -> str:
    """Such as `qrecc-prompt_vocab-0 (prompt_length=120)`. `namesakes` are the oldest first."""
    differences = _differences(tags, params, namesakes) if namesakes else []
    return with_suffix(name, differences, tags[KEY_TAG], namesakes)


def with_suffix(
    name: str, differences: Sequence[str], key: str, namesakes: Sequence[RunEntry]
) -> str:
    """The start of the key stands in for differences that are too many, or that are not enough."""
    taken = {entry.name for entry in namesakes}
    if not taken:
        return name
    shown = list(differences[:MAX_DIFFERENCES])
    if not shown or len(shown) < len(differences) or _joined(name, shown) in taken:
        shown.append(f"key={key[:HASH_LENGTH]}")
    return _joined(name, shown)


def differences_of(entries: Iterable[RunEntry]) -> list[str]:
    """The distinct parts of these runs' suffixes, but for their keys."""
    suffixes = (
        entry.name.removeprefix(f"{entry.plain_name} (").removesuffix(")")
        for entry in entries
        if entry.name.startswith(f"{entry.plain_name} (")
    )
    parts = {part for suffix in suffixes for part in suffix.split(", ")}
    hashes = tuple(f"{name}=" for name in ("key", *ORIGINS.values()))
    return sorted(part for part in parts if not part.startswith(hashes))


def _differences(
    tags: Mapping[str, str], params: Mapping[str, str], namesakes: Sequence[RunEntry]
) -> list[str]:
    """From the first run of the same profile, since another profile differs in most settings."""
    profile = params.get("profile")
    found = [f"profile={profile}"] if namesakes[0].params.get("profile") != profile else []
    first = next((each for each in namesakes if each.params.get("profile") == profile), None)
    if first is None:
        return found
    # A setting that only one of them has came with another version, or with another method's code.
    changed = [key for key in sorted(params) if first.params.get(key, params[key]) != params[key]]
    if "backbone" in changed:
        changed = ["backbone", *(key for key in changed if not key.startswith("backbone"))]
    origins = [
        f"{name}={tags[tag][:HASH_LENGTH]}"
        for tag, name in ORIGINS.items()
        if tag in tags and first.tags.get(tag) != tags[tag]
    ]
    return found + ([f"{key}={_short(params[key])}" for key in changed] or origins[:1])


def _short(value: str) -> str:
    """Of a model's name or folder, the last part says most."""
    return " ".join(value.rstrip("/").rpartition("/")[2].split())[:MAX_VALUE_LENGTH]


def _joined(name: str, differences: Sequence[str]) -> str:
    return f"{name} ({', '.join(differences)})"
