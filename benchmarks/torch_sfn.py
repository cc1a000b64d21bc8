"""The paper's SFN in PyTorch, written from its description and not from this package's modules.

It reads our weights by name, so both sides compute the same function.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def conv(inputs: int, outputs: int, size: int | tuple[int, int], stride: int = 1) -> nn.Conv2d:
    rows, columns = (size, size) if isinstance(size, int) else size
    return nn.Conv2d(inputs, outputs, size, stride, (rows // 2, columns // 2), bias=False)


def resize(x: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(x, like.shape[2:], mode="bilinear")


def doubled(x: Tensor, like: Tensor) -> Tensor:
    x = functional.interpolate(x, scale_factor=2, mode="bilinear")
    return x[..., : like.shape[2], : like.shape[3]]


class Encoder(nn.ModuleDict):
    def __init__(self) -> None:
        super().__init__({"conv1": conv(3, 64, 7, 2), "bn1": nn.BatchNorm2d(64)})
        inputs = 64
        for stage, width in enumerate((64, 128, 256, 512), 1):
            for name in (f"layer{stage}_0_", f"layer{stage}_1_"):
                self[name + "conv1"] = conv(inputs, width, 3, width // inputs)
                self[name + "conv2"] = conv(width, width, 3)
                self.update({name + norm: nn.BatchNorm2d(width) for norm in ("bn1", "bn2")})
                if width != inputs:
                    self[name + "downsample_0"] = conv(inputs, width, 1, 2)
                    self[name + "downsample_1"] = nn.BatchNorm2d(width)
                inputs = width
        self.register_buffer(
            "mean", 255 * torch.tensor([0.485, 0.456, 0.406])[:, None, None], False
        )
        self.register_buffer("std", 255 * torch.tensor([0.229, 0.224, 0.225])[:, None, None], False)

    def forward(self, rgb: Tensor) -> list[Tensor]:
        x = self["bn1"](self["conv1"]((rgb - self.mean) / self.std)).relu()
        x, maps = functional.max_pool2d(x, 3, 2, 1), []
        for stage in range(1, 5):
            for name in (f"layer{stage}_0_", f"layer{stage}_1_"):
                y = self[name + "bn1"](self[name + "conv1"](x)).relu()
                if name + "downsample_0" in self:
                    x = self[name + "downsample_1"](self[name + "downsample_0"](x))
                total = x + self[name + "bn2"](self[name + "conv2"](y))
                x = total.relu()
            maps.append(total)
        return maps


class Units(nn.ModuleDict):
    """Batch norm, ReLU and a convolution, under one name."""

    def add(self, name: str, inputs: int, outputs: int, size: int = 1) -> None:
        self.update({name + "_bn": nn.BatchNorm2d(inputs), name: conv(inputs, outputs, size)})

    def run(self, name: str, x: Tensor) -> Tensor:
        return self[name](self[name + "_bn"](x).relu())


class Pyramid(Units):
    def __init__(self) -> None:
        super().__init__({"out_bn": nn.BatchNorm2d(128)})
        self.add("reduce", 512, 128)
        self.add("fuse", 256, 128)
        for cells in (8, 4, 2, 1):
            self.add(f"grid{cells}", 128, 32)

    def forward(self, x: Tensor) -> Tensor:
        x = self.run("reduce", x)
        pooled = [self.run(f"grid{n}", functional.adaptive_avg_pool2d(x, n)) for n in (8, 4, 2, 1)]
        joined = torch.cat([x, *(resize(p, x) for p in pooled)], 1)
        return self["out_bn"](self.run("fuse", joined)).relu()


class Block(Units):
    def __init__(self, skip: int, k: int) -> None:
        sizes = {"a1": (k, 1), "a2": (1, k), "b1": (1, k), "b2": (k, 1)}
        thin = nn.ModuleDict({name: conv(128, 128, size) for name, size in sizes.items()})
        super().__init__({"merge_bn": nn.BatchNorm2d(128), "global_convolution": thin})
        self.add("lateral", skip, 128)
        self.add("blend", 128, 128, 3)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x, g = (
            self["merge_bn"](self.run("lateral", skip) + doubled(x, skip)).relu(),
            self["global_convolution"],
        )
        return self.run("blend", x + g["a2"](g["a1"](x)) + g["b2"](g["b1"](x)))


class SFN(nn.Module):
    """RGB [B,3,H,W] from 0 to 255, to logits of the same size."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.encoder, self.pyramid, self.head_bn = Encoder(), Pyramid(), nn.BatchNorm2d(128)
        self.decoder0, self.decoder1, self.decoder2 = Block(256, 3), Block(128, 5), Block(64, 7)
        self.classifier = nn.Conv2d(128, len(weights["params/classifier/bias"]), 3, padding=1)
        leaves = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "bias": "bias"}
        leaves |= {"var": "running_var"} | {n: f"{n}.weight" for n in ("a1", "a2", "b1", "b2")}
        state = {}
        for name, array in weights.items():
            _, *path, leaf = name.split("/")
            array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array
            state[".".join([*path, leaves[leaf]])] = torch.tensor(array)
        self.load_state_dict(state)

    def forward(self, rgb: Tensor) -> Tensor:
        *skips, x = self.encoder(rgb)
        x = self.pyramid(x)
        for block in (self.decoder0, self.decoder1, self.decoder2):
            x = block(x, skips.pop())
        return resize(self.classifier(self.head_bn(x).relu()), rgb)
