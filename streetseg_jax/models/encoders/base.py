"""What the toolkit needs to know about an encoder."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import numpy as np

from streetseg_jax.arrays import Arrays
from streetseg_jax.models import ops
from streetseg_jax.models.ops import Map

_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_STD = np.array([0.229, 0.224, 0.225], np.float32)


def normalize(rgb: Map) -> Map:
    """RGB from 0 to 255, standardised with ImageNet's statistics."""
    return ops.affine(rgb, 1 / (255 * _STD), -_MEAN / _STD)


def timm_variables(tensors: Arrays) -> Arrays:
    """A convolutional checkpoint of timm's or torchvision's, less its classifier, as variables."""
    variables = {}
    for key, tensor in tensors.items():
        layer, _, kind = key.rpartition(".")
        if layer in ("fc", "classifier", "conv_head", "bn2") or kind == "num_batches_tracked":
            continue
        if tensor.ndim == 4:
            kind, tensor = "kernel", tensor.transpose(2, 3, 1, 0)
        collection = "batch_stats" if kind.startswith("running_") else "params"
        leaf = "scale" if kind == "weight" else kind.removeprefix("running_")
        variables[f"{collection}/{layer.replace('.', '_')}/{leaf}"] = tensor
    return variables


@dataclasses.dataclass(frozen=True)
class Encoder:
    make: Callable[..., nn.Module]  # takes the config's `model.encoder_args`
    repository: str = ""  # on the Hugging Face hub; empty if there are no weights
    sha256: str = ""  # of its model.safetensors
    variables: Callable[[Arrays], Arrays] = timm_variables  # from that file's tensors
    unused: tuple[str, ...] = ()  # prefixes of the tensors that this encoder leaves out
