"""The hash of a model folder, which covers only the files that transformers loads from it."""

from contextlib import suppress
from itertools import chain, combinations, islice
from pathlib import Path

from promptrig.files import cached_hash, read_json, value_hash

LOADED = (
    *("config.json", "config.*.json", "generation_config.json", "adapter_config.json"),
    *("*.safetensors", "*.safetensors.index.json", "*model*.bin", "*model*.bin.index.json"),
    *("chat_template.*", "additional_chat_templates/*.jinja"),
    *("tokenizer*", "*.tokenizer", "*_tokens*.json", "*vocab*", "merges.txt", "dict.txt"),
    *("*.model", "*.spm", "*.codes", "tekken.json", "byte_maps.json", "emoji.json"),
    *("normalizer.json", "word_shape.json", "word_pronunciation.json"),
)
MAX_SUBSETS = 4096


def model_hash(folder: Path) -> str:
    return value_hash(_loaded_files(folder))


def has_hash(folder: Path, recorded: str) -> bool:
    """Whether the folder holds the model that a run recorded, by today's hash or the release's."""
    loaded = _loaded_files(folder)
    if value_hash(loaded) == recorded:
        return True
    # The release hashed every file directly in the folder. Any of the others may have come since.
    loaded = {name: digest for name, digest in loaded.items() if "/" not in name}
    others = [
        (path.name, cached_hash(path))
        for path in sorted(folder.glob("[!.]*"))
        if path.is_file() and path.name not in loaded
    ]
    subsets = chain.from_iterable(combinations(others, n) for n in range(len(others), 0, -1))
    return any(value_hash(loaded | dict(each)) == recorded for each in islice(subsets, MAX_SUBSETS))


def _loaded_files(folder: Path) -> dict[str, str]:
    """The hash of each, by its name in the folder."""
    paths = {path for pattern in LOADED for path in folder.glob(pattern)}
    for index in [path for path in paths if path.name.endswith(".index.json")]:
        with suppress(ValueError, LookupError):  # Loading the model reports a damaged index.
            paths |= {folder / shard for shard in read_json(index)["weight_map"].values()}
    return {
        path.relative_to(folder).as_posix(): cached_hash(path)
        for path in paths
        if path.is_file() and path.name[0] != "."
    }
