"""Optimizers without a learning rate, and schedules that run on the host.

The step takes the rate as an argument, so `--minutes` can time it before the schedule is known.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax

from streetseg_jax.errors import unknown


def orthogonalize(update: jax.Array) -> jax.Array:
    """Push a kernel's singular values towards 1, by Muon's five Newton-Schulz steps.

    The result is scaled to the root mean square of 1, so it is a step of Adam's kind.
    """
    x = update.reshape(-1, update.shape[-1]).T
    is_tall = x.shape[0] > x.shape[1]
    x = x.T if is_tall else x
    x /= jnp.linalg.norm(x) + 1e-12
    # The steps multiply x from the left, so they can run on the small square matrix alone.
    gram, identity = x @ x.T, jnp.eye(len(x))

    def iterate(_: int, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        gram, product = carry
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
        return factor @ gram @ factor, factor @ product

    with jax.default_matmul_precision("highest"):
        x = jax.lax.fori_loop(0, 5, iterate, (gram, identity))[1] @ x * math.sqrt(x.shape[1])
    return (x.T if is_tall else x).T.reshape(update.shape)


def _muon(rates: Any) -> optax.GradientTransformation:
    """Muon for the new hidden kernels, and Adam for the rest: imported, tiny, or too wide."""

    def kind(value: jax.Array, rate: float) -> str:
        fits = value.ndim > 1 and min(value.shape[-2:]) >= 32 and value.shape[-1] <= 256
        return "muon" if rate == 1 and fits else "adam"

    shape = optax.stateless(
        lambda updates, _: jax.tree.map(lambda u: 0.4 * orthogonalize(u), updates)
    )
    parts = {
        "muon": optax.chain(optax.trace(0.9, nesterov=True), shape),
        "adam": optax.scale_by_adam(b2=0.99),
    }
    return optax.partition(parts, lambda params: jax.tree.map(kind, params, rates))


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
        "muon": (_muon(rates), decay(scaled=False)),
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
