"""What methods share.

A method's `build` gets a frozen backbone. It may unfreeze or add weights in it, and it may return a
`Method` that has weights of its own.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from promptrig.errors import UserError
from promptrig.models.base import Network, Stack, Steering
from promptrig.specs import ModelSpec


class Method(nn.Module):
    # The names of the backbone's modules that it adapts. A run records them.
    adapted: Sequence[str] = ()

    def forward(self) -> tuple[Steering, Steering]:
        """What to add to the encoder, and what to add to the decoder."""
        return Steering(), Steering()


def chosen_stacks(network: Network, spec: ModelSpec) -> dict[str, Stack]:
    stacks = {"encoder": network.encoder, "decoder": network.decoder}
    if not network.encoder and spec.prompt_position != "decoder":
        raise UserError("This model has no encoder. Put the prompt or prefix on its decoder.")
    chosen = (spec.prompt_position,) if spec.prompt_position != "both" else stacks
    return {side: stack for side, stack in stacks.items() if stack and side in chosen}


@torch.no_grad()
def initial_vectors(stack: Stack, spec: ModelSpec) -> Tensor:
    """[P, D]: the embeddings of the first tokens or of a text's, or noise at their scale."""
    assert spec.prompt_length is not None
    table = stack.token_embedding.weight
    if spec.prompt_start == "rand":
        scale = table.float().std() * getattr(stack.token_embedding, "embed_scale", 1.0)
        return torch.randn(spec.prompt_length, table.shape[1]).to(table.device) * scale.float()
    if spec.prompt_start == "text":
        if not (tokens := getattr(spec, "initial_tokens", None)):
            raise UserError("Initialising from a text needs initial_text, or words in a template.")
        # A short text repeats, as in PEFT.
        repeated = (tokens * spec.prompt_length)[: spec.prompt_length]
        return stack.embed(torch.tensor(repeated, device=table.device))
    if spec.prompt_length > len(table):
        raise UserError(f"prompt_length {spec.prompt_length} exceeds the {len(table)} tokens.")
    return stack.embed(torch.arange(spec.prompt_length, device=table.device))
