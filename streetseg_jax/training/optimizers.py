"""Optimizers without a learning rate, which the step takes as an argument."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from streetseg_jax.settings import Optimizer


def orthogonalize(update: jax.Array) -> jax.Array:
    """Push a kernel's singular values towards 1, by Muon's five Newton-Schulz steps.

    The result is scaled to the root mean square of 1, so it is a step of Adam's kind. Optax's Muon
    multiplies the whole kernel in each of the steps, which takes longer for a convolution's.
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


def _in_encoder(path: tuple[Any, ...]) -> bool:
    return path[0].key == "encoder"


def make_optimizer(settings: Optimizer, imported: bool) -> optax.GradientTransformation:
    """The direction to step in. An `imported` encoder gets its share of the rate and the decay.

    The share scales the update, because Adam would undo a scaled gradient. Only kernels decay.
    """

    def share(path: tuple[Any, ...]) -> float:
        is_first = [part.key for part in path] == ["encoder", "conv1", "kernel"]
        first = settings.first_rate if is_first else 1.0
        return first * settings.pretrained_rate if imported and _in_encoder(path) else first

    def kind(path: tuple[Any, ...], value: jax.Array) -> str:
        """Muon for new hidden kernels. Those of an encoder's widest stage would cost too much."""
        is_hidden = value.ndim > 1 and min(value.shape[-2:]) >= 32
        is_narrow = is_hidden and value.shape[-1] <= 256
        if settings.muon_layers == "all":
            return "muon" if is_hidden else "adam"
        if settings.muon_layers == "narrow":
            return "muon" if is_narrow and share(path) == 1 else "adam"
        return (
            "muon" if (is_narrow and not imported if _in_encoder(path) else is_hidden) else "adam"
        )

    def each(function: Callable[..., jax.Array]) -> optax.GradientTransformation:
        return optax.stateless(lambda *trees: jax.tree.map_with_path(function, *trees))

    def decay(scaled: bool) -> optax.GradientTransformation:
        def add(path: tuple[Any, ...], update: jax.Array, value: jax.Array) -> jax.Array:
            strength = settings.weight_decay * (share(path) if scaled else 1)
            return update + strength * value if value.ndim > 1 else update

        return each(add)

    flatten = each(lambda _, update, __: 0.4 * orthogonalize(update))
    adam = optax.scale_by_adam(b2=0.99)
    parts = {"muon": optax.chain(optax.trace(0.9, nesterov=True), flatten), "adam": adam}
    muon = optax.partition(parts, lambda params: jax.tree.map_with_path(kind, params))
    stages = {
        "muon": (muon, decay(scaled=False)),
        "adamw": (adam, decay(scaled=False)),
        "adam": (decay(scaled=True), optax.scale_by_adam()),
        "sgd": (decay(scaled=False), optax.trace(0.9)),
    }
    return optax.chain(*stages[settings.kind], each(lambda path, update, _: -share(path) * update))
