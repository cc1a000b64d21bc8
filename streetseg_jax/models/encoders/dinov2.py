"""DINOv2, frozen or with low-rank adapters, at any frame size.

Its own weights are in the collection `frozen`, which is neither trained nor checkpointed. Matrix
products run in the type of those kernels and sum in float32, so casting them picks the precision.
"""

import functools
from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax.arrays import FROZEN, Arrays
from streetseg_jax.kernels.pooling import resize
from streetseg_jax.models.encoders.base import Encoder, normalize

PATCH = 14
_TRAINED_PATCHES = 37  # a side, at 518 pixels
_HEAD = 64


def _bicubic_matrix(source: int, target: int) -> np.ndarray:
    """[target,source]: PyTorch's bicubic resize, whose a = -0.75 differs from JAX's."""
    position = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(position)[:, None] + np.arange(-1, 3)
    d, a = np.abs(taps - position[:, None]), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    chosen = taps.clip(0, source - 1)[..., None] == np.arange(source)
    return (chosen * weights[..., None]).sum(1).astype(np.float32)


def _product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a.astype(b.dtype), b, preferred_element_type=jnp.float32)


def _attend(query: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    """One head: [N,64], [64,N] and [N,64]. Dividing afterwards saves a pass over the N x N."""
    scores = _product(query * _HEAD**-0.5, keys)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    summed = _product(weights, jnp.pad(values, [(0, 0), (0, 1)], constant_values=1))
    return summed[:, :-1] / summed[:, -1:]


class Dinov2(nn.Module):
    """Maps at strides 4, 8, 16 and 32, resized from four evenly spaced blocks."""

    width: int
    depth: int = 12
    rank: int = 0  # of the adapters on each block's attention; 0 leaves it frozen
    has_frozen_weights: ClassVar[bool] = True

    def __call__(self, rgb: jax.Array) -> list[jax.Array]:
        blocks = [-(-self.depth * quarter // 4) for quarter in (1, 2, 3, 4)]
        return [
            resize(x, [-(-n // stride) for n in rgb.shape[1:3]]).astype(rgb.dtype)
            for x, stride in zip(self.patches(rgb, blocks), (4, 8, 16, 32), strict=True)
        ]

    @nn.compact
    def patches(self, rgb: jax.Array, blocks: Sequence[int]) -> list[jax.Array]:
        """The normalised outputs [B,rows,columns,width] of some blocks, counted from 1.

        A side that 14 does not divide is scaled to the nearest multiple.
        """
        batch, rows, columns = len(rgb), *(max(1, round(n / PATCH)) for n in rgb.shape[1:3])
        x = normalize(rgb.astype(jnp.float32))
        if x.shape[1:3] != (rows * PATCH, columns * PATCH):
            x = resize(x, (rows * PATCH, columns * PATCH))
        x = x.reshape(batch, rows, PATCH, columns, -1).swapaxes(2, 3)
        x = self._dense(x.reshape(batch, rows * columns, -1), "projection", self.width)
        table = self._weight("positions", 1 + _TRAINED_PATCHES**2, self.width).astype(jnp.float32)
        across = (_bicubic_matrix(_TRAINED_PATCHES, n) for n in (rows, columns))
        grid = table[1:].reshape(_TRAINED_PATCHES, _TRAINED_PATCHES, -1)
        x += jnp.einsum("ih,jw,hwc->ijc", *across, grid).reshape(x.shape[1:])
        first = jnp.broadcast_to(self._weight("token", self.width) + table[0], x[:, :1].shape)
        x = jnp.concatenate([first, x], 1).reshape(-1, self.width)
        outputs = {}
        for index in range(self.depth):
            x = outputs[index + 1] = self._block(x, batch, f"layer{index}_")
        final = self._norm("layernorm")
        return [
            final(outputs[n])
            .reshape(batch, -1, self.width)[:, 1:]
            .reshape(batch, rows, columns, -1)
            for n in blocks
        ]

    @nn.nowrap
    def _weight(self, name: str, *shape: int) -> jax.Array:
        def fresh() -> jax.Array:
            if name.endswith("scale"):
                return jnp.ones(shape)
            return 0.02 * jax.random.normal(self.make_rng("params"), shape)

        return self.variable(FROZEN, name, fresh).value

    @nn.nowrap
    def _norm(self, name: str) -> functools.partial[jax.Array]:
        def norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
            return jax.nn.standardize(x, -1, epsilon=1e-6) * scale + bias

        parts = {part: self._weight(f"{name}_{part}", self.width) for part in ("scale", "bias")}
        return functools.partial(norm, **parts)

    @nn.nowrap
    def _dense(self, x: jax.Array, name: str, features: int, rank: int = 0) -> jax.Array:
        y = _product(x, self._weight(f"{name}_kernel", x.shape[-1], features))
        if rank:
            down = self.param(f"{name}_down", nn.initializers.lecun_normal(), (x.shape[-1], rank))
            y += x @ down @ self.param(f"{name}_up", nn.initializers.zeros, (rank, features))
        return y + self._weight(f"{name}_bias", features)

    @nn.nowrap
    def _block(self, x: jax.Array, batch: int, name: str) -> jax.Array:
        width = self.width
        qkv = self._dense(self._norm(name + "norm1")(x), name + "qkv", 3 * width, self.rank)
        qkv = qkv.astype(self.get_variable(FROZEN, name + "qkv_kernel").dtype)
        heads = qkv.reshape(batch, -1, 3, width // _HEAD, _HEAD).transpose(2, 0, 3, 1, 4)
        query, keys, values = heads.reshape(3, -1, *heads.shape[3:])
        parts = query, keys.swapaxes(1, 2), values
        if jax.default_backend() == "cpu":  # one head's scores fit in the cache
            y = jax.lax.map(lambda head: jax.checkpoint(_attend)(*head), parts)
        else:
            y = jax.vmap(_attend)(*parts)
        y = y.reshape(heads.shape[1:]).swapaxes(1, 2).reshape(x.shape)
        x += self._dense(y, name + "dense", width) * self._weight(name + "first_scale", width)
        y = self._dense(self._norm(name + "norm2")(x), name + "fc1", 4 * width)
        y = self._dense(y * (0.5 + 0.5 * jax.lax.erf(y * 0.5**0.5)), name + "fc2", width)
        return x + y * self._weight(name + "second_scale", width)


def _variables(tensors: Arrays) -> Arrays:
    """From the Transformers library's names. Query, key and value become one product."""
    tensors = dict(tensors)
    for key in [key for key in tensors if ".query." in key]:
        parts = [tensors.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        tensors[key.replace("query", "qkv")] = np.concatenate(parts)
    special = {
        "cls_token": "token",
        "position_embeddings": "positions",
        "layer_scale1.lambda1": "first_scale",
        "layer_scale2.lambda1": "second_scale",
    }
    variables = {}
    for key, tensor in tensors.items():
        words = key.split(".")
        block = f"layer{words[2]}_" if words[0] == "encoder" else ""
        name = special.get(words[-1]) or special.get(".".join(words[-2:]))
        if name:
            tensor = tensor.squeeze()
        elif tensor.ndim == 1:
            name = f"{words[-2]}_{'scale' if words[-1] == 'weight' else 'bias'}"
        else:
            name, tensor = f"{words[-2]}_kernel", np.moveaxis(tensor, 1, -1)
            tensor = tensor.reshape(len(tensor), -1).T
        variables[f"{FROZEN}/{block}{name}"] = tensor
    return variables


_encoder = functools.partial(Encoder, variables=_variables, unused=("embeddings.mask_token",))
ENCODERS = {
    "dinov2_tiny": _encoder(functools.partial(Dinov2, 64, depth=2)),
    "dinov2_small": _encoder(
        functools.partial(Dinov2, 384),
        "facebook/dinov2-small",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    "dinov2_base": _encoder(
        functools.partial(Dinov2, 768),
        "facebook/dinov2-base",
        "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    ),
}
