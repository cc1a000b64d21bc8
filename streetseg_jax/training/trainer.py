"""A task's compiled step, its batches, and its state on the way to and from checkpoints."""

import contextlib
import statistics
import time
from collections.abc import Generator, Iterable
from typing import NamedTuple

import jax
import numpy as np

from streetseg_jax.arrays import Arrays
from streetseg_jax.models import variables
from streetseg_jax.runtime import cores, on_accelerator
from streetseg_jax.settings import Settings
from streetseg_jax.threads import ahead
from streetseg_jax.training import parallel
from streetseg_jax.training.optimizers import make_optimizer
from streetseg_jax.training.step import Batch, Task, TrainState, make_step


class Outcome(NamedTuple):
    """A step's results, on the devices."""

    loss: jax.Array
    stops: jax.Array

    def read(self) -> tuple[float, bool]:
        """Wait for the loss, and for whether any host asked to stop."""
        loss, stops = parallel.to_host(self)
        return float(loss), bool(stops)


class Trainer:
    def __init__(self, task: Task, settings: Settings, batch: int, imported: bool) -> None:
        """`imported` says that the encoder starts from trained weights."""
        self._task, self._batch, self._parts = task, batch, settings.train.accumulate
        parallel.check_batch(batch, self._parts)
        self._optimizer = make_optimizer(settings.optimizer, imported)
        step = make_step(task, self._optimizer, settings.seed, settings.train.freeze_batch_norm)
        self._step = parallel.on_all_devices(step, donate=True, constants=1)
        self._frozen = task.frozen and self._replicate(variables.nested(task.frozen))

    def _replicate(self, tree: object) -> object:
        return parallel.on_all_devices(lambda x, _: x)(tree, np.zeros(jax.local_device_count()))

    def state(self, weights: Arrays, optimizer: Arrays | None = None) -> TrainState:
        collections = variables.nested(weights)
        params = collections.pop("params")
        structure = jax.tree.structure(jax.eval_shape(self._optimizer.init, params))
        leaves = [optimizer[f"leaf{i}"] for i in range(len(optimizer))] if optimizer else []

        def place(state: TrainState, _: jax.Array) -> TrainState:
            start = (
                jax.tree.unflatten(structure, state.optimizer)
                if leaves
                else self._optimizer.init(state.params)
            )
            return state._replace(optimizer=start)

        # Placed like the step's own results, the first state needs no compilation of its own.
        state = TrainState(params, collections, leaves)
        return parallel.on_all_devices(place)(state, np.zeros(jax.local_device_count()))

    @staticmethod
    def items(state: TrainState) -> dict[str, Arrays]:
        state = parallel.to_host(state)
        weights = variables.flat({"params": state.params, **state.collections})
        leaves = jax.tree.leaves(state.optimizer)
        return {"weights": weights, "optimizer": {f"leaf{i}": x for i, x in enumerate(leaves)}}

    def batches(self, steps: Iterable[int]) -> Generator[Batch]:
        """Each is made, and sent to the devices, while earlier steps run."""

        def make(step: int) -> Batch:
            batch = parallel.local_batch(self._task.sample, step, self._batch, self._parts)
            return parallel.to_devices(batch)

        return ahead(make, steps, None if on_accelerator() else 1 + cores() // 8)

    def step(
        self, state: TrainState, batch: Batch, number: int, rate: float, stop: bool = False
    ) -> tuple[TrainState, Outcome]:
        """Start a step, without waiting for it."""
        flags = np.full(jax.local_device_count(), stop, np.int32)
        shared = state, np.int32(number), np.float32(rate)
        state, *results = self._step(shared, (batch, flags), self._frozen)
        return state, Outcome(*results)

    def seconds_per_step(self, weights: Arrays, patience: float) -> float:
        """Time real steps, input pipeline included, on a state that is then thrown away."""
        state = self.state(weights)
        marks: list[float] = []
        with contextlib.closing(self.batches(range(300))) as batches:
            for number, batch in enumerate(batches):
                enough = len(marks) > 3 and marks[-1] - marks[1] > patience
                state, outcome = self.step(state, batch, number, 0.0, enough)
                _, stop = outcome.read()
                marks.append(time.perf_counter())
                if stop:
                    break
        return statistics.median(np.diff(marks[1:]).tolist())
