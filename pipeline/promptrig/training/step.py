"""One optimiser step."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grads_with_norm_, get_total_norm
from transformers import get_scheduler

from promptrig.models.base import TunedModel
from promptrig.models.hardware import BatchLimit
from promptrig.specs import TrainingSpec
from promptrig.training import distributed
from promptrig.training.batches import Batch
from promptrig.training.checkpointing import TrainState

SCHEDULERS = {"none": "constant_with_warmup", "linear": "linear"}


class TrainStep:
    """One optimiser step. Splitting its batch over devices and micro-batches keeps its gradient."""

    def __init__(self, model: TunedModel, spec: TrainingSpec, steps: int) -> None:
        self._spec, self._loss, self._term = spec, model.loss, model.loss_training
        named = model.trained_weights()
        self._heads = [named.pop(name) for name in list(named) if name.startswith(f"{model.loss}.")]
        self._weights = list(named.values())
        groups: list[dict[str, Any]] = [
            {"params": self._weights},
            {"params": self._heads, "lr": self._term.learning_rate or spec.learning_rate},
        ]
        self._optimizer = torch.optim.AdamW(
            groups, spec.learning_rate, weight_decay=spec.weight_decay, fused=True
        )
        warmup = round(spec.warmup * steps)
        self._scheduler = get_scheduler(SCHEDULERS[spec.scheduler], self._optimizer, warmup, steps)
        # Several devices wait for each other, so one of them cannot start its step again.
        self.limit = BatchLimit(spec.micro_batch_size or spec.batch_size, distributed.count() == 1)
        self._passes = model.passes
        self._model: Any = model
        if distributed.count() > 1:
            # Finding unused parameters also keeps DDP from regrouping the gradients after its
            # first step, which would change the order of their sums in a resumed run.
            self._model = DistributedDataParallel(
                model, broadcast_buffers=False, find_unused_parameters=True
            )

    def __call__(self, batch: Batch, compare_terms: bool = False) -> dict[str, Tensor]:
        """Train on the batch, and return its losses and gradient norms without reading them.

        `compare_terms` adds the gradient of each loss term on the method's weights. That takes
        a second backward pass, and leaves the step itself as it is.
        """
        self._model.train()
        backward = partial(self._backward, batch, compare_terms and bool(self._loss))
        losses, from_cross_entropy = self.limit.run(backward, len(batch[0]))
        logged = dict(zip(("cross_entropy", f"{self._loss}_loss"), losses, strict=False))
        if from_cross_entropy:
            logged |= _compare_terms(from_cross_entropy, _gradients(self._weights), self._loss)
        logged |= self._clip()
        self._optimizer.step()
        self._scheduler.step()
        self._optimizer.zero_grad()
        return logged

    def _backward(self, batch: Batch, split: bool, size: int) -> tuple[Tensor, list[Tensor]]:
        """The whole batch's loss terms and, if `split`, the cross-entropy's own gradient."""
        self._optimizer.zero_grad()  # An attempt that ran out of memory leaves a part of one.
        tokens, losses = sum(map(len, batch[1])), []
        from_cross_entropy = [torch.zeros_like(weight) for weight in self._weights if split]
        micro_batches = list(self._micro_batches(batch, size))
        # Every device must join gradient synchronisation, so a device without examples runs one
        # and multiplies its loss by zero.
        counts = 1 if micro_batches else 0
        micro_batches = micro_batches or [(batch[0][:1], batch[1][:1])]
        for number, (sources, targets) in enumerate(micro_batches, 1):
            synchronise = number == len(micro_batches) or distributed.count() == 1
            with nullcontext() if synchronise else self._model.no_sync():
                output = self._model(sources, targets)
                terms = [output.cross_entropy / tokens * counts]
                loss = terms[0]
                if output.auxiliary is not None:
                    terms.append(output.auxiliary / len(batch[1]) * counts)
                    loss = loss + self._term.weight * terms[1]
                if split:
                    parts = torch.autograd.grad(
                        terms[0], self._weights, retain_graph=True, materialize_grads=True
                    )
                    torch._foreach_add_(from_cross_entropy, parts)
                # DDP takes the mean of the devices' gradients, and these are parts of a sum.
                (loss * distributed.count()).backward()
            losses.append(torch.stack(terms).detach())
        total = distributed.summed(torch.stack(losses).sum(0))
        return total, [distributed.summed(gradient) for gradient in from_cross_entropy]

    def _clip(self) -> dict[str, Tensor]:
        """Clip the method's gradient and the auxiliary loss's apart, and return their norms.

        SPC's stays at 10 to 20 however small its loss is. One norm over both would
        shrink the method's gradient too, so the two methods would differ in more than the loss.
        """
        groups = {"gradient_norm": self._weights, f"{self._loss}_heads_gradient_norm": self._heads}
        norms = {name: get_total_norm(_gradients(each)) for name, each in groups.items() if each}
        joint = get_total_norm(list(norms.values())) if self._term.joint_clipping else None
        for name, norm in norms.items():
            limit = self._spec.max_gradient_norm
            clip_grads_with_norm_(groups[name], limit, norm if joint is None else joint)
        return norms

    def state(self) -> TrainState:
        stored = self._optimizer.state_dict()
        tensors = {
            f"{index}.{name}": tensor
            for index, state in stored["state"].items()
            for name, tensor in state.items()
        }
        values = {"groups": stored["param_groups"], "scheduler": self._scheduler.state_dict()}
        return TrainState(values, tensors)

    def restore(self, saved: TrainState) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in saved.tensors.items():
            index, _, name = key.partition(".")
            state.setdefault(int(index), {})[name] = tensor
        self._optimizer.load_state_dict({"state": state, "param_groups": saved.values["groups"]})
        self._scheduler.load_state_dict(saved.values["scheduler"])

    def _micro_batches(self, batch: Batch, size: int) -> Iterator[Batch]:
        sources, targets = (list(distributed.own_share(side)) for side in batch)
        for first in range(0, len(sources), size):
            for rows in self._passes(sources[first : first + size]):
                yield [sources[first + row] for row in rows], [targets[first + row] for row in rows]


def _gradients(weights: Sequence[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]


def _compare_terms(
    cross_entropy: Sequence[Tensor], total: Sequence[Tensor], loss: str
) -> dict[str, Tensor]:
    """The norms of the two terms' gradients, and their cosine. The second is as weighted."""
    products = []
    for first, both in zip(cross_entropy, total, strict=True):
        second = both - first
        products.append(
            torch.stack([first.square().sum(), second.square().sum(), (first * second).sum()])
        )
    sums = torch.stack(products).sum(0)
    norms = sums[:2].sqrt()
    return {
        "cross_entropy_gradient_norm": norms[0],
        f"{loss}_gradient_norm": norms[1],
        "gradient_cosine": sums[2] / norms.prod().clamp(min=torch.finfo(norms.dtype).tiny),
    }
