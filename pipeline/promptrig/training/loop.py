"""The training loop of both papers."""

import math
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch._functorch import config as functorch_config

from promptrig.console import progress
from promptrig.errors import Diverged
from promptrig.models.base import TunedModel
from promptrig.record import Training
from promptrig.specs import TrainingSpec
from promptrig.training import distributed
from promptrig.training.batches import BatchSchedule, Examples, Step
from promptrig.training.checkpointing import Checkpointer, TrainState, grouped
from promptrig.training.giving_up import guessing_loss, unbeaten_loss
from promptrig.training.step import TrainStep

# A long run's curve has the mean of several steps at each point.
CURVE_POINTS = 1000
MAX_STEPS_PER_POINT = 50
# Reading a loss makes the host wait for a GPU, so it reads about this many steps' at a time.
STEPS_PER_GPU_READ = 50
# Comparing the two loss terms' gradients takes a second backward pass, so few steps do it.
TERM_COMPARISONS = 100
MIN_STEPS_BETWEEN_COMPARISONS = 20

Log = Callable[[dict[str, float]], None]


def train(
    model: TunedModel,
    examples: Examples,
    validation: Examples | None,
    spec: TrainingSpec,
    log: Log,
    checkpointer: Checkpointer | None = None,
) -> Training:
    """Leave the model with its best weights by validation cross-entropy, or else its last."""
    checkpointer = checkpointer or Checkpointer()
    model.backbone_dropout = spec.backbone_dropout
    model.gradient_checkpointing = spec.gradient_checkpointing
    if spec.compile:
        # A compiled graph that reuses its buffers cannot go backward twice.
        functorch_config.donated_buffer = False
        model.compile_layers()
    start = checkpointer.restored()
    if start:
        model.load_trained_weights(start.group("weights"))
        if start.values["finished"]:
            return Training(**start.values["outcome"])
    result = _Loop(model, examples, validation, spec, log, checkpointer).run(start)
    values = {"finished": True, "outcome": result.model_dump()}
    checkpointer.maybe_save(
        lambda: TrainState(values, grouped(weights=model.trained_weights())), last=True
    )
    return result


@torch.no_grad()
def cross_entropy(
    model: TunedModel,
    examples: Examples,
    spec: TrainingSpec,
    between_batches: Callable[[], None] = lambda: None,
) -> float:
    """The mean over target tokens, without any auxiliary loss."""
    model.eval()
    total, tokens = torch.zeros((), dtype=torch.float64, device=model.device), 0
    size = spec.micro_batch_size or math.ceil(spec.batch_size / distributed.count())
    rows = distributed.own_share(range(len(examples)))
    for first in range(0, len(rows), size):
        if first:
            between_batches()
        sources, targets = examples.batch(rows[first : first + size], 0)
        total += model(sources, targets).cross_entropy
        tokens += sum(map(len, targets))
    loss, count = distributed.summed(torch.stack([total, total.new_tensor(tokens)])).tolist()
    return float(loss / count)


class _Loop:
    """All that changes from step to step is in `_state`, and the seed decides the rest."""

    def __init__(
        self,
        model: TunedModel,
        examples: Examples,
        validation: Examples | None,
        spec: TrainingSpec,
        log: Log,
        checkpointer: Checkpointer,
    ) -> None:
        self._model, self._examples, self._validation = model, examples, validation
        self._spec, self._log, self._checkpointer = spec, log, checkpointer
        self._schedule = BatchSchedule(len(examples), spec)
        self._train_step = TrainStep(model, spec, self._schedule.total)
        self._result = Training()
        self._validation_due = bool(validation)
        self._validations_since_best = 0
        self._curve: list[tuple[int, float]] = []
        self._guessing = math.inf
        if validation and spec.give_up_share:
            self._guessing = guessing_loss(validation.batch(range(len(validation)), 0)[1])
        # Empty while the model's own weights are the ones to keep.
        self._best_weights: dict[str, Tensor] = {}
        self._unread_losses: list[dict[str, Tensor]] = []

    def run(self, start: TrainState | None) -> Training:
        if start:
            self._restore(start)
        schedule, done = self._schedule, self._result.steps
        patience = (self._spec.patience or math.inf) * schedule.validations_per_epoch
        self._validate_if_due()
        with progress("training", schedule.total, done) as advance:
            for step in schedule.after(done):
                has_given_up = self._result.unbeaten_cross_entropy is not None
                if has_given_up or self._validations_since_best >= patience:
                    break
                self._step(step)
                advance(1)
                self._maybe_save()
                self._validate_if_due()
        if self._best_weights:
            self._model.load_trained_weights(self._best_weights)
        return self._result

    def _step(self, step: Step) -> None:
        result, unread, started = self._result, self._unread_losses, time.perf_counter()
        _seed_dropout(self._schedule.dropout_seed(step, distributed.rank()), self._model.device)
        between = max(self._schedule.total // TERM_COMPARISONS, MIN_STEPS_BETWEEN_COMPARISONS)
        # A run without validation is a few steps on one batch, such as a transfer.
        compare_terms = bool(self._validation) and (step.number - 1) % between == 0
        unread.append(
            self._train_step(self._examples.batch(step.indices, step.epoch), compare_terms)
        )
        result.steps = step.number
        result.examples_seen += len(step.indices)
        per_point = min(math.ceil(self._schedule.total / CURVE_POINTS), MAX_STEPS_PER_POINT)
        points = STEPS_PER_GPU_READ // per_point if self._model.device.type == "cuda" else 1
        if len(unread) >= points * per_point or step.validates:
            before = step.number - len(unread)
            for first in range(0, len(unread), per_point):
                rows = unread[first : first + per_point]
                self._record(before + first + len(rows), **_means(rows))
            unread.clear()
        result.seconds += time.perf_counter() - started
        if self._validation:
            self._validation_due = step.validates
        else:
            result.best_step = step.number

    def _validate_if_due(self) -> None:
        if not (self._validation and self._validation_due):
            return
        result = self._result
        validation, spec = self._validation, self._spec

        def validate(size: int) -> float:
            smaller = {"micro_batch_size": size} if size < spec.batch_size else {}
            return cross_entropy(
                self._model, validation, spec.model_copy(update=smaller), self._maybe_save
            )

        loss = self._train_step.limit.run(validate, spec.batch_size)
        self._record(result.steps, validation_cross_entropy=loss)
        self._validation_due = False
        self._curve.append((result.steps, loss))
        result.unbeaten_cross_entropy = unbeaten_loss(
            self._curve, self._guessing, spec, self._schedule.total
        )
        if not result.steps:
            return
        self._validations_since_best += 1
        if result.validation_cross_entropy is None or loss < result.validation_cross_entropy:
            result.validation_cross_entropy, result.best_step = loss, result.steps
            self._validations_since_best, self._best_weights = 0, {}
            if result.steps < self._schedule.total:
                self._best_weights = _copy(self._model)

    def _record(self, steps: int, **values: float) -> None:
        if not all(map(math.isfinite, values.values())):
            raise Diverged(
                f"The loss is not finite at step {steps}. "
                f"Try a learning_rate below {self._spec.learning_rate:g}."
            )
        self._log({"step": steps, "epoch": steps / self._schedule.steps_per_epoch, **values})

    def _maybe_save(self) -> None:
        self._checkpointer.maybe_save(self._state)

    def _state(self) -> TrainState:
        update = self._train_step.state()
        values = {
            "finished": False,
            "outcome": self._result.model_dump(),
            "validation_due": self._validation_due,
            "validations_since_best": self._validations_since_best,
            "curve": self._curve,
            "unread_losses": [_means([row]) for row in self._unread_losses],
            "update": update.values,
        }
        weights = self._model.trained_weights()
        return TrainState(
            values, grouped(weights=weights, best=self._best_weights, update=update.tensors)
        )

    def _restore(self, start: TrainState) -> None:
        values, device = start.values, self._model.device
        self._result = Training(**values["outcome"])
        self._validation_due = values["validation_due"]
        self._validations_since_best = values["validations_since_best"]
        self._curve = [(step, loss) for step, loss in values["curve"]]
        self._unread_losses = [
            {name: torch.tensor(value, device=device) for name, value in row.items()}
            for row in values["unread_losses"]
        ]
        self._best_weights = start.group("best")
        self._train_step.restore(TrainState(values["update"], start.group("update")))
        # Or else the run would hold a second copy of its weights to the end.
        start.tensors.clear()


def _means(rows: list[dict[str, Tensor]]) -> dict[str, float]:
    """Each value's mean over the steps that have it, read from the device at once."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    means = [torch.stack([row[name] for row in rows if name in row]).mean() for name in names]
    return dict(zip(names, torch.stack(means).tolist(), strict=True))


def _seed_dropout(seed: int, device: torch.device) -> None:
    # torch.manual_seed also visits every other kind of device, which is slow for each step.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _copy(model: TunedModel) -> dict[str, Tensor]:
    weights = model.trained_weights()
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
