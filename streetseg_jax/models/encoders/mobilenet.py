"""MobileNetV2, with the names of timm's checkpoint."""

from typing import ClassVar

import flax.linen as nn

from streetseg_jax.models import ops
from streetseg_jax.models.encoders.base import Encoder, normalize
from streetseg_jax.models.layers import BatchNorm, Conv
from streetseg_jax.models.ops import Map


class MobileNetV2(nn.Module):
    """Maps at strides 4, 8, 16 and 32, without the last 1x1 layer."""

    recordable: ClassVar[bool] = True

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


ENCODERS = {
    "mobilenetv2": Encoder(
        MobileNetV2,
        "timm/mobilenetv2_100.ra_in1k",
        "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
    )
}
