"""Deep features of a whole frame, for retrieval. Their frozen network is stored with the bank."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from streetseg_jax.arrays import Arrays
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.inference.executor import GraphExecutor
from streetseg_jax.inference.folding import fold
from streetseg_jax.methods.networks import make_encoder
from streetseg_jax.models import alexnet, ops
from streetseg_jax.models.caffe_weights import read_alexnet
from streetseg_jax.models.graph import Node
from streetseg_jax.models.pretrained import import_encoder
from streetseg_jax.models.variables import initialize, nested
from streetseg_jax.settings import SuperpixelModel

_PREFIX = "scene/"
_SIZE = 128


class _PooledEncoder(nn.Module):
    """The stride-16 stage, averaged over 3 x 3 cells, so that the layout of the scene counts."""

    encoder: nn.Module

    @nn.compact
    def __call__(self, rgb: ops.Map) -> ops.Map:
        return ops.adaptive_pool(ops.relu(self.encoder(rgb)[2]), 3)


def scene_assets(model: SuperpixelModel) -> Arrays:
    """Places AlexNet's weights where they are given, else the pretrained encoder's, else none."""
    source, encoder = model.scene_source, model.encoder
    if source == "none":
        return {}
    if Path(source).suffix in (".onnx", ".caffemodel"):
        weights = {f"params/{name}": array for name, array in read_alexnet(Path(source)).items()}
    else:
        fresh = initialize(
            _PooledEncoder(make_encoder(encoder)), 0, np.zeros((1, 32, 32, 3), np.float32)
        )
        weights = import_encoder(encoder, source, fresh, "scene_weights")
    return {_PREFIX + k: v.astype(np.float16) if v.ndim > 1 else v for k, v in weights.items()}


def scene_describer(
    model: SuperpixelModel, assets: Arrays
) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function from a frame to its feature vector, if the assets hold a network."""
    weights = {
        k.removeprefix(_PREFIX): v.astype(np.float32)
        for k, v in assets.items()
        if k.startswith(_PREFIX)
    }
    if not weights:
        return None
    if "params/fc7/bias" in weights:
        fc7 = jax.jit(
            functools.partial(alexnet.scene_features, width=len(weights["params/fc7/bias"]))
        )
        variables, size = jax.device_put(nested(weights)), alexnet.INPUT_SIZE
        return lambda rgb: np.asarray(
            fc7(variables, resize_image(rgb, size, size)[None].astype(np.float32))[0]
        )
    graph: Any = _PooledEncoder(make_encoder(model.encoder)).apply(
        nested(weights), Node("input", (), 3)
    )
    network = GraphExecutor(fold(graph))

    def describe(rgb: np.ndarray) -> np.ndarray:
        vector = network(resize_image(rgb, _SIZE, _SIZE)).ravel()
        return vector / max(float(np.linalg.norm(vector)), 1e-12)

    return describe
