"""Decision rules. Each is a bias on the logits, which may vary by pixel.

Biases are made at the resolution of the logits, before those are resized to the frame.
"""

import functools
from collections.abc import Sequence

import numpy as np

PRIOR_FLOOR = 1e-5
NEAR_PENALTY = 3.0


def location_priors(counts: np.ndarray, frames: int) -> np.ndarray:
    """[h,w,classes]: the share of frames with each class at each place, smoothed and floored."""
    from scipy import ndimage

    sigma = 40 / 2048 * counts.shape[1]
    smooth = ndimage.gaussian_filter(counts / frames, (sigma, sigma, 0), mode="nearest")
    return np.maximum(smooth, PRIOR_FLOOR).astype(np.float32)


def likelihood_bias(priors: np.ndarray, softening: float) -> np.ndarray:
    """The maximum-likelihood rule: -log((1 - a) + a * prior). It is literal at a = 1."""
    return -np.log(1 - softening + softening * priors)


def near_radii(height: int) -> tuple[int, int, int]:
    """In cells of a logit map: the patch's radii down and across, and the neighbourhood's."""
    return int(height / 30 + 0.5), int(height / 90 + 0.5), max(1, int(height / 13 + 0.5))


def _slide(x: np.ndarray, radii: Sequence[int], combine: np.ufunc, fill: float) -> np.ndarray:
    """Combine the values in a window around each cell, one axis at a time."""
    for radius in radii:
        padded = np.pad(x, [(radius, radius), (0, 0)], constant_values=fill)
        x = functools.reduce(combine, (padded[i : i + len(x)] for i in range(2 * radius + 1))).T
    return x


def hold_back_far_pixels(logits: np.ndarray, protected: Sequence[int]) -> np.ndarray:
    """Lower the protected logits by how far the best patch nearby is from being protected.

    The patch is upright and as large as a distant person, so a speck is no evidence. A bias then
    grows the objects that the network half sees before it invents new ones. The penalty does not
    depend on the bias, so the mask still only grows with it.
    """
    planes = np.moveaxis(logits, -1, 0).copy()
    gap = np.delete(planes, protected, 0).max(0) - planes[list(protected)].max(0)
    *patch, radius = near_radii(len(logits))
    gap = _slide(gap, patch, np.add, 0) / _slide(np.ones_like(gap), patch, np.add, 0)
    nearest = _slide(gap, (radius, radius), np.minimum, np.inf)
    planes[list(protected)] -= NEAR_PENALTY * np.maximum(nearest, 0)
    return np.moveaxis(planes, 0, -1)
