"""AlexNet's first two stages on masked frames, computed only where they differ from black ones.

From pool2 on, a superpixel reaches most of the map, so there is little left to save.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from streetseg_jax.data.media.images import linear_taps
from streetseg_jax.models import ops
from streetseg_jax.models.alexnet import INPUT_SIZE, centred, unpadded_conv1, unpadded_pool
from streetseg_jax.models.superpixel_masks import cut, located

_CELLS, _STRIDE, _FIELD = 27, 8, 19  # of pool1: a side, and each cell's step and reach in pixels
_SIDES = 6, 10, _CELLS  # of the windows that are compiled, in those cells
_CHUNK = 4  # superpixels that share a size of window


def _finish(x: jax.Array) -> jax.Array:
    return unpadded_pool(ops.local_response_norm(ops.relu(x)))


def _pool1(params: Any, rgb: jax.Array) -> jax.Array:
    return _finish(unpadded_conv1(functools.partial(ops.conv, **params, stride=4), centred(rgb)))


def _scaled_window(
    rgb: jax.Array,
    segments: jax.Array,
    pixels: int,
    pick: jax.Array,
    origin: jax.Array,
    shift: jax.Array,
) -> jax.Array:
    """A square of the masked frame as it is after scaling to `INPUT_SIZE`."""
    size = rgb.shape[1]
    span = min(size, pixels * size // INPUT_SIZE + 3)
    low, high, weight = linear_taps(origin[:, None] + jnp.arange(pixels), size, INPUT_SIZE)
    taps = (low[:, :1] + jnp.arange(span))[:, None]
    low, high, weight = low[..., None], high[..., None], weight[..., None]
    rows, columns = ((taps == low) * (1 - weight) + (taps == high) * weight).astype(rgb.dtype)
    picture = cut(rgb, segments, pick, low[:, 0, 0] - shift, span)[0]
    return jnp.moveaxis(rows @ jnp.moveaxis(picture, -1, 0) @ columns.T, 0, -1)


def _paste(base: jax.Array, patches: jax.Array, origins: jax.Array) -> jax.Array:
    return jax.vmap(lambda x, at: lax.dynamic_update_slice(base, x, (*at, 0)))(patches, origins)


def masked_pool2(
    params: Any, rgb: jax.Array, segments: jax.Array, picks: jax.Array, draws: jax.Array | None
) -> jax.Array:
    """[B x P,13,13,256]: pool2 of each superpixel's masked frame, given AlexNet's `params`."""
    picks, first, last, shifts = located(segments, picks, draws)
    scale = INPUT_SIZE / rgb.shape[1]
    first = jnp.ceil(((first - 0.5) * scale + 0.5 - _FIELD) / _STRIDE).astype(int).clip(0)
    last = (((last + 1.5) * scale - 0.5) // _STRIDE).astype(int).clip(max=_CELLS - 1)
    sizes = jnp.searchsorted(jnp.array(_SIDES), (last - first + 1).max(1))

    conv2 = functools.partial(ops.conv, kernel=params["conv2"]["kernel"], groups=2)
    black1 = _pool1(params["conv1"], jnp.zeros((1, _FIELD, _FIELD, 3), rgb.dtype))
    everywhere = jnp.broadcast_to(black1, (1, _CELLS, _CELLS, black1.shape[-1]))
    black_sums = conv2(everywhere, bias=params["conv2"]["bias"])
    black2 = _finish(black_sums)[0]

    def pool2(side: int, picks: jax.Array, first: jax.Array, shifts: jax.Array) -> jax.Array:
        origins = first.clip(max=_CELLS - side)
        window = functools.partial(_scaled_window, rgb, segments, _STRIDE * (side - 1) + _FIELD)
        pixels = jax.vmap(window)(picks, _STRIDE * origins, shifts)
        change = _pool1(params["conv1"], pixels) - black1
        # conv2 is linear, so the change's own sums add to the black frame's.
        pooled = min(len(black2), (side + 7) // 2)
        places, wide = ((origins - 3) // 2).clip(0, len(black2) - pooled), 2 * pooled + 1
        zeros = jnp.zeros((wide, wide, change.shape[-1]), change.dtype)
        sums = conv2(_paste(zeros, change, origins - 2 * places))
        under = jax.vmap(lambda at: lax.dynamic_slice(black_sums[0], (*at, 0), sums.shape[1:]))
        return _paste(black2, _finish(sums + under(2 * places)), places)

    # Without the checkpoints, every chunk would keep room for the largest window's maps.
    branches = [jax.checkpoint(functools.partial(pool2, side)) for side in _SIDES]
    order = jnp.argsort(sizes)
    spare = -len(order) % _CHUNK
    chunks = jnp.pad(order, (spare, 0), "edge").reshape(-1, _CHUNK)
    maps = lax.map(
        lambda i: lax.switch(sizes[i[-1]], branches, picks[i], first[i], shifts[i]), chunks
    )
    return maps.reshape(-1, *black2.shape)[spare + jnp.argsort(order)]
