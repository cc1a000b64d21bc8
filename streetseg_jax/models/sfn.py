"""The Swift Factorized Network and the other rows of its paper's Table 1.

A network maps RGB [B,H,W,3], from 0 to 255, to class logits at a coarser stride. Callers resize
those, so training and prediction can each fuse that step with their own.
"""

from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn

from streetseg_jax.errors import UserError
from streetseg_jax.models import ops
from streetseg_jax.models.encoders.base import normalize
from streetseg_jax.models.graph_classifier import ClassGraph, GraphClassifier
from streetseg_jax.models.layers import (
    Conv,
    Dropout,
    GlobalConvolution,
    NonBottleneck1D,
    norm_relu,
)
from streetseg_jax.models.ops import Map
from streetseg_jax.models.variables import train_flag

# The tapered decoder's blocks, coarse to fine, with the quarters of the width that each puts out.
_TAPER = ("early_merge", 3), ("swiftnet", 1), ("swiftnet", 1)


class PyramidPooling(nn.Module):
    """Context from averages over grids of several sizes."""

    width: int
    grids: Sequence[int]

    @nn.compact
    def __call__(self, x: Map) -> Map:
        x = Conv(self.width, (1, 1), name="reduce")(norm_relu(x, "reduce_bn"))
        branches = [x]
        for cells in self.grids:
            pooled = norm_relu(ops.adaptive_pool(x, cells), f"grid{cells}_bn")
            pooled = Conv(self.width // len(self.grids), (1, 1), name=f"grid{cells}")(pooled)
            branches.append(ops.resize_like(pooled, x))
        x = Conv(self.width, (1, 1), name="fuse")(norm_relu(ops.concatenate(branches), "fuse_bn"))
        return norm_relu(x, "out_bn")


class DecoderBlock(nn.Module):
    """Merges the upsampled map with one encoder stage."""

    kind: str
    features: int
    size: int = 3  # of the global convolution
    dilation: int = 1
    aligned: bool = False

    @nn.compact
    def __call__(self, x: Map, skip: Map) -> Map:
        width = x.shape[-1]
        lateral = Conv(width, (1, 1), name="lateral")(norm_relu(skip, "lateral_bn"))
        if self.kind == "late_merge":
            lateral = GlobalConvolution(self.size, name="global_convolution")(lateral)
        x = lateral + ops.resize_like(x, skip, self.aligned)
        if self.kind == "early_merge":
            x = GlobalConvolution(self.size, name="global_convolution")(norm_relu(x, "merge_bn"))
        elif self.kind == "erf":
            x = NonBottleneck1D(self.dilation, name="factorized")(x)
        return Conv(self.features, name="blend")(norm_relu(x, "blend_bn"))


def classify(x: Map, classes: int, size: int, graph: ClassGraph | None) -> Map:
    """The last layer: a convolution, or a 1x1 whose weights the graph classifier makes."""
    if graph is None:
        return Conv(classes, (size, size), use_bias=True, gain=0.1, name="classifier")(x)
    vectors = GraphClassifier(graph, x.shape[-1], name="graph_classifier")()
    return ops.conv(x, vectors.T[None, None])


def encode(network: nn.Module, rgb: Map) -> list[Map]:
    """The maps of a network's `encoder`, which may be any module."""
    train = network.has_rng("dropout") and not network.is_initializing()
    maps = network.encoder(rgb, **train_flag(network.encoder, train))
    if not isinstance(maps, list | tuple) or not maps or {len(x.shape) for x in maps} != {4}:
        raise UserError("An encoder must return a list of maps [B,h,w,channels], fine to coarse.")
    return list(maps)


class _Decoder(nn.Module):
    """A network around an `encoder`. It has a recorded graph if that has."""

    @property
    def recordable(self) -> bool:
        return getattr(self.encoder, "recordable", False)


class SwiftFactorizedNetwork(_Decoder):
    """An encoder, pyramid pooling and three decoder blocks. Logits are at stride 4."""

    classes: int
    encoder: nn.Module
    block: str = "early_merge"
    width: int = 128
    grids: Sequence[int] = (8, 4, 2, 1)
    dilations: Sequence[int] = (1, 2, 3)
    graph: ClassGraph | None = None
    aligned: bool = True  # False stretches coarse maps at sizes that 32 does not divide

    @nn.compact
    def __call__(self, rgb: Map) -> Map:
        *skips, x = encode(self, rgb)
        x = PyramidPooling(self.width, self.grids, name="pyramid")(x)
        for level, size in enumerate((3, 5, 7)[: len(skips)]):
            shape = self.block, self.width, size, self.dilations[level], self.aligned
            x = DecoderBlock(*shape, name=f"decoder{level}")(x, skips.pop())
        return classify(norm_relu(x, "head_bn"), self.classes, 3, self.graph)


class TaperedNetwork(_Decoder):
    """The SFN, with its decoder's work moved to the coarse maps. Logits are at stride 4.

    The one global convolution is at stride 16, and the finer maps are narrower.
    """

    classes: int
    encoder: nn.Module
    width: int = 128
    grids: Sequence[int] = (8, 4, 2, 1)
    graph: ClassGraph | None = None

    @nn.compact
    def __call__(self, rgb: Map) -> Map:
        *skips, x = encode(self, rgb)
        x = PyramidPooling(self.width, self.grids, name="pyramid")(x)
        for level, (kind, quarters) in enumerate(_TAPER[: len(skips)]):
            width = max(1, self.width * quarters // 4)
            block = DecoderBlock(kind, width, size=7, aligned=True, name=f"decoder{level}")
            x = block(x, skips.pop())
        return classify(norm_relu(x, "head_bn"), self.classes, 1, self.graph)


class ErfPspNet(nn.Module):
    """ERFNet's encoder with a pyramid head. Logits are at stride 8."""

    classes: int
    graph: ClassGraph | None = None
    recordable: ClassVar[bool] = True

    @nn.compact
    def __call__(self, rgb: Map) -> Map:
        def downsample(x: Map, width: int) -> Map:
            strided = Conv(width - x.shape[-1], stride=2, name=f"down{width}")(x)
            return norm_relu(ops.concatenate([strided, ops.max_pool(x, 2)]), f"down{width}_bn")

        x = downsample(downsample(normalize(rgb), 16), 64)
        for _ in range(5):
            x = NonBottleneck1D(1, 0.03)(x)
        x = downsample(x, 128)
        for dilation in (2, 4, 8, 16) * 2:
            x = NonBottleneck1D(dilation, 0.3)(x)
        branches = [x]
        for cells in (0, 2, 4, 8):
            y = Conv(32, (1, 1), name=f"grid{cells}")(ops.adaptive_pool(x, cells) if cells else x)
            y = norm_relu(y, f"grid{cells}_bn")
            branches.append(ops.resize_like(y, x) if cells else y)
        x = norm_relu(Conv(256, name="fuse")(ops.concatenate(branches)), "fuse_bn")
        return classify(Dropout(0.1)(x), self.classes, 1, self.graph)
