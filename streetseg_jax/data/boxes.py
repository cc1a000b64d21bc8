"""The pixels of boxes, which are rows of class, left, top, right and bottom."""

from collections.abc import Sequence

import numpy as np

Box = tuple[slice, slice]


def box_slices(corners: np.ndarray, shape: Sequence[int]) -> Box:
    """The pixels of a box given as left, top, right and bottom."""
    left, top, right, bottom = (
        np.rint(corners).clip(0, [shape[1], shape[0]] * 2).astype(int).tolist()
    )
    return slice(top, max(top, bottom)), slice(left, max(left, right))


def box_mask(boxes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    mask = np.zeros(shape[:2], bool)
    for box in boxes:
        mask[box_slices(box[1:], shape)] = True
    return mask
