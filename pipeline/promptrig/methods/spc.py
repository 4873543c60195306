"""SPC (Zhao, Gupta, Chung and Huang), as an auxiliary loss for any method."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from promptrig.extensions import Loss, LossTraining, loss
from promptrig.settings import setting

if TYPE_CHECKING:
    from promptrig.models.base import Sizes
    from promptrig.models.spc import SPCTerm


@loss("spc")
class SPC(Loss):
    title = "SPC"

    spc_weight: float = setting(1.0, "The SPC term's weight in the loss. The paper's is 1.", ge=0)
    spc_learning_rate: float | None = setting(
        None,
        "For the SPC heads, which diverge at the rates that T5's prompts need. Unset, it is "
        "`learning_rate`.",
        gt=0,
    )
    spc_shuffled: bool | None = setting(
        None, "A control, in which the SPC term reads another example.", searchable=False
    )
    joint_clipping: bool = setting(
        False,
        "Clip the method's gradient and the SPC heads' by one norm, as the Trainer would.",
        searchable=False,
    )

    def build(self, sizes: "Sizes") -> "SPCTerm":
        from promptrig.models.spc import SPCTerm

        return SPCTerm(*sizes, shuffled=bool(self.spc_shuffled))

    def training(self) -> LossTraining:
        return LossTraining(self.spc_weight, self.spc_learning_rate, self.joint_clipping)

    def notes(self, decoder_only: bool) -> Iterator[str]:
        """Where it is not as the paper has it, be that by our default or by the user's choice."""
        if decoder_only:
            yield "SPC on a decoder-only model is our extension: the paper uses encoder-decoders."
        if self.spc_weight != 1:
            yield f"The SPC term's weight is {self.spc_weight:g} for {{methods}}. The paper's is 1."
        if rate := self.spc_learning_rate:
            yield f"The SPC heads have their own learning rate, {rate:g}, for {{methods}}."
        if self.spc_shuffled:
            yield "As a control, the SPC term's inputs were shuffled for {methods}."
        if self.joint_clipping:
            yield (
                "The SPC heads' gradient was clipped together with the method's for {methods}, "
                "which confounds the comparison with the same method without SPC."
            )
