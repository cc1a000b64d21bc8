"""Initialise and call any Linen module, with its variables as flat dictionaries of arrays."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from streetseg_jax.arrays import FROZEN, Arrays
from streetseg_jax.models.layers import device_axis


def flat(variables: Mapping[str, Any]) -> Arrays:
    leaves = traverse_util.flatten_dict(dict(variables), sep="/")
    return {name: np.asarray(leaf) for name, leaf in leaves.items()}


def nested(arrays: Arrays) -> dict[str, Any]:
    return traverse_util.unflatten_dict(arrays, sep="/")


def train_flag(module: nn.Module, train: bool) -> dict[str, Any]:
    """The keyword `train`, for a module that takes it."""
    return {"train": train} if "train" in inspect.signature(module.__call__).parameters else {}


def _init(network: nn.Module, key: jax.Array, *inputs: np.ndarray) -> dict[str, Any]:
    keys = {"params": key, "dropout": key}
    return dict(nn.unbox(network.init(keys, *inputs, **train_flag(network, False))))


def shapes_of(network: nn.Module, *inputs: np.ndarray) -> Arrays:
    """Stand-ins for the variables, which take no memory."""
    shapes = jax.eval_shape(lambda: _init(network, jax.random.key(0), *inputs))
    return flat(jax.tree.map(lambda leaf: np.broadcast_to(np.float32(0), leaf.shape), shapes))


def initialize(network: nn.Module, seed: int, *inputs: np.ndarray) -> Arrays:
    """Fresh variables, less the frozen. The compiler drops the forward pass, which is not used."""

    def init(key: jax.Array) -> dict[str, Any]:
        variables = _init(network, key, *inputs)
        return {k: v for k, v in variables.items() if k not in (FROZEN, "intermediates", "losses")}

    # This generator compiles in a fraction of threefry's time.
    return flat(jax.jit(init)(jax.random.key(seed, impl="unsafe_rbg")))


def apply(
    network: nn.Module,
    variables: Mapping[str, Any],
    *inputs: jax.Array,
    key: jax.Array | None = None,
    freeze_batch_norm: bool = False,
) -> tuple[Any, dict[str, Any]]:
    """The output, and the collections that changed. With a `key` it is a training pass."""
    train = key is not None
    fixed = "params", FROZEN, *["batch_stats"] * freeze_batch_norm
    mutable = [name for name in variables if train and name not in fixed]

    def steer(call: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
        """Makes Flax's batch norm act as ours: across devices, and frozen when asked."""
        if isinstance(context.module, nn.BatchNorm) and context.method_name == "__call__":
            object.__setattr__(context.module, "axis_name", device_axis())
            if "batch_stats" not in mutable:
                object.__setattr__(context.module, "use_running_average", True)
                arguments, keywords = arguments[:1], keywords | {"use_running_average": None}
        return call(*arguments, **keywords)

    # A stream of any other name falls back to "params".
    keys = {} if key is None else {"dropout": key, "params": jax.random.fold_in(key, 1)}
    with nn.intercept_methods(steer):
        output, changes = network.apply(
            variables, *inputs, mutable=mutable, rngs=keys, **train_flag(network, train)
        )
    return output, dict(changes)
