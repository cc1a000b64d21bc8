"""Each loss against a slow reference that loops over pixels."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from streetseg_jax import losses

GROUPS, WEIGHTS = np.array([1, 2, 3, 3]), np.array([1.0, 2.0, 0.5, 4.0], np.float32)


def pixels(logits, labels):
    """(label, log-probabilities) of each labelled pixel."""
    pairs = zip(labels.ravel(), logits.reshape(-1, 4).astype(float), strict=True)
    return [(label, log_softmax(row)) for label, row in pairs if label != 255]


def slow_cross_entropy(logits, labels):
    return np.mean([-WEIGHTS[y] * log_p[y] for y, log_p in pixels(logits, labels)])


def slow_importance_aware(logits, labels):
    sums, first, second = {1: 0, 2: 0, 3: 0}, [], []
    for y, log_p in pixels(logits, labels):
        sums[GROUPS[y]] -= WEIGHTS[y] * log_p[y]
        m1, m2 = {1: (0, None), 2: (1, 0), 3: (1, 1)}[GROUPS[y]]
        first.append((m1 + 0.5) * (np.exp(log_p[y]) - m1) ** 2)
        if m2 is not None:
            second.append((m2 + 0.5) * (np.exp(log_p[y]) - m2) ** 2)
    f1, f2 = np.mean(first) / 2, np.mean(second or [0]) / 2
    return (sums[1] + (f1 + 2) * sums[2] + (f1 + 2) * (f2 + 2) * sums[3]) / len(first)


def slow_dice(logits, labels):
    found, terms = pixels(logits, labels), []
    for k in {y for y, _ in found}:
        overlap = sum(np.exp(log_p[k]) for y, log_p in found if y == k)
        terms.append(1 - 2 * overlap / sum(np.exp(log_p[k]) + (y == k) for y, log_p in found))
    return np.mean(terms)


LOSSES = {
    "cross_entropy": (lambda x, y: losses.cross_entropy(x, y, WEIGHTS), slow_cross_entropy),
    "importance_aware": (
        lambda x, y: losses.importance_aware(x, y, GROUPS, WEIGHTS),
        slow_importance_aware,
    ),
    "dice": (losses.dice, slow_dice),
}
COMPILED = {name: jax.jit(jax.value_and_grad(loss)) for name, (loss, _) in LOSSES.items()}
each_loss = pytest.mark.parametrize("name", LOSSES)


def batch(seed, values=(0, 1, 2, 3, 255)):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (2, 3, 4, 4)).astype(np.float32)
    return logits, rng.choice(values, (2, 3, 4)).astype(np.uint8)


@each_loss
@pytest.mark.parametrize("values", [(0, 1, 2, 3, 255), (0, 255), (1, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_value_and_gradient(name, values, seed):
    (logits, labels), slow = batch(seed, values), LOSSES[name][1]
    value, gradient = COMPILED[name](logits, labels)
    assert value == pytest.approx(slow(logits, labels), rel=1e-5)
    nudge = 1e-4 * np.random.default_rng(seed).normal(size=logits.shape)
    change = (slow(logits + nudge, labels) - slow(logits - nudge, labels)) / 2
    assert np.vdot(gradient, nudge) == pytest.approx(change, rel=1e-3)
    assert not np.asarray(gradient)[labels == 255].any()


@each_loss
def test_an_all_void_batch_gives_zero(name):
    value, gradient = COMPILED[name](*batch(0, (255,)))
    assert value == 0 and not gradient.any()


@each_loss
def test_extreme_logits_stay_finite(name):
    logits, labels = batch(0)
    value, gradient = COMPILED[name](logits * 1e4, labels)
    assert value == pytest.approx(LOSSES[name][1](logits * 1e4, labels), rel=1e-4)
    assert np.isfinite(gradient).all()


def test_pixel_weights_scale_each_term():
    logits, labels = batch(0, (0, 1, 2, 3))
    weights = np.random.default_rng(0).random(labels.shape, np.float32)
    terms = [-log_p[y] for y, log_p in pixels(logits, labels)]
    value = losses.cross_entropy(logits, labels, pixel_weights=weights)
    assert value == pytest.approx(np.mean(weights.ravel() * terms), rel=1e-5)


def test_the_papers_class_weights():
    assert losses.paper_class_weights(np.array([0, 1])) == pytest.approx([50.498, 1.4223], 1e-4)
