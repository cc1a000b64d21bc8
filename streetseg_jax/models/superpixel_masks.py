"""One superpixel's mask, box and pixels, cut from a frame's segmentations on the device."""

import jax
import jax.numpy as jnp


def masks_of(segments: jax.Array, picks: jax.Array) -> jax.Array:
    """bool[B,P,H,W]."""
    chosen = jax.vmap(lambda maps, which: maps[which])(segments, picks[..., 0])
    return chosen == picks[..., 1, None, None]


def box_of(mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first and the last (row, column) of masks [...,H,W]. An empty one has (0, 0) for both."""
    used = [mask.any(axis) for axis in (-1, -2)]
    first = jnp.stack([jnp.argmax(line, -1) for line in used], -1)
    return first, jnp.stack([(line * jnp.arange(line.shape[-1])).max(-1) for line in used], -1)


def random_shift(mask: jax.Array, draw: jax.Array) -> jax.Array:
    """(down, right) to any place at which the mask stays inside, by a uniform `draw` [...,2]."""
    first, last = box_of(mask)
    return (draw * (jnp.array(mask.shape[-2:]) - (last - first))).astype(int) - first


def move_at_random(picture: jax.Array, mask: jax.Array, draw: jax.Array) -> jax.Array:
    return jnp.roll(picture, random_shift(mask, draw), (0, 1))


move_all = jax.vmap(jax.vmap(move_at_random))


def cut(
    rgb: jax.Array, segments: jax.Array, pick: jax.Array, origin: jax.Array, side: int
) -> tuple[jax.Array, jax.Array]:
    """A square that is black outside one superpixel, and its mask.

    `pick` is (frame, segmentation, id). The square may reach past the frame.
    """
    rgb, segments = jnp.asarray(rgb), jnp.asarray(segments)
    places = origin[:, None] + jnp.arange(side)
    inside = places.clip(0, jnp.array(rgb.shape[1:3])[:, None] - 1)
    rows, columns = inside[0, :, None], inside[1]
    is_real = (places == inside)[0, :, None] & (places == inside)[1]
    mask = (is_real & (segments[pick[0], pick[1], rows, columns] == pick[2]))[..., None]
    return rgb[pick[0], rows, columns] * mask, mask


def located(
    segments: jax.Array, picks: jax.Array, draws: jax.Array | None
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """For all B x P superpixels: the pick as `cut` takes it, the box's corners, and a shift.

    With `draws`, the shift is random and the box is the shifted one.
    """
    masks = masks_of(segments, picks)
    first, last = box_of(masks)
    shift = jnp.zeros_like(first) if draws is None else random_shift(masks, draws)
    frames = jnp.repeat(jnp.arange(len(picks)), picks.shape[1])
    first, last, shift = (x.reshape(-1, 2) for x in (first + shift, last + shift, shift))
    return jnp.column_stack([frames, picks.reshape(-1, 2)]), first, last, shift
