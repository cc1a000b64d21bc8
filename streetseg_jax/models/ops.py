"""The operations that networks are built from. Each computes on an array or records on a `Node`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax.kernels import convolution as convolutions
from streetseg_jax.kernels import pooling
from streetseg_jax.models.graph import Node

Map = Any  # a feature map [B,H,W,C]: a jax.Array, or a Node while a graph is recorded
Weights = jax.Array | np.ndarray


def conv(
    x: Map,
    kernel: Weights,
    bias: Weights | None = None,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
) -> Map:
    """Convolution whose output is the input's size over the stride, rounded up."""
    if isinstance(x, Node):
        kernel = convolutions.odd_kernel(kernel)
        weights = {"kernel": np.asarray(kernel), "bias": None if bias is None else np.asarray(bias)}
        geometry = {"stride": stride, "dilation": dilation, "groups": groups}
        return x.then("conv", channels=kernel.shape[-1], **weights, **geometry)
    y = convolutions.convolution(x, kernel.astype(x.dtype), stride, dilation, groups)
    return y if bias is None else y + bias.astype(x.dtype)


def affine(x: Map, scale: Weights, bias: Weights) -> Map:
    """x * scale + bias, per channel."""
    if isinstance(x, Node):
        return x.then("affine", scale=np.asarray(scale), bias=np.asarray(bias))
    return (x * scale + bias).astype(x.dtype)


def relu(x: Map, ceiling: float | None = None) -> Map:
    """ReLU, or ReLU6 with a ceiling of 6."""
    if isinstance(x, Node):
        return x.then("relu", ceiling=ceiling)
    return jax.nn.relu(x) if ceiling is None else jnp.clip(x, 0, ceiling)


def max_pool(x: Map, window: int = 3) -> Map:
    """Max pooling with stride 2."""
    if isinstance(x, Node):
        return x.then("max_pool", window=window)
    return pooling.max_pool(x, window)


def adaptive_pool(x: Map, cells: int) -> Map:
    """Average pooling to cells x cells."""
    if isinstance(x, Node):
        return x.then("adaptive_pool", cells=cells)
    return pooling.adaptive_pool(x, cells)


def resize_like(x: Map, like: Map, doubling: bool = False) -> Map:
    """Bilinear resize to another map's height and width.

    `doubling` resizes by exactly 2 and cuts off the rest, so maps of odd sizes stay aligned.
    """
    if isinstance(x, Node):
        return x.then("resize_like", like, doubling=doubling)
    height, width = like.shape[1:3]
    doubling &= x.shape[1:3] == (-(-height // 2), -(-width // 2))  # not so for every encoder
    size = (2 * x.shape[1], 2 * x.shape[2]) if doubling else (height, width)
    return pooling.resize(x, size)[:, :height, :width]


def concatenate(maps: Sequence[Map]) -> Map:
    """Join along the channels."""
    if isinstance(maps[0], Node):
        return maps[0].then("concatenate", *maps[1:], channels=sum(x.channels for x in maps))
    return jnp.concatenate(maps, -1)


def local_response_norm(x: Map) -> Map:
    """AlexNet's x / (1 + 1e-4 * mean of squares over 5 channels) ** 0.75."""
    if isinstance(x, Node):
        return x.then("local_response_norm")
    index = np.arange(x.shape[-1])
    band = (np.abs(index[:, None] - index) <= 2).astype(np.float32) * (1e-4 / 5)
    root = jax.lax.rsqrt(1 + jnp.square(x.astype(jnp.float32)) @ band)
    return (x * root * jnp.sqrt(root)).astype(x.dtype)


def merges_kernels(x: Map) -> bool:
    """Whether one k x k convolution of this map is cheaper than four of k x 1."""
    return x.merge_kernels if isinstance(x, Node) else convolutions.tuned_for(x.dtype)
