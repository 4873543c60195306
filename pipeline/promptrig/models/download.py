"""Download a model without loading its weights, for which a login node may lack the memory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from promptrig.files import read_json
from promptrig.models.loading import cache_first, load_tokenizer
from promptrig.models.refs import find_model, unavailable
from promptrig.specs import RunSpec

# In transformers' order of preference. A model's repository often has several of them.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def fetch(spec: RunSpec) -> None:
    """Download the files that a run loads, so that it needs no network."""
    ref = find_model(spec.backbone, spec.backbone_revision)
    cache_first(load_tokenizer, ref)
    if not ref.is_folder:
        try:
            fetch_weights(partial(hf_hub_download, ref.name, revision=ref.revision))
        except Exception as error:  # The hub client's errors share no narrower base.
            raise unavailable(ref.name, error) from error


def fetch_weights(download: Callable[[str], str]) -> None:
    """Download the weights in the first format that the repository has, with all their shards."""
    not_found = []
    for name in WEIGHT_FILES:
        try:
            path = Path(download(name))
        except EntryNotFoundError as error:
            not_found.append(error)
            continue
        shards = read_json(path)["weight_map"].values() if path.suffix == ".json" else ()
        for shard in sorted(set(shards)):
            download(shard)
        return
    raise not_found[0]
