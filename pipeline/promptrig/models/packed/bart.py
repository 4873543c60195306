"""BART: learned positions, and a norm after each residual connection."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from promptrig.models.kernels import dropout
from promptrig.models.packed.layers import Attention, PackedLayer, PackedNetwork, PackedStack
from promptrig.models.packed.model import PackedModel


class BartStack(PackedStack):
    norm_first = False

    def __init__(self, module: Any, heads: int) -> None:
        self.module = module
        self.heads = heads
        self.head_size = module.config.d_model // heads
        self.attention_scale = self.head_size**-0.5
        self.attention_dropout = module.config.attention_dropout
        self.hidden_dropout = module.config.dropout
        self.layers = [_layer(layer) for layer in module.layers]

    def place(self, vectors: Tensor, positions: Tensor) -> Tensor:
        table, norm = self.module.embed_positions, self.module.layernorm_embedding
        placed = vectors + table.weight.index_select(0, positions + table.offset)
        return self.drop(norm(placed.to(norm.weight.dtype)))


def _layer(layer: Any) -> PackedLayer:
    self_attn = _attention(layer.self_attn, layer.self_attn_layer_norm)
    cross_attn = None
    if hasattr(layer, "encoder_attn"):
        cross_attn = _attention(layer.encoder_attn, layer.encoder_attn_layer_norm)
    return PackedLayer(layer, self_attn, cross_attn, partial(_feed_forward, layer))


def _feed_forward(layer: Any, hidden: Tensor) -> Tensor:
    inner = dropout(
        layer.activation_fn(layer.fc1(hidden)), layer.activation_dropout, layer.training
    )
    return layer.final_layer_norm(hidden + dropout(layer.fc2(inner), layer.dropout, layer.training))


def _attention(module: Any, norm: nn.Module) -> Attention:
    return Attention(module.q_proj, module.k_proj, module.v_proj, module.out_proj, norm)


class PackedBart(PackedModel):
    def view(self, backbone: Any) -> PackedNetwork:
        return PackedNetwork(
            backbone,
            BartStack(backbone.model.encoder, backbone.config.encoder_attention_heads),
            BartStack(backbone.model.decoder, backbone.config.decoder_attention_heads),
            head=backbone.lm_head,
            head_bias=lambda: backbone.final_logits_bias,
        )
