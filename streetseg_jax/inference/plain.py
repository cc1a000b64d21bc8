"""Run any Linen module on frames: the general way, with one compilation for each size."""

import threading
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from streetseg_jax.arrays import Arrays
from streetseg_jax.models.variables import apply, nested
from streetseg_jax.runtime import on_accelerator


class PlainNetwork:
    def __init__(
        self,
        network: nn.Module,
        weights: Arrays,
        dtype: np.dtype,
        guide: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """`guide` makes a second input from the frame."""

        def logits(variables: Any, frame: jax.Array, *others: jax.Array) -> jax.Array:
            inputs = [x[None] for x in (frame.astype(dtype), *others)]
            return apply(network, variables, *inputs)[0][0].astype(np.float32)

        self._logits, self._variables = jax.jit(logits), jax.device_put(nested(weights))
        self._guide, self._lock = guide, threading.Lock()

    def __call__(self, frame: np.ndarray, canvas: tuple[int, int] | None = None) -> Any:
        others = [np.asarray(self._guide(frame))] if self._guide else []
        with self._lock:  # one frame at a time is fastest: each already uses every core
            logits = self._logits(self._variables, frame, *others)
            return logits if on_accelerator() else np.asarray(logits)
