"""The SPC loss: equation 7 and Code 1 of Zhao, Gupta, Chung and Huang."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from promptrig.errors import UserError
from promptrig.models.base import Forward, States


class SPCLoss(nn.Module):
    """The norm of W [W_x x; W_y y] - W_p p, for each example.

    x is the encoder's embedding output and y the decoder's last hidden state. p is the decoder's
    embedding output, or the encoder prompt's, or with prompts on both sides the two joined.
    Padding counts as zero in x and y and is left out of the norm, so that an example's loss does
    not depend on its batch. In a decoder-only model, the positions of the prompt and the source
    stand for the encoder's, and those that predict the target for the decoder's.

    `shuffled` is a control: each example's p is compared with another example's x and y.
    """

    def __init__(
        self,
        width: int,
        max_source_length: int,
        max_target_length: int,
        encoder_prompt_length: int = 0,
        decoder_prompt_length: int = 0,
        shuffled: bool = False,
    ) -> None:
        super().__init__()
        self._shuffled = shuffled
        self.encoder_prompt_length = encoder_prompt_length
        self._reads_decoder_input = bool(decoder_prompt_length) or not encoder_prompt_length
        x_length = encoder_prompt_length + max_source_length
        y_length = decoder_prompt_length + max_target_length
        p_length = encoder_prompt_length + (y_length if self._reads_decoder_input else 0)
        self.x_head = nn.Linear(width, 1)
        self.y_head = nn.Linear(width, 1)
        self.p_head = nn.Linear(width, 1)
        # W is held as two blocks, so that each can grow or shrink for a task of other lengths.
        mapping = nn.Linear(x_length + y_length, p_length)
        self.x_map = nn.Parameter(mapping.weight.detach()[:, :x_length].clone())
        self.y_map = nn.Parameter(mapping.weight.detach()[:, x_length:].clone())
        self.map_bias = mapping.bias

    def forward(
        self,
        encoder_embeddings: Tensor,
        decoder_embeddings: Tensor,
        decoder_output: Tensor,
        source_mask: Tensor,
        target_mask: Tensor,
    ) -> Tensor:
        """The batch's mean loss, from [batch, length, width] states that are padded on the right.

        The masks are [batch, length], are 1 at real positions, and cover any prompt's too.
        """
        states = (encoder_embeddings, decoder_embeddings, decoder_output, source_mask, target_mask)
        return self.per_example(States(*states)).mean()

    def per_example(self, states: States) -> Tensor:
        target_mask, n_virtual = states.target_mask.bool(), self.encoder_prompt_length
        x = self.x_head(states.encoder_embeddings)[..., 0] * states.source_mask.bool()
        y = self.y_head(states.decoder_output)[..., 0] * target_mask
        if x.shape[1] > self.x_map.shape[1] or y.shape[1] > self.y_map.shape[1]:
            raise UserError(
                f"The SPC loss was built for {self.x_map.shape[1]} source and "
                f"{self.y_map.shape[1]} target positions, and got {x.shape[1]} and {y.shape[1]}."
            )
        mapped = functional.linear(x, self.x_map[:, : x.shape[1]], self.map_bias)
        mapped = mapped + functional.linear(y, self.y_map[:, : y.shape[1]])
        if self._shuffled:
            # Batches are in random order, so a shift shuffles them and leaves none in its place.
            mapped = mapped.roll(1, 0)
        gaps = [
            mapped[:, :n_virtual] - self.p_head(states.encoder_embeddings[:, :n_virtual])[..., 0]
        ]
        if self._reads_decoder_input:
            p = self.p_head(states.decoder_embeddings)[..., 0]
            gaps.append((mapped[:, n_virtual : n_virtual + y.shape[1]] - p) * target_mask)
        return torch.linalg.vector_norm(torch.cat(gaps, 1), dim=1)


class SPCTerm(SPCLoss):
    """As the training loop calls an auxiliary loss."""

    def forward(self, batch: Forward) -> Tensor:  # type: ignore[override]
        return self.per_example(batch.states)
