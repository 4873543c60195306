"""How a batch lies in a decoder-only model, and the attention that goes with each layout.

Shape letters: B examples, L the longest, S shared positions, H key-value heads, G query heads for
each of those, E head size.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from promptrig.models.base import Network, Steering, Tokens, to_device
from promptrig.models.hf import Positions, logits_at
from promptrig.models.packed.layers import KeysValues, after_prefix

ATTENTION = "promptrig"
# Up to this many scores for each head, two plain products in bf16 beat a CPU's fused kernel.
MAX_PLAIN_SCORES = 700**2

Options = dict[str, Any]
# From a layer's number, and its queries, keys and values [B, heads, L, E], to [B, L, H x G, E].
Attend = Callable[[int, Tensor, Tensor, Tensor, Options], Tensor]


def run_with(
    network: Network, attend: Attend, vectors: Tensor, positions: Tensor, **more: Any
) -> Any:
    """The model's own layers on `vectors` [B, L, D], with an attention of ours."""
    return network.model(
        inputs_embeds=vectors,
        position_ids=positions,
        # transformers takes a mask of four dimensions as it is, and makes none.
        attention_mask=vectors.new_empty(1, 1, 0, 0),
        use_cache=False,
        attend=attend,
        **more,
    )


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """transformers calls this in each layer. Without `attend`, the model works as it did before."""
    if attend := options.pop("attend", None):
        with torch.autocast(query.device.type, enabled=False):
            query, key = query.to(value.dtype), key.to(value.dtype)
            return attend(module.layer_idx, query, key, value, options), None
    if options.get("softcap") is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    if mask is None:
        mask = query.new_ones(query.shape[2], key.shape[2], dtype=torch.bool)
        mask = mask.tril(0 if query.shape[2] > 1 else key.shape[2])
    return _attend(query, key, value, mask, options).transpose(1, 2), None


AttentionInterface.register(ATTENTION, _attention)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)


def capped(scores: Tensor, options: dict[str, Any]) -> Tensor:
    cap = options.get("softcap")
    return scores if cap is None else cap * torch.tanh(scores.float() / cap)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, options: dict[str, Any]
) -> Tensor:
    """[B, H x G, length, E]. No `mask` is the causal one."""
    rate = options.get("dropout", 0.0)
    is_small = query.shape[2] * key.shape[2] <= MAX_PLAIN_SCORES
    is_quicker_plain = query.is_cpu and query.dtype == torch.bfloat16 and is_small
    if options.get("softcap") is None and not is_quicker_plain:
        grouped = query.shape[1] != key.shape[1]
        if grouped and not query.is_cpu and (mask is not None or query.dtype == torch.float32):
            # With a mask or in fp32, only a GPU's slowest kernel takes grouped heads.
            key, value = (_for_each_query_head(each, query) for each in (key, value))
            grouped = False
        return functional.scaled_dot_product_attention(
            query,
            key,
            value,
            mask,
            rate,
            mask is None,
            scale=options["scaling"],
            enable_gqa=grouped,
        )
    if mask is None:
        mask = _mask(query.shape[2], key.shape[2], None, query.device)
    # The query heads that share a key head become rows of one product.
    rows = (query * options["scaling"]).reshape(*key.shape[:2], -1, query.shape[3])
    scores = capped((rows @ key.mT).view(*query.shape[:3], -1), options)
    bias = scores.new_zeros(mask.shape).masked_fill_(~mask, torch.finfo(scores.dtype).min)
    weights = functional.dropout((scores + bias).softmax(3).to(value.dtype), rate)
    return (weights.view(*rows.shape[:3], -1) @ value).view(query.shape)


def _for_each_query_head(states: Tensor, query: Tensor) -> Tensor:
    return states.repeat_interleave(query.shape[1] // states.shape[1], 1)


def _mask(queries: int, keys: int, window: int | None, device: torch.device) -> Tensor:
    """The queries are the last of the keys."""
    positions = torch.arange(keys, device=device)
    distance = positions[keys - queries :, None] - positions
    return (distance >= 0) & (distance < window) if window else distance >= 0


def common_length(sources: Sequence[Tokens]) -> int:
    """A source keeps its last token, whose position predicts the first new one."""
    shortest = min(map(len, sources), default=1) - 1
    for source in sources:
        differing = np.flatnonzero(source[:shortest] != sources[0][:shortest])
        shortest = int(differing[0]) if len(differing) else shortest
    return shortest


class Layout(ABC):
    """A batch of texts, each after the prompt, or after a prefix."""

    # For each example, where its prompt and its tokens lie in the flattened batch.
    places: list[Positions]

    def __init__(self, network: Network, steering: Steering) -> None:
        self._network, self._steering = network, steering
        self._device = network.decoder.token_embedding.weight.device
        self._prefix = () if steering.prefix is None else steering.prefix.unbind()
        self._mask = cache(_mask)
        # With `record`, for each layer: the keys and values [2, H, S, E] that all examples share,
        # and each example's other ones.
        self.shared: list[Tensor] = []
        self.own: list[KeysValues] = []
        self._records = False

    @abstractmethod
    def run(self, labelled: Positions, **options: Any) -> Any:
        """The model's output, with logits at the `labelled` places alone."""

    def record(self) -> Tensor:
        """Keep the keys and values, and return the logits [B, V] of each example's next token."""
        self._records = True
        return self.run(np.array([each[-1] for each in self.places])).logits.flatten(0, -2).float()

    def _embedded(self, tokens: Any) -> Tensor:
        """With the prompt before each row."""
        vectors = self._network.decoder.token_embedding(to_device(tokens, self._device))
        if (prompt := self._steering.prompt) is None:
            return vectors
        return torch.cat([prompt.to(vectors.dtype).expand(len(vectors), -1, -1), vectors], 1)

    def _causal(self, query: Tensor, kv: Sequence[Tensor], options: Options) -> Tensor:
        """The queries are the last of the keys. Any padding comes last, where none can see it."""
        key, value = kv
        count, keys, window = query.shape[2], key.shape[2], options.get("sliding_window")
        is_plain = count == keys and (window or keys) >= keys and options.get("softcap") is None
        mask = None if is_plain else self._mask(count, keys, window, query.device)
        return _attend(query, key, value, mask, options).transpose(1, 2)


class OneRow(Layout):
    """For a CPU, which pays more for padding than for a call for each example.

    The row has the prompt, the first `common` tokens of all texts, and then the rest of each. The
    first two do not depend on the example, so they run once.
    """

    def __init__(
        self, network: Network, steering: Steering, texts: Sequence[Tokens], common: int
    ) -> None:
        super().__init__(network, steering)
        own = [text[common:] for text in texts]
        self._tokens = np.concatenate([texts[0][:common], *own]).astype(np.int64)
        shared = np.arange(steering.prompt_length + common)
        self._lengths = [len(shared), *map(len, own)]
        parts = np.split(np.arange(sum(self._lengths)), np.cumsum(self._lengths)[:-1])
        self.places = [np.concatenate([shared, part]) for part in parts[1:]]
        positions = [shared, *(len(shared) + np.arange(len(each)) for each in own)]
        self._positions = steering.prefix_length + np.concatenate(positions)

    def run(self, labelled: Positions, **options: Any) -> Any:
        options["logits_to_keep"] = to_device(labelled, self._device)
        vectors = self._embedded(self._tokens[None])
        positions = to_device(self._positions[None], self._device)
        return run_with(self._network, self._attend, vectors, positions, **options)

    def _attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options
    ) -> Tensor:
        first, *queries = query.split(self._lengths, 2)
        shared, *own = torch.cat([key, value]).split(self._lengths, 2)
        if self._prefix:
            shared = torch.cat([self._prefix[layer].to(shared.dtype), shared], 2)
        if self._records:
            self.shared.append(shared.contiguous())
            rows = pad_sequence([each.movedim(2, 0) for each in own], batch_first=True)
            keys, values = rows.permute(2, 0, 3, 1, 4).contiguous()
            self.own.append((keys, values))
        parts = [self._causal(first, shared.split(1), options)] if self._lengths[0] else []
        for each, states in zip(queries, own, strict=True):
            states = torch.cat([shared, states], 2) if shared.shape[2] else states
            parts.append(self._causal(each, states.split(1), options))
        return torch.cat(parts, 1)


class PaddedRows(Layout):
    """For a GPU, which pays for each launch: a row for each example, and one attention for all."""

    def __init__(self, network: Network, steering: Steering, texts: Sequence[Tokens]) -> None:
        super().__init__(network, steering)
        longest, prompt = max(map(len, texts)), steering.prompt_length
        self._tokens = np.zeros((len(texts), longest), np.int64)
        self.places = []
        for row, text in enumerate(texts):
            self._tokens[row, : len(text)] = text
            self.places.append(row * (prompt + longest) + np.arange(prompt + len(text)))

    def run(self, labelled: Positions, **options: Any) -> Any:
        vectors, first = self._embedded(self._tokens), self._steering.prefix_length
        positions = torch.arange(first, first + vectors.shape[1], device=self._device)
        with logits_at(self._network, labelled):
            return run_with(self._network, self._attend, vectors, positions[None], **options)

    def _attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: Options
    ) -> Tensor:
        if self._prefix:
            key, value = after_prefix(self._prefix[layer], key, value)
        if self._records:
            self.own.append((key, value))
        return self._causal(query, (key, value), options)
