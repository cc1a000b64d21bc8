"""Layers with parameters. They have the same parameters on every platform."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.nn.initializers import Initializer

from streetseg_jax.kernels.normalization import EPSILON, batch_norm
from streetseg_jax.models import ops
from streetseg_jax.models.ops import Map

AXIS = "devices"  # pmap's axis: batch norm and losses reduce over it
MOMENTUM = 0.9


def device_axis() -> str | None:
    """`AXIS` inside the training loop's pmap, and None in the user's own `jit`."""
    try:
        jax.lax.axis_size(AXIS)
    except NameError:
        return None
    return AXIS


def scaled_normal(gain: float) -> Initializer:
    """Normal weights with variance gain / fan-in."""
    return nn.initializers.variance_scaling(gain, "fan_in", "normal")


class Conv(nn.Module):
    """A convolution that picks its algorithm by platform and shape."""

    features: int
    size: tuple[int, int] = (3, 3)
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    use_bias: bool = False
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Map) -> Map:
        shape = (*self.size, x.shape[-1] // self.groups, self.features)
        kernel = self.param("kernel", scaled_normal(self.gain), shape)
        bias = self.param("bias", nn.initializers.zeros, shape[-1:]) if self.use_bias else None
        return ops.conv(x, kernel, bias, self.stride, self.dilation, self.groups)


class BatchNorm(nn.Module):
    """Batch norm, across devices where there is an axis named `AXIS`.

    It uses and updates the batch's statistics when `batch_stats` is mutable, and the running ones
    otherwise. So freezing it takes no flag. A batch of one value per channel has no statistics and
    uses the running ones too.
    """

    @nn.compact
    def __call__(self, x: Map) -> Map:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variance = self.variable("batch_stats", "var", jnp.ones, shape)
        if self.is_mutable_collection("batch_stats") and not self.is_initializing():
            axis = device_axis()
            count = x.size // shape[0] * (jax.lax.axis_size(axis) if axis else 1)
            if count > 1:
                y, batch_mean, batch_variance = batch_norm(x, scale, bias, axis)
                unbiased = batch_variance * (count / (count - 1))
                mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * batch_mean
                variance.value = MOMENTUM * variance.value + (1 - MOMENTUM) * unbiased
                return y
        factor = scale * (variance.value + EPSILON) ** -0.5
        return ops.affine(x, factor, bias - mean.value * factor)


def norm_relu(x: Map, name: str) -> Map:
    """Batch norm, then ReLU."""
    return ops.relu(BatchNorm(name=name)(x))


class Dropout(nn.Module):
    """Dropout that is active when the network is given a `dropout` key."""

    rate: float
    whole_channels: bool = False

    @nn.compact
    def __call__(self, x: Map) -> Map:
        if not self.has_rng("dropout") or not self.rate or self.is_initializing():
            return x
        shared = (1, 2) if self.whole_channels else ()
        return nn.Dropout(self.rate, shared, deterministic=False)(x)


class GlobalConvolution(nn.Module):
    """x + (kx1 then 1xk)(x) + (1xk then kx1)(x). It is linear, so it is also one k x k kernel."""

    size: int

    @nn.compact
    def __call__(self, x: Map) -> Map:
        k, width = self.size, x.shape[-1]

        def kernel(name: str, size: tuple[int, int], gain: float) -> jax.Array:
            return self.param(name, scaled_normal(gain), (*size, width, width))

        # Small second kernels start the block near the identity.
        a1, a2 = kernel("a1", (k, 1), 1.0), kernel("a2", (1, k), 0.1)
        b1, b2 = kernel("b1", (1, k), 1.0), kernel("b2", (k, 1), 0.1)
        if not ops.merges_kernels(x):
            return x + ops.conv(ops.conv(x, a1), a2) + ops.conv(ops.conv(x, b1), b2)
        identity = np.zeros((k, k, 1, 1), np.float32)
        identity[k // 2, k // 2] = 1
        return ops.conv(x, a1 @ a2 + b1 @ b2 + np.eye(width, dtype=np.float32) * identity)


class NonBottleneck1D(nn.Module):
    """ERFNet's factorized residual block."""

    dilation: int = 1
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Map) -> Map:
        def conv(x: Map, size: tuple[int, int], dilation: int, name: str) -> Map:
            return Conv(x.shape[-1], size, dilation=dilation, use_bias=True, name=name)(x)

        y = ops.relu(conv(x, (3, 1), 1, "conv1"))
        y = norm_relu(conv(y, (1, 3), 1, "conv2"), "bn1")
        y = ops.relu(conv(y, (3, 1), self.dilation, "conv3"))
        y = BatchNorm(name="bn2")(conv(y, (1, 3), self.dilation, "conv4"))
        return ops.relu(x + Dropout(self.dropout, whole_channels=True)(y))
