"""T5: a relative position bias, and a norm before each block."""

from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import functional

from promptrig.models.kernels import dropout, rms_norm
from promptrig.models.packed.layers import (
    Attention,
    PackedLayer,
    PackedNetwork,
    PackedStack,
    for_products,
)
from promptrig.models.packed.model import PackedModel


class T5Stack(PackedStack):
    norm_first = True
    attention_scale = 1.0

    def __init__(self, module: Any) -> None:
        self.module = module
        self.heads = module.config.num_heads
        # Not width / heads: flan-t5-small has 6 heads of 64 and width 512.
        self.head_size = module.config.d_kv
        self.attention_dropout = self.hidden_dropout = module.config.dropout_rate
        self.layers = [_layer(block, module.config.dense_act_fn) for block in module.block]

    def place(self, vectors: Tensor, positions: Tensor) -> Tensor:
        return self.drop(vectors)

    def position_bias(self, length: int) -> Tensor:
        return self.module.block[0].layer[0].SelfAttention.compute_bias(length, length)

    def finish(self, hidden: Tensor) -> Tensor:
        return self.drop(_norm(self.module.final_layer_norm, hidden))


def _layer(block: Any, activation: str) -> PackedLayer:
    self_attn, *rest, last = block.layer
    cross_attn = _attention(rest[0].EncDecAttention, rest[0].layer_norm) if rest else None
    # transformers spells this one out in eight operations.
    tanh_gelu = partial(functional.gelu, approximate="tanh")
    activate = tanh_gelu if activation == "gelu_new" else last.DenseReluDense.act
    feed_forward = partial(_feed_forward, last, activate)
    return PackedLayer(
        block, _attention(self_attn.SelfAttention, self_attn.layer_norm), cross_attn, feed_forward
    )


def _feed_forward(layer: Any, activate: Any, hidden: Tensor) -> Tensor:
    dense, inputs = layer.DenseReluDense, for_products(_norm(layer.layer_norm, hidden))
    if hasattr(dense, "wi"):
        inner = activate(dense.wi(inputs))
    else:
        inner = activate(dense.wi_0(inputs)) * dense.wi_1(inputs)
    drop = partial(dropout, rate=layer.dropout.p, training=layer.training)
    return hidden + drop(dense.wo(drop(inner)))


def _attention(module: Any, norm: Any) -> Attention:
    return Attention(module.q, module.k, module.v, module.o, partial(_norm, norm))


def _norm(norm: Any, hidden: Tensor) -> Tensor:
    return rms_norm(hidden, norm.weight, norm.variance_epsilon)


class PackedT5(PackedModel):
    def view(self, backbone: Any) -> PackedNetwork:
        config = backbone.config
        # mT5 never scales, and has no such setting.
        scale = config.d_model**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1.0
        return PackedNetwork(
            backbone,
            T5Stack(backbone.encoder),
            T5Stack(backbone.decoder),
            head=lambda hidden: backbone.lm_head(hidden * scale),
            head_bias=lambda: None,
        )
