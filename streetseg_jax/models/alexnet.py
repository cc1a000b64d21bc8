"""Caffe's AlexNet, as a superpixel classifier, a scene descriptor and the FCN baselines."""

from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax.arrays import Arrays
from streetseg_jax.models import ops
from streetseg_jax.models.layers import Conv, Dropout, scaled_normal
from streetseg_jax.models.ops import Map

INPUT_SIZE = 227
# Caffe's are in BGR order. The importer reverses conv1's inputs, so the network takes RGB.
_MEAN = np.array([122.7, 116.7, 104.0], np.float32)


def centred(rgb: Map) -> Map:
    return ops.affine(rgb, np.ones(3, np.float32), -_MEAN)


def unpadded_conv1(padded: Callable[[Map], Map], x: jax.Array) -> jax.Array:
    return padded(jnp.pad(x, [(0, 0), (3, 0), (3, 0), (0, 0)]))[:, 2:-1, 2:-1]


def unpadded_pool(x: jax.Array) -> jax.Array:
    return ops.max_pool(jnp.pad(x, [(0, 0), (1, 0), (1, 0), (0, 0)]))[:, 1:, 1:]


class AlexNet(nn.Module):
    """Returns pool1, pool2 and fc7, with fc6 and fc7 as convolutions.

    By default it pads, so any size works. With `unpadded` it has Caffe's geometry: a frame of 227
    gives a single fc7 vector.
    """

    width: int = 4096
    unpadded: bool = False
    pool_first: bool = False  # Places205's AlexNet pools before it normalises

    @nn.compact
    def __call__(self, rgb: Map, pool2: Map = None) -> list[Map]:
        """Given `pool2`, it starts there."""

        def conv(x: Map, name: str, features: int, k: int, groups: int = 1) -> Map:
            layer = Conv(features, (k, k), groups=groups, use_bias=True, gain=2.0, name=name)
            return ops.relu(layer(x))

        pool: Callable[[Map], Map] = unpadded_pool if self.unpadded else ops.max_pool

        def pool_and_normalize(x: Map) -> Map:
            if self.pool_first:
                return ops.local_response_norm(pool(x))
            return pool(ops.local_response_norm(x))

        pool1 = None
        if pool2 is None:
            # Inputs are not scaled to unit variance, so a fresh conv1 does that.
            first = Conv(96, (11, 11), 4, use_bias=True, gain=2 / 64**2, name="conv1")
            x = unpadded_conv1(first, centred(rgb)) if self.unpadded else first(centred(rgb))
            pool1 = pool_and_normalize(ops.relu(x))
            pool2 = pool_and_normalize(conv(pool1, "conv2", 256, 5, 2))
        x = conv(conv(pool2, "conv3", 384, 3), "conv4", 384, 3, 2)
        x = _Fc6(self.width, self.unpadded, name="fc6")(pool(conv(x, "conv5", 256, 3, 2)))
        rate = self.width / (self.width + 4096)  # as much noise as a half has at the paper's width
        x = conv(Dropout(rate)(ops.relu(x)), "fc7", self.width, 1)
        return [pool1, pool2, Dropout(rate)(x)]


class _Fc6(nn.Module):
    features: int
    unpadded: bool

    @nn.compact
    def __call__(self, x: Map) -> Map:
        kernel = self.param("kernel", scaled_normal(2.0), (6, 6, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        if self.unpadded:
            x, kernel = x.reshape(len(x), 1, 1, -1), kernel.reshape(1, 1, -1, self.features)
        return ops.conv(x, kernel, bias)


class FullyConvolutionalAlexNet(nn.Module):
    """FCN-32s, or FCN-8s, which adds scores from pool2 and pool1."""

    classes: int
    stride: int = 8
    width: int = 4096
    aligned: bool = True
    recordable: ClassVar[bool] = True

    @nn.compact
    def __call__(self, rgb: Map) -> Map:
        def score(x: Map, name: str) -> Map:
            return Conv(self.classes, (1, 1), use_bias=True, gain=1e-4, name=name)(x)

        pool1, pool2, fc7 = AlexNet(self.width, name="encoder")(rgb)
        logits = score(fc7, "classifier")
        if self.stride == 8:
            for skip, name in ((pool2, "classifier_pool2"), (pool1, "classifier_pool1")):
                logits = score(skip, name) + ops.resize_like(logits, skip, self.aligned)
        return logits


def widened(weights: Arrays, fresh: Arrays) -> Arrays:
    """A narrow AlexNet's weights at the width of `fresh`, where that is a multiple of its own.

    Units of fc6 and fc7 are copied and share their outputs, so the scores stay the same. Dropout
    then trains the copies apart.
    """
    name = "params/encoder/fc7/bias"
    if name not in weights or name not in fresh or len(fresh[name]) % len(weights[name]):
        return weights
    copies, wide = len(fresh[name]) // len(weights[name]), dict(weights)
    for name in (f"params/encoder/fc{n}/{part}" for n in (6, 7) for part in ("kernel", "bias")):
        wide[name] = wide[name].repeat(copies, -1)
    for name in wide.keys() & {"params/encoder/fc7/kernel", "params/classifier/kernel"}:
        wide[name] = wide[name].repeat(copies, -2) / copies
    return wide


def scene_features(variables: dict, rgb: jax.Array, width: int) -> jax.Array:
    """Places AlexNet's fc7 for frames [B,227,227,3]."""
    maps: Map = AlexNet(width, unpadded=True, pool_first=True).apply(variables, rgb)
    return maps[-1].reshape(len(rgb), -1)
