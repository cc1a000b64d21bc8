"""The Swift Factorized Network and the other rows of its paper's Table 1.

A network maps RGB [B,H,W,3], from 0 to 255, to class logits at a coarser stride. Callers resize
those, so training and prediction can each fuse that step with their own.
"""

from collections.abc import Sequence

import flax.linen as nn

from streetseg_jax.errors import unknown
from streetseg_jax.models import ops
from streetseg_jax.models.encoders import make_encoder, normalize
from streetseg_jax.models.graph_classifier import ClassGraph, GraphClassifier
from streetseg_jax.models.layers import (
    Conv,
    Dropout,
    GlobalConvolution,
    NonBottleneck1D,
    norm_relu,
)
from streetseg_jax.models.ops import Map

BLOCKS = "early_merge", "late_merge", "erf", "swiftnet"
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
    size: int
    dilation: int
    features: int
    doubling: bool = False

    @nn.compact
    def __call__(self, x: Map, skip: Map) -> Map:
        width = x.shape[-1]
        lateral = Conv(width, (1, 1), name="lateral")(norm_relu(skip, "lateral_bn"))
        if self.kind == "late_merge":
            lateral = GlobalConvolution(self.size, name="global_convolution")(lateral)
        x = lateral + ops.resize_like(x, skip, self.doubling)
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


class SwiftFactorizedNetwork(nn.Module):
    """An encoder, pyramid pooling and three decoder blocks. Logits are at stride 4."""

    classes: int
    encoder: str = "resnet18"
    block: str = "early_merge"
    width: int = 128
    grids: Sequence[int] = (8, 4, 2, 1)
    dilations: Sequence[int] = (1, 2, 3)
    graph: ClassGraph | None = None

    @nn.compact
    def __call__(self, rgb: Map) -> Map:
        if self.block not in BLOCKS:
            raise unknown("decoder block", self.block, BLOCKS)
        *skips, x = make_encoder(self.encoder)(rgb)
        x = PyramidPooling(self.width, self.grids, name="pyramid")(x)
        for level, size in enumerate((3, 5, 7)):
            shape = self.block, size, self.dilations[level], self.width
            x = DecoderBlock(*shape, name=f"decoder{level}")(x, skips.pop())
        return classify(norm_relu(x, "head_bn"), self.classes, 3, self.graph)


class TaperedNetwork(nn.Module):
    """The SFN, with its decoder's work moved to the coarse maps. Logits are at stride 4.

    The one global convolution is at stride 16, and the finer maps are narrower.
    """

    classes: int
    encoder: str = "resnet18"
    width: int = 128
    grids: Sequence[int] = (8, 4, 2, 1)
    graph: ClassGraph | None = None

    @nn.compact
    def __call__(self, rgb: Map) -> Map:
        *skips, x = make_encoder(self.encoder)(rgb)
        x = PyramidPooling(self.width, self.grids, name="pyramid")(x)
        for level, (kind, quarters) in enumerate(_TAPER):
            width = max(1, self.width * quarters // 4)
            block = DecoderBlock(kind, 7, 1, width, doubling=True, name=f"decoder{level}")
            x = block(x, skips.pop())
        return classify(norm_relu(x, "head_bn"), self.classes, 1, self.graph)


class ErfPspNet(nn.Module):
    """ERFNet's encoder with a pyramid head. Logits are at stride 8."""

    classes: int
    graph: ClassGraph | None = None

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
