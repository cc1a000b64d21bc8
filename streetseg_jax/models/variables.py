"""A network's variables as a flat dictionary of NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from streetseg_jax.card import Arrays


def flat(variables: Mapping[str, Any]) -> Arrays:
    leaves = traverse_util.flatten_dict(dict(variables), sep="/")
    return {name: np.asarray(leaf) for name, leaf in leaves.items()}


def nested(arrays: Arrays) -> dict[str, Any]:
    return {"batch_stats": {}} | traverse_util.unflatten_dict(arrays, sep="/")


def initialize(network: nn.Module, seed: int, *inputs: np.ndarray) -> Arrays:
    """Fresh variables. The compiler drops the forward pass, whose result is not returned."""
    key = jax.random.key(seed, impl="unsafe_rbg")  # compiles in a fraction of threefry's time
    return flat(jax.jit(network.init)(key, *inputs))
