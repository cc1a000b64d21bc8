"""Networks that classify superpixels. Their masks are built on the device.

Both take frames `rgb` [B,256,256,3], their segmentations `segments` [B,S,256,256], the `picks`
[B,P,2] to classify as (segmentation, id), and uniform `draws` [B,P,2], which place each superpixel
at random when `priors` is off. Both return logits [B,P,classes].
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from streetseg_jax.kernels.pooling import resize
from streetseg_jax.models.alexnet import INPUT_SIZE, AlexNet
from streetseg_jax.models.layers import Conv, Dropout, norm_relu
from streetseg_jax.models.sfn import encode


def masks_of(segments: jax.Array, picks: jax.Array) -> jax.Array:
    """bool[B,P,H,W]."""
    chosen = jax.vmap(lambda maps, which: maps[which])(segments, picks[..., 0])
    return chosen == picks[..., 1, None, None]


def move_at_random(picture: jax.Array, mask: jax.Array, draw: jax.Array) -> jax.Array:
    """Shift [H,W,...] to any place at which its `mask` [H,W] stays inside."""
    for axis in (0, 1):
        used = mask.any(1 - axis)
        before, after = jnp.argmax(used), jnp.argmax(used[::-1])
        picture = jnp.roll(picture, (draw[axis] * (before + after + 1)).astype(int) - before, axis)
    return picture


_move_all = jax.vmap(jax.vmap(move_at_random))


class AlexNetSuperpixelCNN(nn.Module):
    """The paper's form: AlexNet on a copy of the frame that is black outside the superpixel."""

    classes: int
    width: int = 4096
    priors: bool = True

    @nn.compact
    def __call__(
        self, rgb: jax.Array, segments: jax.Array, picks: jax.Array, draws: jax.Array
    ) -> jax.Array:
        masks = masks_of(segments, picks)
        frames = rgb[:, None] * masks[..., None]
        frames = frames if self.priors else _move_all(frames, masks, draws)
        frames = resize(frames.reshape(-1, *rgb.shape[1:]), (INPUT_SIZE, INPUT_SIZE))
        fc7 = AlexNet(self.width, unpadded=True, name="encoder")(frames)[-1]
        logits = Conv(self.classes, (1, 1), use_bias=True, gain=0.01, name="classifier")(fc7)
        return logits.reshape(*picks.shape[:2], -1)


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
        place = covers[-1] if self.priors else _move_all(covers[-1], covers[-1] > 0, draws)
        features.append(8 * place.reshape(*picks.shape[:2], -1) / area)
        x = jnp.concatenate(features, -1).astype(rgb.dtype)[:, None]
        for name in ("fc6", "fc7"):
            x = norm_relu(Conv(self.width, (1, 1), name=name)(Dropout(0.1)(x)), f"{name}_bn")
        return Conv(self.classes, (1, 1), use_bias=True, gain=0.1, name="classifier")(x)[:, 0]
