"""The training loop."""

import collections
import contextlib
import dataclasses
import itertools
import math
import signal
import time
from collections.abc import Callable, Iterable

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
from streetseg_jax.training.trainer import Outcome, Trainer
from streetseg_jax.training.writers import MetricsWriter


def _checkpoint_interval(card: Card) -> int:
    longest = 200 if jax.default_backend() == "cpu" else 2000
    return card.config.train.checkpoint_every or max(1, min(-(-card.plan.steps // 8), longest))


def _check_finite(values: Iterable[float | np.ndarray], step: int) -> None:
    if not all(np.isfinite(value).all() for value in values):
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


class _Log:
    """Steps that are under way. Each is read when the next has begun, so the devices never idle."""

    def __init__(self, writer: MetricsWriter | None, seconds: float) -> None:
        self._writer, self.seconds = writer, seconds
        self._began: float | None = None
        self._pending: collections.deque[tuple[int, float, Outcome]] = collections.deque()
        self.loss, self.stop = math.nan, False

    def add(self, step: int, rate: float, outcome: Outcome) -> None:
        self._began = self._began or time.perf_counter() - self.seconds  # once it is compiled
        self._pending.append((step, rate, outcome))
        if len(self._pending) > 1:
            self.finish({})

    def finish(self, scores: dict[str, float]) -> None:
        """Wait for the oldest step, and write its row."""
        step, rate, outcome = self._pending.popleft()
        self.loss, stop = outcome.read()
        _check_finite([self.loss], step)
        self.stop, self.seconds = self.stop or stop, time.perf_counter() - (self._began or 0)
        if self._writer:
            row = {"loss": self.loss, "learning_rate": rate, **scores}
            self._writer.write(step, row | {"seconds": round(self.seconds, 2)})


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
        log = _Log(writer, start.seconds)
        for step, batch in enumerate(batches, start.step + 1):
            rate = schedule.learning_rate(card.config.optimizer, card.plan, step - 1)
            state, outcome = trainer.step(state, batch, step - 1, rate, bool(signals))
            log.add(step, rate, outcome)
            validating = schedule.validates(card.plan, card.config.train.validations, step)
            is_last = step == card.plan.steps
            if log.stop or validating or is_last or not step % _checkpoint_interval(card):
                items = trainer.items(state)
                _check_finite((x for item in items.values() for x in item.values()), step)
                scores = validate(items["weights"]) if validating else {}
                log.finish(scores)
                if writer:
                    record = Record(step, writer.sync(), log.seconds, scores.get("val_mean_iou"))
                    run.checkpoints.save(record, items)
            if budget and not (hosts.are_several() and step % 20):
                steps = budget.steps_that_fit(card.plan, step, log.seconds)
                card = _replanned(card, run, step, steps)
            bar.total = card.plan.steps
            bar.set_postfix_str(f"loss {log.loss:.3f}", refresh=False)
            bar.update()
            if log.stop:
                message = f"Stopped and saved at step {step}. Run the same command to resume."
                raise Interrupted(message, signals[0] if signals else signal.SIGTERM)
            if is_last:
                return
