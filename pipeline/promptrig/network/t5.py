"""T5: a relative position bias, and a norm before each block."""

from typing import Any

from torch import Tensor, nn

from promptrig.network.stacks import Attention, Layer, Network, Stack


class T5Stack(Stack):
    norm_first = True
    attention_scale = 1.0

    def __init__(self, module: Any) -> None:
        self.module = module
        self.heads = module.config.num_heads
        # Not width / heads: flan-t5-small has 6 heads of 64 and width 512.
        self.head_size = module.config.d_kv
        self.attention_dropout = self.hidden_dropout = module.config.dropout_rate
        self.layers = [_layer(block) for block in module.block]

    def place(self, vectors: Tensor, positions: Tensor) -> Tensor:
        return self.drop(vectors)

    def position_bias(self, length: int) -> Tensor:
        return self.module.block[0].layer[0].SelfAttention.compute_bias(length, length)

    def finish(self, hidden: Tensor) -> Tensor:
        return self.drop(self.module.final_layer_norm(hidden))


def _layer(block: Any) -> Layer:
    own, *rest, feed_forward = block.layer
    cross = _attention(rest[0].EncDecAttention, rest[0].layer_norm) if rest else None
    return Layer(block, _attention(own.SelfAttention, own.layer_norm), cross, feed_forward)


def _attention(module: Any, norm: nn.Module) -> Attention:
    return Attention(module.q, module.k, module.v, module.o, norm)


def view_t5(model: Any) -> Network:
    config = model.config
    scale = config.d_model**-0.5 if config.scale_decoder_outputs else 1.0
    return Network(
        model,
        T5Stack(model.encoder),
        T5Stack(model.decoder),
        logits=lambda hidden: model.lm_head(hidden * scale).float(),
        start_tokens=(config.decoder_start_token_id,),
        max_positions=None,
    )
