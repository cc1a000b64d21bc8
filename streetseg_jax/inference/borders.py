"""Labels at a frame's size on the host, with work only along the borders between classes.

Between four logits that agree on their best class, every bilinear mix agrees too.
"""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from streetseg_jax.data.media.images import linear_taps

_VALUES = 2**15  # scores of one class at a time, which fit the processor's cache


@functools.lru_cache(16)
def _cells(source: int, target: int) -> tuple[np.ndarray, ...]:
    """Along one axis: each pixel's cell, and each cell's pixel count, pixels and their weights.

    The last two are [most pixels,cells], filled up with repeats.
    """
    cell, _, weight = linear_taps(np.arange(target), source, target)
    counts = np.bincount(cell, minlength=source)
    pixels = counts.cumsum() - counts + np.minimum(np.arange(counts.max())[:, None], counts - 1)
    return cell, counts, pixels, weight[pixels]


def _best(planes: Iterable[np.ndarray], order: Sequence[int]) -> np.ndarray:
    """The class of the first highest plane."""
    pairs = zip(planes, order, strict=True)
    first, index = next(pairs)
    top, label = first.copy(), np.full(first.shape, index, np.uint8)
    for plane, index in pairs:
        label += (plane > top).view(np.uint8) * (np.uint8(index) - label)
        np.maximum(top, plane, out=top)
    return label


def decide(
    logits: np.ndarray, size: Sequence[int], protected: Sequence[int], bias: float
) -> np.ndarray:
    """uint8[H,W]. On a tie, a protected class loses."""
    height, width, classes = logits.shape
    order = sorted(range(classes), key=lambda index: index in protected)
    planes = np.empty((classes, height + 1, width + 1), np.float32)  # the edges are repeated
    planes[:, :-1, :-1] = np.moveaxis(logits, -1, 0)
    planes[:, -1] = planes[:, -2]
    planes[:, :, -1] = planes[:, :, -2]
    planes[list(protected)] += np.float32(bias)
    coarse = _best([planes[index] for index in order], order)
    (row_cells, tall, rows, down), (column_cells, wide, columns, across) = (
        _cells(old, new) for old, new in zip((height, width), size, strict=True)
    )
    own = coarse[:-1, :-1]
    labels = own.take(column_cells, 1).take(row_cells, 0)
    is_border = (own != coarse[1:, :-1]) | (own != coarse[:-1, 1:]) | (own != coarse[1:, 1:])
    cells = np.nonzero(is_border & (tall > 0)[:, None] & (wide > 0))
    step = max(1, _VALUES // (len(rows) * len(columns)))
    for start in range(0, len(cells[0]), step):
        y, x = (places[start : start + step] for places in cells)
        corners = y * (width + 1) + x + np.array([[[0], [width + 1]], [[1], [width + 2]]])
        left, right = planes.reshape(classes, -1).take(corners, 1).swapaxes(0, 1)[:, :, :, None]
        ends = (right - left) * across.take(x, 1)
        ends += left
        top, change, weight = ends[:, 0], ends[:, 1] - ends[:, 0], down.take(y, 1)[:, None]
        mixed = (change[index] * weight + top[index] for index in order)
        places = rows.take(y, 1)[:, None] * size[1] + columns.take(x, 1)
        labels.ravel()[places] = _best(mixed, order)
    return labels
