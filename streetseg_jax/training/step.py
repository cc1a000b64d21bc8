"""The train state and the one train step."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from streetseg_jax.arrays import Arrays
from streetseg_jax.kernels.products import in_bfloat16
from streetseg_jax.models import variables
from streetseg_jax.models.layers import AXIS

Batch = Mapping[str, Any]  # arrays: NumPy's on the way to the devices, JAX's on them
Network = Callable[..., jax.Array]


class TrainState(NamedTuple):
    params: Any
    collections: Any  # batch statistics, and whatever else the network keeps
    optimizer: Any


@dataclasses.dataclass(frozen=True)
class Task:
    """What a method gives the loop."""

    network: nn.Module
    # The loss of the whole batch, given the network as a function and one device's share.
    loss: Callable[[Network, Batch], jax.Array]
    # Sample n of the run. A batch is consecutive samples, so it depends only on seed and step.
    sample: Callable[[int], dict[str, np.ndarray]]
    frozen: Arrays = dataclasses.field(default_factory=dict)  # variables that never change
    precision: str = "float32"  # of the convolutions' products


def _agreed(value: jax.Array) -> jax.Array:
    """One value on all devices, for a collection that each has updated from its own samples."""
    is_shared = jax.lax.axis_size(AXIS) == 1 or not jnp.issubdtype(value.dtype, jnp.floating)
    return value if is_shared else jax.lax.pmean(value, AXIS)


def gradients(
    task: Task,
    state: TrainState,
    batch: Batch,
    key: jax.Array,
    freeze_batch_norm: bool = False,
    frozen: Any = None,
) -> tuple[jax.Array, Any, Any]:
    """Loss, gradients and new collections, averaged over parts and devices.

    Arrays in `batch` are [parts, samples, ...]. Parts run one after another, to save memory.
    """
    key = jax.random.fold_in(key, jax.lax.axis_index(AXIS))

    def objective(params: Any, stats: Any, part: Batch, index: Any) -> tuple[jax.Array, Any]:
        updated = dict(stats)

        def network(*inputs: jax.Array) -> jax.Array:
            output, changes = variables.apply(
                task.network,
                {"params": params, **stats, **(frozen or {})},
                *inputs,
                key=jax.random.fold_in(key, index),
                freeze_batch_norm=freeze_batch_norm,
            )
            updated.update(changes)
            return output

        return task.loss(network, part), updated

    def run_part(stats: Any, index: Any) -> tuple[Any, Any]:
        part = jax.tree.map(lambda array: array[index], batch)
        with in_bfloat16(task.precision == "bfloat16"):
            (loss, stats), grads = jax.value_and_grad(objective, has_aux=True)(
                state.params, stats, part, index
            )
        return (loss, grads), stats

    def add_part(index: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        result, stats = run_part(carry[1], index)
        return jax.tree.map(lambda total, new: total + new / parts, carry[0], result), stats

    parts = len(batch["label"])
    if parts == 1:
        result, stats = run_part(state.collections, 0)
    else:
        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, state.params)
        result, stats = jax.lax.fori_loop(0, parts, add_part, (zeros, state.collections))
    loss, grads = jax.lax.pmean(result, AXIS) if jax.lax.axis_size(AXIS) > 1 else result
    return loss, grads, jax.tree.map(_agreed, stats)


def make_step(
    task: Task, optimizer: optax.GradientTransformation, seed: int, freeze_batch_norm: bool = False
) -> Callable[..., Any]:
    """step((state, number, rate), (batch, stop), frozen) -> (state, loss, whether to stop)."""

    def step(
        shared: tuple[TrainState, Any, Any], mapped: tuple[Batch, Any], frozen: Any
    ) -> tuple[Any, ...]:
        (state, number, rate), (batch, stop) = shared, mapped
        key = jax.random.fold_in(jax.random.key(seed), number)
        loss, grads, stats = gradients(task, state, batch, key, freeze_batch_norm, frozen)
        updates, optimizer_state = optimizer.update(grads, state.optimizer, state.params)
        params = jax.tree.map(lambda value, update: value + rate * update, state.params, updates)
        return TrainState(params, stats, optimizer_state), loss, jax.lax.psum(stop, AXIS)

    return step
