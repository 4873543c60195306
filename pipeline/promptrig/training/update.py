"""One optimiser step."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor
from transformers import get_scheduler

from promptrig.config.run_specs import TrainingSpec
from promptrig.methods.trainable import Trainable
from promptrig.training import devices
from promptrig.training.examples import Batch
from promptrig.training.snapshot import Snapshot

SCHEDULERS = {"none": "constant_with_warmup", "linear": "linear"}
# A gradient that is not finite ruins the weights before any loss shows it.
MEASURES = ("gradient_norm", "cross_entropy", "spc_loss")


class Update:
    """One optimiser step. Splitting its batch over devices and micro-batches keeps its gradient."""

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
        # Finding unused parameters also keeps DDP from regrouping the gradients after its first
        # step, which would change the order of their sums in a resumed run.
        ddp = DistributedDataParallelKwargs(broadcast_buffers=False, find_unused_parameters=True)
        # The model applies its own autocast, since it also generates where there is no loop.
        self._accelerator = Accelerator(
            cpu=model.device.type == "cpu", mixed_precision="no", kwargs_handlers=[ddp]
        )
        self._model, self._optimizer = self._accelerator.prepare(model, optimizer)

    def __call__(self, batch: Batch) -> Tensor:
        """The `MEASURES` of the whole batch, the last only if the model has an SPC loss."""
        self._model.train()
        tokens, parts = sum(map(len, batch[1])), []
        micro_batches = list(self._micro_batches(batch))
        # A device that a small batch leaves idle must still join in: with an example of no weight.
        weight = 1 if micro_batches else 0
        micro_batches = micro_batches or [(batch[0][:1], batch[1][:1])]
        for number, (sources, targets) in enumerate(micro_batches, 1):
            last = number == len(micro_batches)
            with nullcontext() if last else self._accelerator.no_sync(self._model):
                losses = self._model(sources, targets)
                terms = [losses.cross_entropy / tokens]
                if losses.spc is not None:
                    terms.append(losses.spc / len(batch[1]))
                part = torch.stack(terms) * weight
                # DDP takes the mean of the devices' gradients, and these are parts of a sum.
                self._accelerator.backward(part.sum() * devices.count())
            parts.append(part.detach())
        norm = self._accelerator.clip_grad_norm_(self._weights, self._spec.max_gradient_norm)
        self._optimizer.step()
        self._scheduler.step()
        self._optimizer.zero_grad()
        return torch.cat([norm[None], devices.summed(torch.stack(parts).sum(0))])

    def snapshot(self) -> Snapshot:
        stored = self._optimizer.state_dict()
        tensors = {
            f"{index}.{name}": tensor
            for index, state in stored["state"].items()
            for name, tensor in state.items()
        }
        values = {"groups": stored["param_groups"], "scheduler": self._scheduler.state_dict()}
        return Snapshot(values, tensors)

    def restore(self, snapshot: Snapshot) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in snapshot.tensors.items():
            index, _, name = key.partition(".")
            state.setdefault(int(index), {})[name] = tensor
        self._optimizer.load_state_dict({"state": state, "param_groups": snapshot.values["groups"]})
        self._scheduler.load_state_dict(snapshot.values["scheduler"])

    def _micro_batches(self, batch: Batch) -> Iterator[Batch]:
        sources, targets = (list(devices.own_share(side)) for side in batch)
        size = self._spec.micro_batch_size or len(batch[0])
        for first in range(0, len(sources), size):
            yield sources[first : first + size], targets[first : first + size]
