"""ImageNet encoders. Each returns its feature maps at strides 4, 8, 16 and 32.

Layers carry the names of timm's checkpoints, so importing weights needs no table.
"""

import flax.linen as nn
import numpy as np

from streetseg_jax.errors import unknown
from streetseg_jax.models import ops
from streetseg_jax.models.layers import BatchNorm, Conv, norm_relu
from streetseg_jax.models.ops import Map

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_STD = np.array([0.229, 0.224, 0.225], np.float32)


def normalize(rgb: Map) -> Map:
    """RGB from 0 to 255, standardised with ImageNet's statistics."""
    return ops.affine(rgb, 1 / (255 * _STD), -_MEAN / _STD)


class ResNet(nn.Module):
    """ResNet with basic blocks. Each stage's map is its last residual sum, before the ReLU."""

    depths: tuple[int, ...]
    width: int = 64

    @nn.compact
    def __call__(self, rgb: Map) -> list[Map]:
        x = BatchNorm(name="bn1")(Conv(self.width, (7, 7), 2, name="conv1")(normalize(rgb)))
        x = ops.max_pool(x)  # The ReLU commutes with it, and has a quarter of the work afterwards.
        maps = []
        for stage, depth in enumerate(self.depths):
            for block in range(depth):
                name, stride = f"layer{stage + 1}_{block}_", 2 if stage and not block else 1
                x = self._block(ops.relu(x), self.width << stage, stride, name)
            maps.append(x)
        return maps

    @nn.nowrap
    def _block(self, x: Map, width: int, stride: int, name: str) -> Map:
        y = norm_relu(Conv(width, stride=stride, name=name + "conv1")(x), name + "bn1")
        y = BatchNorm(name=name + "bn2")(Conv(width, name=name + "conv2")(y))
        if stride > 1:
            x = Conv(width, (1, 1), stride, name=name + "downsample_0")(x)
            x = BatchNorm(name=name + "downsample_1")(x)
        return x + y


class MobileNetV2(nn.Module):
    """MobileNetV2 without its last 1x1 layer."""

    @nn.compact
    def __call__(self, rgb: Map) -> list[Map]:
        def unit(x: Map, conv: Conv, norm: str) -> Map:
            return ops.relu(BatchNorm(name=norm)(conv(x)), 6.0)

        x = unit(normalize(rgb), Conv(32, stride=2, name="conv_stem"), "bn1")
        x = unit(x, Conv(32, groups=32, name="blocks_0_0_conv_dw"), "blocks_0_0_bn1")
        x = BatchNorm(name="blocks_0_0_bn2")(Conv(16, (1, 1), name="blocks_0_0_conv_pw")(x))
        stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
        maps = []
        for stage, (width, depth, first_stride) in enumerate(stages, 1):
            for block in range(depth):
                name, inner = f"blocks_{stage}_{block}_", 6 * x.shape[-1]
                stride = 1 if block else first_stride
                y = unit(x, Conv(inner, (1, 1), name=name + "conv_pw"), name + "bn1")
                depthwise = Conv(inner, stride=stride, groups=inner, name=name + "conv_dw")
                y = Conv(width, (1, 1), name=name + "conv_pwl")(unit(y, depthwise, name + "bn2"))
                y = BatchNorm(name=name + "bn3")(y)
                x = x + y if block else y
            maps.append(x)
        return [maps[0], maps[1], maps[3], maps[5]]


def make_encoder(kind: str) -> nn.Module:
    """An encoder by name, as the submodule `encoder` of the calling network."""
    depths = {
        "resnet10": (1, 1, 1, 1),
        "resnet16": (2, 2, 2, 1),
        "resnet18": (2, 2, 2, 2),
        "resnet34": (3, 4, 6, 3),
    }
    if kind in depths:
        return ResNet(depths[kind], name="encoder")
    if kind == "tiny":
        return ResNet(depths["resnet10"], 8, name="encoder")
    if kind == "mobilenetv2":
        return MobileNetV2(name="encoder")
    raise unknown("encoder", kind, [*depths, "tiny", "mobilenetv2"])
