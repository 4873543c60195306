"""GPT-2, fine-tuned whole: the analogy paper's baseline. It learns a target after a source."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from promptrig.errors import UserError
from promptrig.models.base import Losses, TunedModel
from promptrig.models.kernels import summed_cross_entropy
from promptrig.models.packed.layers import Packing, Tokens, to_device
from promptrig.specs import Decoding, ModelSpec


class TransformersModel(TunedModel):
    def __init__(self, backbone: Any, spec: ModelSpec) -> None:
        super().__init__()
        self.backbone = backbone
        self.max_source_length = spec.max_source_length
        self.check_target_fits(spec.max_target_length)

    def forward(self, sources: Sequence[Tokens], targets: Sequence[Tokens]) -> Losses:
        pairs = list(zip(sources, targets, strict=True))
        inputs = [np.concatenate([source, target[:-1]]) for source, target in pairs]
        packing = Packing(inputs, 0, self.device)
        labelled = [
            row * packing.shape[1] + len(source) - 1 + np.arange(len(target))
            for row, (source, target) in enumerate(pairs)
        ]
        with self.autocast():
            hidden = self.backbone.transformer(packing.pad(packing.tokens), use_cache=False)[0]
            rows = to_device(np.concatenate(labelled), self.device)
            logits = self.backbone.lm_head(hidden.flatten(0, 1).index_select(0, rows))
        labels = to_device(np.concatenate(targets).astype(np.int64), self.device)
        return Losses(summed_cross_entropy(logits, None, labels))

    @torch.no_grad()
    def search(self, sources: Sequence[Tokens], decoding: Decoding) -> list[list[int]]:
        self.check_target_fits(decoding.max_new_tokens)
        # Reversed twice, which puts the padding on the left.
        packing = Packing([source[::-1] for source in sources], 0, self.device)
        end = self.backbone.config.eos_token_id
        self.backbone.generation_config = GenerationConfig(
            **decoding.model_dump(include=set(Decoding.model_fields)),
            do_sample=False,
            early_stopping=decoding.num_beams > 1,
            eos_token_id=end,
            pad_token_id=end,
        )
        with self.autocast():
            outputs = self.backbone.generate(
                packing.pad(packing.tokens).flip(1), attention_mask=packing.real.flip(1).long()
            )
        return outputs[:, packing.shape[1] :].tolist()

    def search_bytes(self, source_length: int, decoding: Decoding) -> int:
        config = self.backbone.config
        caches = (source_length + decoding.max_new_tokens) * config.n_layer * 2 * config.n_embd
        return int(4 * decoding.num_beams * (caches + 3 * config.vocab_size))

    def compile_feed_forward(self) -> None:
        for block in self.backbone.transformer.h:
            block.mlp.compile(dynamic=True)

    def check_target_fits(self, length: int) -> None:
        limit = self.backbone.config.n_positions
        if self.max_source_length + length > limit:
            raise UserError(
                f"{self.max_source_length} source and {length} target tokens exceed the model's "
                f"{limit} positions. Lower max_source_length or max_target_length."
            )
