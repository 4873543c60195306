"""A finished run that answers new inputs."""

from collections.abc import Sequence

import torch

from promptrig.console import say
from promptrig.data.prepared import Output
from promptrig.data.template import Input
from promptrig.extensions import WithoutBackbone
from promptrig.models.hardware import Hardware, choose_hardware, memory_for
from promptrig.runs.folder import RunFolder
from promptrig.runs.model import load_trained
from promptrig.specs import Decoding


class Predictor:
    def __init__(self, run: RunFolder, device: torch.device | None = None) -> None:
        """By default on any GPU."""
        self.loaded, self._plain = None, None
        if isinstance(method := run.spec.tuning, WithoutBackbone):
            self._plain = method.load(run.path)
            return
        self.loaded = load_trained(run)
        self._output_limit = run.output_limit
        # In bf16, a text's output would depend on the other texts in its batch.
        hardware = Hardware(
            device or choose_hardware().device, bf16=run.record.provenance.too_large_for_fp32
        )
        self.loaded.model.put_on(hardware)

    def answer(
        self, inputs: Sequence[Input], decoding: Decoding, to_the_end: bool = False
    ) -> list[Output]:
        """It says what the model did not get to see of them.

        With `to_the_end`, an output that `decoding` cuts off is generated again, with more room.
        """
        if not self.loaded:
            assert self._plain
            return self._plain(inputs)
        tokenizer = self.loaded.tokenizer
        tokenizer.truncated.clear()
        tokenizer.unreadable.clear()
        with memory_for("generating"):
            sources = tokenizer.sources(inputs, "given")
            outputs = self.loaded.answer(sources, decoding)
            cut = [at for at, output in enumerate(outputs) if output.cut_off]
            if to_the_end and cut and self._output_limit > decoding.max_new_tokens:
                longer = decoding.model_copy(update={"max_new_tokens": self._output_limit})
                again = self.loaded.answer([sources[at] for at in cut], longer)
                for at, output in zip(cut, again, strict=True):
                    outputs[at] = output
        if tokenizer.truncated or tokenizer.unreadable:
            say("\n".join(self.loaded.notes()))
        return outputs
