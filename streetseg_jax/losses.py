"""Losses as pure functions of arrays.

All take `logits` [..., classes] and integer `labels` [...], where any label that is not a class,
such as 255, is ignored. Under `pmap`, pass its `axis_name`: sums are then taken over all devices,
so the loss is the whole batch's, and the mean of the devices' gradients is its gradient.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from streetseg_jax.errors import UserError

_ABSENT = -1e4  # a logit with no probability


def paper_class_weights(shares: np.ndarray, offset: float = 1.02) -> np.ndarray:
    """The SFN paper's 1 / ln(1.02 + f), where f is a class's share of all pixels."""
    return (1 / np.log(offset + shares)).astype(np.float32)


def _sum_rows(x: jax.Array) -> jax.Array:
    """x.sum(0). For few rows, XLA's CPU code is several times faster at adding them one by one."""
    total = functools.reduce(jnp.add, x) if len(x) <= 32 else x.sum(0)
    return jax.lax.optimization_barrier(total)


@jax.custom_vjp
def _log_softmax(x: jax.Array) -> jax.Array:
    shifted = x - x.max(0)
    return shifted - jnp.log(_sum_rows(jnp.exp(shifted)))


_log_softmax.defvjp(
    lambda x: (_log_softmax(x),) * 2, lambda log_p, dy: (dy - jnp.exp(log_p) * _sum_rows(dy),)
)


def _by_class(logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Log-probabilities and one-hot labels as [classes, N], a layout that fills vector units."""
    classes = logits.shape[-1]
    logits = jnp.moveaxis(logits, -1, 0).reshape(classes, -1).astype(jnp.float32)
    truth = labels.reshape(-1).astype(jnp.int32) == jnp.arange(classes)[:, None]
    return _log_softmax(logits), truth


def _class_sums(values: ArrayLike, where: jax.Array, axis_name: str | None) -> jax.Array:
    sums = jnp.where(where, values, 0.0).sum(1)
    return jax.lax.psum(sums, axis_name) if axis_name else sums


def _ratio(total: jax.Array, count: jax.Array) -> jax.Array:
    return total / jnp.maximum(count, 1)


def cross_entropy(
    logits: jax.Array,
    labels: jax.Array,
    class_weights: ArrayLike = 1.0,
    pixel_weights: jax.Array | None = None,
    axis_name: str | None = None,
) -> jax.Array:
    """sum(-w[label] * v * log p[label]) / N over the N labelled pixels; 0 if there are none.

    `class_weights` w is [classes], and `pixel_weights` v has the labels' shape.
    """
    log_p, truth = _by_class(logits, labels)
    if pixel_weights is not None:
        log_p *= pixel_weights.reshape(-1)
    total = jnp.sum(_class_sums(-log_p, truth, axis_name) * class_weights)
    return _ratio(total, _class_sums(1.0, truth, axis_name).sum())


def pixelwise(
    function: Callable[[jax.Array, jax.Array], jax.Array],
    logits: jax.Array,
    labels: jax.Array,
    class_weights: ArrayLike = 1.0,
    pixel_weights: jax.Array | None = None,
    axis_name: str | None = None,
) -> jax.Array:
    """sum(w[label] * v * function(logits, labels)) / N over the N labelled pixels.

    `function` gives one value a pixel. It sees class 0 in place of void, and that is left out.
    """
    labels, classes = labels.astype(jnp.int32), logits.shape[-1]
    values = function(logits, jnp.where(labels < classes, labels, 0))
    if jnp.shape(values) != labels.shape:
        raise UserError(
            f"A loss must return one value a pixel, {labels.shape}, not {jnp.shape(values)}."
        )
    values = (values if pixel_weights is None else values * pixel_weights).reshape(-1)
    truth = labels.reshape(-1) == jnp.arange(classes)[:, None]
    total = jnp.sum(_class_sums(values, truth, axis_name) * class_weights)
    return _ratio(total, _class_sums(1.0, truth, axis_name).sum())


def within_known(logits: jax.Array, known: jax.Array, background: int | None = None) -> jax.Array:
    """Logits [B,...,classes] for samples that label only their `known` [B,classes] classes.

    The others leave the softmax, so they are neither taught nor punished. Where a sample labels
    `background`, they count as that. Where it does not, its labelled pixels are not background.
    """
    known = known.reshape(len(known), *[1] * (logits.ndim - 2), -1)
    if background is None:
        return jnp.where(known, logits, _ABSENT)
    is_background = jnp.arange(logits.shape[-1]) == background
    joins = is_background | (~known & known[..., background, None])
    rest = jax.nn.logsumexp(jnp.where(joins, logits, _ABSENT), -1, keepdims=True)
    return jnp.where(is_background, rest, jnp.where(known, logits, _ABSENT))


def importance_aware(
    logits: jax.Array,
    labels: jax.Array,
    groups: ArrayLike,
    class_weights: ArrayLike = 1.0,
    pixel_weights: jax.Array | None = None,
    axis_name: str | None = None,
    *,
    lambda_: float = 0.5,
    alpha: float = 2.0,
) -> jax.Array:
    """[I1 + (f1 + alpha) I2 + (f1 + alpha)(f2 + alpha) I3] / N, for `groups` [classes] of 1 to 3.

    I_g is the weighted cross-entropy summed over group g. With p the true class's probability,
    f_t = mean((M + lambda)(p - M)^2) / 2 over the pixels of group t and above, where M is 1 above
    group t and 0 in it. Gradients flow through f1 and f2.
    """
    log_p, truth = _by_class(logits, labels)
    groups, counts = jnp.asarray(groups), _class_sums(1.0, truth, axis_name)

    def factor(level: int) -> jax.Array:
        above, included = (groups > level).astype(jnp.float32), groups >= level
        errors = _class_sums((jnp.exp(log_p) - above[:, None]) ** 2, truth, axis_name)
        return (
            _ratio(jnp.sum(errors * (above + lambda_) * included), jnp.sum(counts * included)) / 2
        )

    second = factor(1) + alpha
    importance = jnp.stack([1.0, second, second * (factor(2) + alpha)])[groups - 1]
    return cross_entropy(logits, labels, importance * class_weights, pixel_weights, axis_name)


def dice(logits: jax.Array, labels: jax.Array, axis_name: str | None = None) -> jax.Array:
    """The mean over the classes in the batch of 1 - 2 sum(p y) / (sum(p) + sum(y)).

    Sums run over all labelled pixels of the batch. The loss is 0 if there are none.
    """
    log_p, truth = _by_class(logits, labels)
    p, labelled = jnp.exp(log_p), labels.reshape(-1).astype(jnp.int32) < len(truth)
    overlap, counts = _class_sums(p, truth, axis_name), _class_sums(1.0, truth, axis_name)
    scores = _ratio(2 * overlap, _class_sums(p, labelled, axis_name) + counts)
    return _ratio(jnp.sum((1 - scores) * (counts > 0)), jnp.sum(counts > 0))
