"""One optimiser step."""

from collections.abc import Iterator
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor
from transformers import get_scheduler

from promptrig.config.run_specs import TrainingSpec
from promptrig.methods.trainable import Trainable
from promptrig.training.examples import Batch

SCHEDULERS = {"none": "constant_with_warmup", "linear": "linear"}
# A gradient that is not finite ruins the weights before any loss shows it.
MEASURES = ("gradient_norm", "cross_entropy", "spc_loss")


class Update:
    """One optimiser step. Splitting its batch into micro-batches does not change its gradient."""

    def __init__(self, model: Trainable, spec: TrainingSpec, steps: int) -> None:
        self._spec = spec
        named = model.trained_weights()
        self._weights = list(named.values())
        heads = [named.pop(name) for name in list(named) if name.startswith("spc.")]
        groups: list[dict[str, Any]] = [
            {"params": list(named.values())},
            {"params": heads, "lr": spec.spc_learning_rate or spec.learning_rate},
        ]
        optimizer = torch.optim.AdamW(
            groups, spec.learning_rate, weight_decay=spec.weight_decay, fused=True
        )
        warmup = round(spec.warmup * steps)
        self._scheduler = get_scheduler(SCHEDULERS[spec.scheduler], optimizer, warmup, steps)
        # The model applies its own autocast, since it also generates where there is no loop.
        self._accelerator = Accelerator(cpu=model.device.type == "cpu", mixed_precision="no")
        self._model, self._optimizer = self._accelerator.prepare(model, optimizer)

    def __call__(self, batch: Batch) -> Tensor:
        """The step's `MEASURES`, the last only if the model has an SPC loss."""
        self._model.train()
        tokens, parts = sum(map(len, batch[1])), []
        for sources, targets in self._micro_batches(batch):
            losses = self._model(sources, targets)
            terms = [losses.cross_entropy / tokens]
            if losses.spc is not None:
                terms.append(losses.spc / len(batch[1]))
            part = torch.stack(terms)
            self._accelerator.backward(part.sum())
            parts.append(part.detach())
        norm = self._accelerator.clip_grad_norm_(self._weights, self._spec.max_gradient_norm)
        self._optimizer.step()
        self._scheduler.step()
        self._optimizer.zero_grad()
        return torch.cat([norm[None], torch.stack(parts).sum(0)])

    def _micro_batches(self, batch: Batch) -> Iterator[Batch]:
        sources, targets = batch
        size = self._spec.micro_batch_size or len(sources)
        for first in range(0, len(sources), size):
            yield sources[first : first + size], targets[first : first + size]
