"""Generation in batches as large as memory allows, of sources of similar length."""

from collections.abc import Sequence

import torch

from promptrig.config.run_specs import Decoding
from promptrig.console import progress
from promptrig.methods.trainable import Trainable
from promptrig.network.packing import Tokens
from promptrig.training.examples import batches_by_length

CPU_BYTES = 600 * 2**20
SHARE_OF_GPU = 0.15
MOST_BEAMS = 1024


def generate(model: Trainable, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
    """The output tokens, in the order of `sources`."""
    budget = CPU_BYTES
    if model.device.type == "cuda":
        budget = int(SHARE_OF_GPU * torch.cuda.get_device_properties(model.device).total_memory)

    def fitting(length: int) -> int:
        return min(budget // model.search_bytes(length, decoding), MOST_BEAMS // decoding.num_beams)

    model.eval()
    outputs: dict[int, list[int]] = {}
    with progress("generating", len(sources)) as advance:
        for rows in batches_by_length(sources, fitting):
            found = model.search([sources[row] for row in rows], decoding)
            outputs.update(zip(rows, found, strict=True))
            advance(len(rows))
    return [outputs[row] for row in range(len(sources))]
