"""promptrig's side: the pipeline's own model, encoder cache, loop and search."""

from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.speed.cases import BATCH
from benchmarks.speed.data import Pairs
from promptrig.models.hardware import Hardware, tune_process
from promptrig.models.packed.model import PackedModel
from promptrig.runs.model import attach_method
from promptrig.specs import RunSpec
from promptrig.training.encoder_cache import EncoderCache
from promptrig.training.loop import cross_entropy, train


class Ours:
    def __init__(self, backbone: Any, spec: RunSpec, hardware: Hardware) -> None:
        torch.manual_seed(spec.seed)
        self.model, self._spec, self._hardware = attach_method(backbone, spec), spec, hardware
        self.operations = 0

    def count_operations(self) -> None:
        """For the rest of this process. A hook would split a compiled block."""
        if not self._spec.compile:
            nn.modules.module.register_module_forward_pre_hook(self._count)

    def train(self, examples: Pairs) -> None:
        self._start()
        EncoderCache(self.model, "", None).prepare_training(examples.sources, self._spec)
        train(self.model, examples, None, self._spec, lambda _: None)

    def generate(self, examples: Pairs) -> list[list[int]]:
        """In the peer's batches, though the pipeline takes larger ones."""
        self._start()
        self.model.eval()
        batches = (examples.sources[i : i + BATCH] for i in range(0, len(examples), BATCH))
        return [tokens for batch in batches for tokens in self.model.search(batch, self._spec)]

    def validation_loss(self, examples: Pairs) -> float:
        return cross_entropy(self.model, examples, self._spec)

    def cache_bytes(self) -> int:
        if not isinstance(self.model, PackedModel):
            return 0
        known = (*self.model.known_sources.values(), *self.model.known_projections.values())
        return sum(each.nbytes for each in known)

    def _start(self) -> None:
        tune_process(self._hardware)
        self.model.put_on(self._hardware)

    def _count(self, module: Any, inputs: tuple[Tensor, ...]) -> None:
        """The linear layers' products, forward and backward. Attention's are left out."""
        if not isinstance(module, nn.Linear):
            return
        gradients = inputs[0].requires_grad + module.weight.requires_grad
        products = 1 + gradients * torch.is_grad_enabled()
        self.operations += 2 * inputs[0].numel() * module.out_features * products
