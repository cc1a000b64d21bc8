"""Networks that classify superpixels. Their masks are built on the device.

All take frames `rgb` [B,256,256,3], their segmentations `segments` [B,S,256,256], the `picks`
[B,P,2] to classify as (segmentation, id), and uniform `draws` [B,P,2], which place each superpixel
at random when `priors` is off. All return logits [B,P,classes].
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from streetseg_jax.kernels.pooling import resize
from streetseg_jax.models import ops
from streetseg_jax.models.alexnet import INPUT_SIZE, AlexNet
from streetseg_jax.models.alexnet_window import masked_pool2
from streetseg_jax.models.layers import Conv, Dropout, norm_relu
from streetseg_jax.models.sfn import encode
from streetseg_jax.models.superpixel_masks import cut, located, masks_of, move_all

_WINDOW, _BANDS = 48, 16  # of the masked form


class AlexNetSuperpixelCNN(nn.Module):
    """The paper's form: AlexNet on a copy of the frame that is black outside the superpixel."""

    classes: int
    width: int = 4096
    priors: bool = True
    windowed: bool = True  # False computes every copy whole, to the same result

    @nn.compact
    def __call__(
        self, rgb: jax.Array, segments: jax.Array, picks: jax.Array, draws: jax.Array
    ) -> jax.Array:
        encoder = AlexNet(self.width, unpadded=True, name="encoder")
        if self.windowed and not self.is_initializing():
            params = self.variables["params"]["encoder"]
            pool2 = masked_pool2(params, rgb, segments, picks, None if self.priors else draws)
            fc7 = encoder(None, pool2)[-1]
        else:
            masks = masks_of(segments, picks)
            frames = rgb[:, None] * masks[..., None]
            frames = frames if self.priors else move_all(frames, masks, draws)
            fc7 = encoder(resize(frames.reshape(-1, *rgb.shape[1:]), (INPUT_SIZE, INPUT_SIZE)))[-1]
        logits = Conv(self.classes, (1, 1), use_bias=True, gain=0.01, name="classifier")(fc7)
        return logits.reshape(*picks.shape[:2], -1)


def _dense_head(x: jax.Array, width: int, classes: int, dropout: float) -> jax.Array:
    """fc6, fc7 and the classifier, on features [B,P,F]."""
    x = x[:, None]
    for name in ("fc6", "fc7"):
        x = norm_relu(Conv(width, (1, 1), name=name)(Dropout(dropout)(x)), f"{name}_bn")
    return Conv(classes, (1, 1), use_bias=True, gain=0.1, name="classifier")(x)[:, 0]


class MaskedSuperpixelCNN(nn.Module):
    """A small AlexNet on a window that is black outside the superpixel, with its place beside it.

    The place is how much of each band of rows, and of columns, the superpixel's box covers.
    In training, `shake` moves each window by up to that many pixels, and mirrors half of them.
    """

    classes: int
    width: int = 256
    priors: bool = True
    shake: int = 0

    @nn.compact
    def __call__(
        self, rgb: jax.Array, segments: jax.Array, picks: jax.Array, draws: jax.Array
    ) -> jax.Array:
        chosen, first, last, shifts = located(segments, picks, None if self.priors else draws)
        window = jax.vmap(functools.partial(cut, rgb, segments, side=_WINDOW))
        origins = (first + last + 1 - _WINDOW) // 2 - shifts
        shaking = self.shake and self.has_rng("dropout")
        if shaking:
            key = self.make_rng("dropout")
            origins += jax.random.randint(key, origins.shape, -self.shake, self.shake + 1)
        pixels, masks = window(chosen, origins)
        x = jnp.concatenate([(pixels - 110 * masks) / 64, masks], -1).astype(rgb.dtype)
        if shaking:
            mirrored = jax.random.bernoulli(self.make_rng("dropout"), shape=(len(x), 1, 1, 1))
            x = jnp.where(mirrored, x[:, :, ::-1], x)
        unit = max(1, self.width // 8)
        x = ops.max_pool(norm_relu(Conv(unit, (5, 5), 2, name="conv1")(x), "conv1_bn"))
        x = ops.max_pool(norm_relu(Conv(2 * unit, name="conv2")(x), "conv2_bn"))
        for name, units in (("conv3", 3), ("conv4", 3), ("conv5", 2)):
            x = norm_relu(Conv(units * unit, name=name)(x), f"{name}_bn")
        band = rgb.shape[1] / _BANDS
        before = [
            (edge[..., None] / band - jnp.arange(_BANDS)).clip(0, 1) for edge in (first, last + 1)
        ]
        parts = ops.max_pool(x), 6 * (before[1] - before[0])
        x = jnp.concatenate([part.reshape(*picks.shape[:2], -1) for part in parts], -1)
        # With less dropout, it learns the few superpixels of a rare class by heart.
        return _dense_head(x.astype(rgb.dtype), self.width, self.classes, dropout=0.4)


def _halve(x: jax.Array, step: int = 2) -> list[jax.Array]:
    """Four of the points in each square of `step` on the last two axes."""
    places = step // 4, step // 4 + step // 2
    return [x[..., i::step, j::step] for i in places for j in places]


class CompactSuperpixelCNN(nn.Module):
    """The encoder runs once a frame, and each of its stages is averaged over each superpixel.

    The superpixel's share in each of 8 x 8 cells joins those features. That gives the dense
    layers the location prior which fc6 has in AlexNet.
    """

    classes: int
    encoder: nn.Module
    width: int = 256
    priors: bool = True

    @nn.compact
    def __call__(
        self, rgb: jax.Array, segments: jax.Array, picks: jax.Array, draws: jax.Array
    ) -> jax.Array:
        quarters = [masks_of(part, picks).astype(jnp.float32) for part in _halve(segments, 4)]
        covers = [jax.lax.optimization_barrier(functools.reduce(jnp.add, quarters))]
        for _ in range(3):
            covers.append(
                jax.lax.optimization_barrier(functools.reduce(jnp.add, _halve(covers[-1])))
            )
        area = jnp.maximum(covers[-1].sum((2, 3))[..., None], 1)
        features = []
        for stage, (x, cover) in enumerate(zip(encode(self, rgb), covers, strict=True)):
            x = norm_relu(x, f"stage{stage}_bn")
            weights = cover.reshape(*picks.shape[:2], -1).astype(x.dtype)
            features.append(weights @ x.reshape(len(x), -1, x.shape[-1]) / area)
        place = covers[-1] if self.priors else move_all(covers[-1], covers[-1] > 0, draws)
        features.append(8 * place.reshape(*picks.shape[:2], -1) / area)
        x = jnp.concatenate(features, -1).astype(rgb.dtype)
        return _dense_head(x, self.width, self.classes, dropout=0.1)
