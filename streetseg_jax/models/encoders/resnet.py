"""ResNets. Layers carry the names of timm's checkpoints, so importing weights needs no table."""

import functools
from typing import ClassVar

import flax.linen as nn

from streetseg_jax.models import ops
from streetseg_jax.models.encoders.base import Encoder, normalize
from streetseg_jax.models.layers import BatchNorm, Conv, norm_relu
from streetseg_jax.models.ops import Map


class ResNet(nn.Module):
    """Maps at strides 4, 8, 16 and 32: each stage's last residual sum, before the ReLU."""

    depths: tuple[int, ...]
    width: int = 64
    bottleneck: bool = False
    recordable: ClassVar[bool] = True

    @nn.compact
    def __call__(self, rgb: Map) -> list[Map]:
        x = Conv(self.width, (7, 7), stride=2, name="conv1")(normalize(rgb))
        # The ReLU commutes with the pooling, and has a quarter of the work afterwards.
        x = ops.max_pool(BatchNorm(name="bn1")(x))
        maps = []
        for stage, depth in enumerate(self.depths):
            for block in range(depth):
                name, stride = f"layer{stage + 1}_{block}_", 2 if stage and not block else 1
                x = self._block(ops.relu(x), self.width << stage, stride, name)
            maps.append(x)
        return maps

    @nn.nowrap
    def _block(self, x: Map, width: int, stride: int, name: str) -> Map:
        layers = [(width, 3, stride), (width, 3, 1)]
        if self.bottleneck:
            layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        y = x
        for number, (features, k, step) in enumerate(layers, 1):
            y = Conv(features, (k, k), stride=step, name=f"{name}conv{number}")(y)
            norm = f"{name}bn{number}"
            y = norm_relu(y, norm) if number < len(layers) else BatchNorm(name=norm)(y)
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = Conv(y.shape[-1], (1, 1), stride=stride, name=name + "downsample_0")(x)
            x = BatchNorm(name=name + "downsample_1")(x)
        return x + y


_RESNET18 = (
    "timm/resnet18.tv_in1k",
    "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
)
ENCODERS = {
    "tiny": Encoder(functools.partial(ResNet, (1, 1, 1, 1), width=8)),
    "resnet10": Encoder(functools.partial(ResNet, (1, 1, 1, 1))),
    "resnet14": Encoder(functools.partial(ResNet, (2, 2, 2)), *_RESNET18, unused=("layer4.",)),
    "resnet16": Encoder(functools.partial(ResNet, (2, 2, 2, 1)), *_RESNET18, unused=("layer4.1.",)),
    "resnet18": Encoder(functools.partial(ResNet, (2, 2, 2, 2)), *_RESNET18),
    "resnet34": Encoder(
        functools.partial(ResNet, (3, 4, 6, 3)),
        "timm/resnet34.tv_in1k",
        "0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235",
    ),
    "resnet50": Encoder(
        functools.partial(ResNet, (3, 4, 6, 3), bottleneck=True),
        "timm/resnet50.a1_in1k",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
}
