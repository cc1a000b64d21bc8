"""Split a blob of people who touch, at the dips between their heads."""

import numpy as np

from streetseg_jax.recall.objects import Region

_DIP = 0.1  # of the lower neighbour's height
_NARROWEST = 0.17  # a person's width over their height


def _part(region: Region, start: int, stop: int) -> Region:
    inside, (rows, columns) = region.inside[:, start:stop], region.box
    top, bottom = np.flatnonzero(inside.any(1))[[0, -1]].tolist()
    box = np.s_[
        rows.start + top : rows.start + bottom + 1, columns.start + start : columns.start + stop
    ]
    return Region(box, inside[top : bottom + 1])


def split_neighbours(region: Region, smallest: float) -> list[Region]:
    """Side by side, from left to right. No part is smaller than `smallest` pixels."""
    height, width = region.inside.shape
    outline, areas = height - region.inside.argmax(0), region.inside.sum(0).cumsum()
    heads = np.minimum(np.maximum.accumulate(outline), np.maximum.accumulate(outline[::-1])[::-1])
    room = np.minimum(np.arange(width), np.arange(width)[::-1])
    fits = (room >= _NARROWEST * heads) & (np.minimum(areas, areas[-1] - areas) >= smallest)
    dips = np.where(fits & (heads - outline >= np.maximum(2, _DIP * heads)), heads - outline, 0)
    if not dips.any():
        return [region]
    deepest = np.flatnonzero(dips == dips.max())
    first = np.split(deepest, np.flatnonzero(np.diff(deepest) > 1) + 1)[0]
    cut = int(first[len(first) // 2])
    halves = _part(region, 0, cut), _part(region, cut, width)
    return [person for half in halves for person in split_neighbours(half, smallest)]
