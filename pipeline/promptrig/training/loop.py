"""The training loop of both papers."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from promptrig.config.run_specs import TrainingSpec
from promptrig.console import progress
from promptrig.errors import UserError
from promptrig.methods.trainable import Trainable
from promptrig.training.examples import Examples
from promptrig.training.schedule import Schedule
from promptrig.training.update import MEASURES, Update

# Reading a loss waits for the device, so a long run reads the mean of several steps' at a time.
CURVE_POINTS = 1000
MOST_STEPS_A_POINT = 50

Log = Callable[[dict[str, float]], None]


@dataclass
class Outcome:
    steps: int = 0
    best_step: int = 0
    examples_seen: int = 0
    # In training steps alone, without validation.
    seconds: float = 0.0
    validation_cross_entropy: float | None = None


def train(
    model: Trainable,
    examples: Examples,
    validation: Examples | None,
    spec: TrainingSpec,
    log: Log,
) -> Outcome:
    """Leave the model with its best weights by validation cross-entropy, or else its last."""
    schedule = Schedule(len(examples), spec)
    model.backbone_dropout = spec.backbone_dropout
    model.gradient_checkpointing = spec.gradient_checkpointing
    update = Update(model, spec, schedule.total)
    outcome, best_weights, waited = Outcome(), None, 0
    patience = (spec.patience or math.inf) * schedule.validations_per_epoch
    steps_a_point = min(math.ceil(schedule.total / CURVE_POINTS), MOST_STEPS_A_POINT)
    unread: list[Tensor] = []

    def record(**values: float) -> None:
        if not all(map(math.isfinite, values.values())):
            raise UserError(
                f"The loss is not finite at step {outcome.steps}. "
                f"Try a learning_rate below {spec.learning_rate:g}."
            )
        log({"step": outcome.steps, "epoch": outcome.steps / schedule.steps_per_epoch, **values})

    if validation:
        record(validation_cross_entropy=cross_entropy(model, validation, spec))
    torch.manual_seed(spec.seed)
    with progress("training", schedule.total) as advance:
        for step in schedule:
            started = time.perf_counter()
            unread.append(update(examples.batch(step.indices, step.epoch)))
            outcome.steps = step.number
            outcome.examples_seen += len(step.indices)
            if len(unread) == steps_a_point or step.validates:
                means = torch.stack(unread).mean(0).tolist()
                record(**dict(zip(MEASURES, means, strict=False)))
                unread.clear()
            outcome.seconds += time.perf_counter() - started
            advance(1)
            if not validation:
                outcome.best_step = step.number
            elif step.validates:
                loss = cross_entropy(model, validation, spec)
                record(validation_cross_entropy=loss)
                waited += 1
                best = outcome.validation_cross_entropy
                if best is None or loss < best:
                    outcome.validation_cross_entropy, outcome.best_step = loss, step.number
                    waited, best_weights = 0, None
                    if step.number < schedule.total:
                        best_weights = _copy(model)
                if waited >= patience:
                    break
    if best_weights:
        model.load_trained_weights(best_weights)
    return outcome


@torch.no_grad()
def cross_entropy(model: Trainable, examples: Examples, spec: TrainingSpec) -> float:
    """The mean over target tokens, without the SPC term."""
    model.eval()
    total, tokens = torch.zeros((), dtype=torch.float64, device=model.device), 0
    size = spec.micro_batch_size or spec.batch_size
    for first in range(0, len(examples), size):
        sources, targets = examples.batch(range(first, min(first + size, len(examples))), 0)
        total += model(sources, targets).cross_entropy
        tokens += sum(map(len, targets))
    return float(total) / tokens


def _copy(model: Trainable) -> dict[str, Tensor]:
    weights = model.trained_weights()
    return {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
