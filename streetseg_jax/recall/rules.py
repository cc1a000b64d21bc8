"""Decision rules. Each is a bias on the logits, which may vary by pixel.

Biases are made at the resolution of the logits, before those are resized to the frame.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

PRIOR_FLOOR = 1e-5


def location_priors(counts: np.ndarray, frames: int) -> np.ndarray:
    """[h,w,classes]: the share of frames with each class at each place, smoothed and floored."""
    from scipy import ndimage

    sigma = 40 / 2048 * counts.shape[1]
    smooth = ndimage.gaussian_filter(counts / frames, (sigma, sigma, 0), mode="nearest")
    return np.maximum(smooth, PRIOR_FLOOR).astype(np.float32)


def likelihood_bias(priors: np.ndarray, softening: float) -> np.ndarray:
    """The maximum-likelihood rule: -log((1 - a) + a * prior). It is literal at a = 1."""
    return -np.log(1 - softening + softening * priors)


@dataclasses.dataclass(frozen=True)
class Focus:
    """How a bias is held back. Radii, down and across, are shares of the frame's height."""

    patch: tuple[float, float]  # over which the gap is averaged: upright, like a distant person
    around: tuple[float, float]  # within which the best patch is taken
    doubt: float = 3.0  # weighs how far that patch is from being a person
    halo: float = 0.0  # weighs how far a pixel is behind that patch
    margin: float = 0.0  # how far behind it may be for free

    def radii(self, rows: int) -> tuple[list[int], list[int]]:
        """Of the patch and of its surroundings, in cells of a logit map."""
        patch, around = (
            [int(rows * r + 0.5) for r in radii] for radii in (self.patch, self.around)
        )
        return patch, [max(1, radius) for radius in around]


# Stored biases rest on these numbers, so a change needs a new name.
FOCUS = {
    "focused": Focus((1 / 30, 0), (1 / 45, 1 / 30), halo=3.0, margin=1.5),
    "near": Focus((1 / 30, 1 / 90), (1 / 13, 1 / 13)),
}


def _slide(x: np.ndarray, radii: Sequence[int], combine: np.ufunc, fill: float) -> np.ndarray:
    """Combine the values in a window around each cell, one axis at a time."""
    for radius in radii:
        padded = np.pad(x, [(radius, radius), (0, 0)], constant_values=fill)
        x = functools.reduce(combine, (padded[i : i + len(x)] for i in range(2 * radius + 1))).T
    return x


def hold_back(logits: np.ndarray, protected: Sequence[int], focus: Focus) -> np.ndarray:
    """Lower the protected logits where no patch nearby is a person, and around those that are.

    A speck is then no evidence, and a bias brings up people that the network half sees without
    swelling them into blobs. The penalty is the same at every bias, so the mask only grows with it.
    """
    planes = np.moveaxis(logits, -1, 0).copy()
    gap = np.delete(planes, protected, 0).max(0) - planes[list(protected)].max(0)
    patch, around = focus.radii(len(logits))
    mean = _slide(gap, patch, np.add, 0) / _slide(np.ones_like(gap), patch, np.add, 0)
    doubt = np.maximum(_slide(mean, around, np.minimum, np.inf), 0)
    behind = np.maximum(gap - doubt - focus.margin, 0)
    planes[list(protected)] -= focus.doubt * doubt + focus.halo * behind
    return np.moveaxis(planes, 0, -1)
