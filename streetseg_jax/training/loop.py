"""The training loop."""

import contextlib
import dataclasses
import itertools
import math
import signal
import time
from collections.abc import Callable

import jax
import numpy as np

from streetseg_jax import hosts
from streetseg_jax.arrays import Arrays
from streetseg_jax.errors import Interrupted, UserError
from streetseg_jax.progress import progress
from streetseg_jax.runtime import deferred_signals
from streetseg_jax.storage.card import Card
from streetseg_jax.storage.checkpoints import Record
from streetseg_jax.storage.run_directory import RunDirectory
from streetseg_jax.training import schedule
from streetseg_jax.training.step import TrainState
from streetseg_jax.training.trainer import Trainer
from streetseg_jax.training.writers import MetricsWriter


def _checkpoint_interval(card: Card) -> int:
    longest = 200 if jax.default_backend() == "cpu" else 2000
    return card.config.train.checkpoint_every or max(1, min(-(-card.plan.steps // 8), longest))


def _check_finite(loss: float, items: dict[str, Arrays], step: int) -> None:
    arrays = (array for item in items.values() for array in item.values())
    if not (math.isfinite(loss) and all(np.isfinite(array).all() for array in arrays)):
        raise UserError(
            f"The loss or a weight is not finite at step {step}. Earlier checkpoints are "
            "intact. Start a new run with a lower --config.optimizer.learning_rate."
        )


def _replanned(card: Card, run: RunDirectory, step: int, steps: int) -> Card:
    """With the first host's length for the run, which is stored before it takes effect."""
    steps = int(hosts.from_all(str(steps).encode())[0])
    if steps != card.plan.steps:
        card = dataclasses.replace(card, plan=schedule.with_length(card.plan, step, steps))
        if hosts.is_writer():
            run.write_card(card)
    return card


def train_loop(
    trainer: Trainer,
    state: TrainState,
    start: Record,
    card: Card,
    run: RunDirectory,
    validate: Callable[[Arrays], dict[str, float]],
) -> None:
    """Train from `start` to the end of the card's plan, writing one row of metrics a step."""
    reached = run.metrics_file.read_bytes().count(b"\n") if run.metrics_file.exists() else 0
    budget = card.started.minutes and schedule.Budget(60 * card.started.minutes, reached)
    with contextlib.ExitStack() as stack:
        writer = None
        if hosts.is_writer():
            writer = MetricsWriter(run.metrics_file, start.metrics_bytes, start.step)
            stack.callback(writer.close)
        signals = stack.enter_context(deferred_signals())
        batches = stack.enter_context(
            contextlib.closing(trainer.batches(itertools.count(start.step)))
        )
        bar = stack.enter_context(
            progress(None, "Training", card.plan.steps, "step", writer is None, start.step)
        )
        began = None
        for step, batch in enumerate(batches, start.step + 1):
            rate = schedule.learning_rate(card.config.optimizer, card.plan, step - 1)
            state, loss, stop = trainer.step(state, batch, step - 1, rate, bool(signals))
            began = began or time.perf_counter() - start.seconds  # once the step is compiled
            validating = schedule.validates(card.plan, card.config.train.validations, step)
            is_last = step == card.plan.steps
            saving = stop or validating or is_last or not step % _checkpoint_interval(card)
            items = trainer.items(state) if saving else {}
            _check_finite(loss, items, step)
            row = {"loss": loss, "learning_rate": rate}
            row |= validate(items["weights"]) if validating else {}
            seconds = time.perf_counter() - began
            if writer:
                writer.write(step, row | {"seconds": round(seconds, 2)})
                if saving:
                    record = Record(step, writer.sync(), seconds, row.get("val_mean_iou"))
                    run.checkpoints.save(record, items)
            if budget and not (hosts.are_several() and step % 20):
                card = _replanned(card, run, step, budget.steps_that_fit(card.plan, step, seconds))
            bar.total = card.plan.steps
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update()
            if stop:
                message = f"Stopped and saved at step {step}. Run the same command to resume."
                raise Interrupted(message, signals[0] if signals else signal.SIGTERM)
            if is_last:
                return
