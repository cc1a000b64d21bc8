"""The training loop."""

import contextlib
import dataclasses
import math
import signal
import statistics
import time
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np

from streetseg_jax.card import Arrays
from streetseg_jax.errors import Interrupted, UserError
from streetseg_jax.models import variables
from streetseg_jax.progress import progress
from streetseg_jax.runtime import cores, deferred_signals
from streetseg_jax.threads import ahead
from streetseg_jax.training import hosts, parallel
from streetseg_jax.training.checkpoints import Record
from streetseg_jax.training.run_directory import RunDirectory
from streetseg_jax.training.step import Batch, Task, TrainState, make_step
from streetseg_jax.training.writers import MetricsWriter


class Trainer:
    """A task's compiled step, its batches, and its state on the way to and from checkpoints."""

    def __init__(
        self, task: Task, optimizer: Any, seed: int, batch: int, parts: int, freeze_batch_norm: bool
    ) -> None:
        parallel.check_batch(batch, parts)
        self._task, self._optimizer, self._batch, self._parts = task, optimizer, batch, parts
        step = make_step(task, optimizer, seed, freeze_batch_norm)
        self._step = parallel.on_all_devices(step, donate=True)
        self._replicate = parallel.on_all_devices(lambda state, _: state)

    def state(self, weights: Arrays, optimizer: Arrays | None = None) -> TrainState:
        tree = variables.nested(weights)
        shapes, structure = jax.tree.flatten(jax.eval_shape(self._optimizer.init, tree["params"]))
        leaves = [
            optimizer[f"leaf{index}"] if optimizer else np.zeros(leaf.shape, leaf.dtype)
            for index, leaf in enumerate(shapes)
        ]
        state = TrainState(
            tree["params"], tree["batch_stats"], jax.tree.unflatten(structure, leaves)
        )
        # Placed like the step's own results, the first state needs no compilation of its own.
        return self._replicate(state, np.zeros(jax.local_device_count()))

    @staticmethod
    def items(state: TrainState) -> dict[str, Arrays]:
        state = parallel.to_host(state)
        weights = variables.flat({"params": state.params, "batch_stats": state.batch_stats})
        leaves = jax.tree.leaves(state.optimizer)
        return {"weights": weights, "optimizer": {f"leaf{i}": x for i, x in enumerate(leaves)}}

    def batches(self, start: int, stop: int) -> Generator[Batch, None, None]:
        def make(step: int) -> Batch:
            return parallel.local_batch(self._task.sample, step, self._batch, self._parts)

        workers = 1 + cores() // 8 if jax.default_backend() == "cpu" else None
        return ahead(make, range(start, stop), workers)

    def step(
        self, state: TrainState, batch: Batch, number: int, rate: float, stop: bool = False
    ) -> tuple[TrainState, float, bool]:
        """The new state, the loss, and whether any host asked to stop."""
        flags = np.full(jax.local_device_count(), stop, np.int32)
        state, *results = self._step((state, np.int32(number), np.float32(rate)), (batch, flags))
        loss, stops = parallel.to_host(results)
        return state, float(loss), bool(stops)

    def seconds_per_step(self, weights: Arrays, patience: float) -> float:
        """Time real steps, input pipeline included, on a state that is then thrown away."""
        state = self.state(weights)
        marks: list[float] = []
        with contextlib.closing(self.batches(0, 300)) as batches:
            for number, batch in enumerate(batches):
                enough = len(marks) > 3 and marks[-1] - marks[1] > patience
                state, _, stop = self.step(state, batch, number, 0.0, enough)
                marks.append(time.perf_counter())
                if stop:
                    break
        return statistics.median(np.diff(marks[1:]).tolist())


@dataclasses.dataclass(frozen=True)
class Schedule:
    steps: int
    rate: Callable[[int], float]
    checkpoint_every: int
    validate_at: frozenset[int]


def train_loop(
    trainer: Trainer,
    state: TrainState,
    start: Record,
    schedule: Schedule,
    run: RunDirectory,
    validate: Callable[[Arrays], dict[str, float]],
) -> None:
    """Train from `start` to the end of the schedule, writing one row of metrics a step."""
    with contextlib.ExitStack() as stack:
        writer = None
        if hosts.is_writer():
            writer = MetricsWriter(run.metrics_file, start.metrics_bytes, start.step)
            stack.callback(writer.close)
        signals = stack.enter_context(deferred_signals())
        batches = stack.enter_context(
            contextlib.closing(trainer.batches(start.step, schedule.steps))
        )
        bar = stack.enter_context(
            progress(None, "Training", schedule.steps, "step", writer is None, start.step)
        )
        began = time.perf_counter() - start.seconds
        for step, batch in enumerate(batches, start.step + 1):
            rate = schedule.rate(step - 1)
            state, loss, stop = trainer.step(state, batch, step - 1, rate, bool(signals))
            validating = step in schedule.validate_at
            saving = (
                stop or validating or step == schedule.steps or not step % schedule.checkpoint_every
            )
            items = trainer.items(state) if saving else {}
            arrays = [array for item in items.values() for array in item.values()]
            if not (math.isfinite(loss) and all(np.isfinite(array).all() for array in arrays)):
                raise UserError(
                    f"The loss or a weight is not finite at step {step}. Earlier checkpoints are "
                    "intact. Start a new run with a lower --config.optimizer.learning_rate."
                )
            row = {"loss": loss, "learning_rate": rate} | (
                validate(items["weights"]) if validating else {}
            )
            seconds = time.perf_counter() - began
            if writer:
                writer.write(step, row | {"seconds": round(seconds, 2)})
                if saving:
                    record = Record(step, writer.sync(), seconds, row.get("val_mean_iou"))
                    run.checkpoints.save(record, items)
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update()
            if stop:
                message = f"Stopped and saved at step {step}. Run the same command to resume."
                raise Interrupted(message, signals[0] if signals else signal.SIGTERM)
