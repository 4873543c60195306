"""An encoder-decoder with a trained prompt on its decoder, which PEFT cannot load.

An export holds a copy of this file, so it imports nothing of promptrig. The prompts enter as token
ids beyond the vocabulary, so the model scales and positions them as it does any token.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

WEIGHTS = "prompts.safetensors"


class Prompted:
    """Use it as the model itself: call it, or `generate`."""

    def __init__(self, model: Any, folder: str | Path) -> None:
        self.model, self.device = model.eval(), model.device
        prompts = load_file(Path(folder, WEIGHTS), str(self.device))
        self._vectors = torch.cat([prompts["encoder"], prompts["decoder"]])
        stacks = (model.get_encoder(), model.get_decoder())
        self._embeddings = {stack.get_input_embeddings() for stack in stacks}
        self._first = max(len(each.weight) for each in self._embeddings)
        ids = self._first + torch.arange(len(self._vectors), device=self.device)
        self._encoder_ids, self._decoder_ids = ids.tensor_split([len(prompts["encoder"])])

    def __call__(self, input_ids: Tensor, attention_mask: Tensor, decoder_input_ids: Tensor) -> Any:
        with self._inputs(input_ids, attention_mask, decoder_input_ids) as inputs:
            return self.model(**inputs)

    def generate(self, input_ids: Tensor, attention_mask: Tensor, **options: Any) -> Tensor:
        config = deepcopy(self.model.generation_config)
        config.update(**options)
        start = input_ids.new_full((len(input_ids), 1), config.decoder_start_token_id)
        after, forced = len(self._decoder_ids) + 1, config.forced_bos_token_id

        def force(ids: Tensor, scores: Tensor) -> Tensor:
            """transformers forces BART's <s> only where no prompt is before it."""
            if forced is None or ids.shape[1] not in (after, after + 1):
                return scores
            is_forced = torch.arange(scores.shape[1], device=scores.device) == forced
            if ids.shape[1] == after:
                return torch.zeros_like(scores).masked_fill(~is_forced, -torch.inf)
            return scores.masked_fill(is_forced, -torch.inf)

        # Or else `generate` would put its start token before the prompt.
        config.update(decoder_start_token_id=int(self._decoder_ids[0]), begin_suppress_tokens=[])
        with self._inputs(input_ids, attention_mask, start) as inputs:
            tokens = self.model.generate(
                **inputs, generation_config=config, logits_processor=[force]
            )
        return tokens[:, after - 1 :]

    @contextmanager
    def _inputs(self, source: Tensor, mask: Tensor, target: Tensor) -> Iterator[dict[str, Tensor]]:
        offsets: list[Tensor] = []

        def before(module: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            offsets.append(inputs[0] - self._first)
            return inputs[0].clamp(max=len(module.weight) - 1)

        def after(_: Any, __: Any, embedded: Tensor) -> Tensor:
            offset = offsets.pop()
            vectors = self._vectors[offset.clamp(min=0)].to(embedded.dtype)
            return torch.where(offset[..., None] >= 0, vectors, embedded)

        with ExitStack() as hooks:
            for embedding in self._embeddings:
                hooks.enter_context(embedding.register_forward_pre_hook(before))
                hooks.enter_context(embedding.register_forward_hook(after))
            yield {
                "input_ids": torch.cat([self._encoder_ids.expand(len(source), -1), source], 1),
                "attention_mask": torch.nn.functional.pad(
                    mask, (len(self._encoder_ids), 0), value=1
                ),
                "decoder_input_ids": torch.cat(
                    [self._decoder_ids.expand(len(target), -1), target], 1
                ),
            }
