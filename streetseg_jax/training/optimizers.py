"""Optimizers without a learning rate, and schedules that run on the host.

The step takes the rate as an argument, so `--minutes` can time it before the schedule is known.
"""

import math
from typing import Any

import jax
import optax

from streetseg_jax.errors import unknown


def make_optimizer(kind: str, weight_decay: float, rates: Any) -> optax.GradientTransformation:
    """The direction to step in. `rates` gives each parameter its share of the rate and the decay.

    The share scales the update, because Adam would undo a scaled gradient. Only kernels decay.
    """

    def decay(scaled: bool) -> optax.GradientTransformation:
        def add(update: jax.Array, value: jax.Array, rate: float) -> jax.Array:
            strength = weight_decay * (rate if scaled else 1)
            return update + strength * value if value.ndim > 1 else update

        return optax.stateless(lambda updates, params: jax.tree.map(add, updates, params, rates))

    stages = {
        "adamw": (optax.scale_by_adam(b2=0.99), decay(scaled=False)),
        "adam": (decay(scaled=True), optax.scale_by_adam()),
        "sgd": (decay(scaled=False), optax.trace(0.9)),
    }
    if kind not in stages:
        raise unknown("optimizer", kind, stages)
    scale = optax.stateless(lambda updates, _: jax.tree.map(lambda u, r: -r * u, updates, rates))
    return optax.chain(*stages[kind], scale)


def learning_rate(
    step: int, steps: int, peak: float, warmup: float, final_rate: float, drop_every: int
) -> float:
    """Linear warm-up, then a cosine to `final_rate` of the peak, or regular tenfold drops."""
    ramp = min(1.0, (step + 1) / max(warmup * steps, 1))
    if drop_every:
        return peak * ramp * 0.1 ** (step // drop_every)
    cosine = (1 + math.cos(math.pi * step / max(steps - 1, 1))) / 2
    return peak * ramp * (final_rate + (1 - final_rate) * cosine)
