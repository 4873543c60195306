"""What a method is: a module of this package with a function `build(network, spec) -> Method`.

`build` gets a frozen backbone. It may unfreeze or add weights in it, and it may return a `Method`
that has weights of its own.
"""

import torch
from torch import Tensor, nn

from promptrig.errors import UserError
from promptrig.models.packed.forward import Steering
from promptrig.models.packed.layers import Network, Stack
from promptrig.specs import ModelSpec


class Method(nn.Module):
    def forward(self) -> tuple[Steering, Steering]:
        """What to add to the encoder, and what to add to the decoder."""
        return Steering(), Steering()


def chosen_stacks(network: Network, spec: ModelSpec) -> dict[str, Stack]:
    stacks = {"encoder": network.encoder, "decoder": network.decoder}
    return {side: stack for side, stack in stacks.items() if spec.prompt_position in (side, "both")}


@torch.no_grad()
def initial_vectors(stack: Stack, spec: ModelSpec) -> Tensor:
    """[P, D]: the first token embeddings, or normal noise at the embeddings' scale."""
    assert spec.prompt_length is not None
    table = stack.module.embed_tokens.weight
    if spec.prompt_start == "rand":
        scale = table.float().std() * getattr(stack.module.embed_tokens, "embed_scale", 1.0)
        return torch.randn(spec.prompt_length, table.shape[1]).to(table.device) * scale
    if spec.prompt_length > len(table):
        raise UserError(f"prompt_length {spec.prompt_length} exceeds the {len(table)} tokens.")
    return stack.embed(torch.arange(spec.prompt_length, device=table.device))
