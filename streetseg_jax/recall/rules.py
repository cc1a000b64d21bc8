"""Decision rules. Each is a bias on the logits, which may vary by pixel.

Biases are made at the resolution of the logits, before those are resized to the frame.
"""

from collections.abc import Sequence

import numpy as np

PRIOR_FLOOR = 1e-5
NEAR_RADIUS = 4 / 90  # of the height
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


def near_radius(height: int) -> int:
    """The neighbourhood's radius in cells of a logit map of this height."""
    return max(1, int(height * NEAR_RADIUS + 0.5))


def hold_back_far_pixels(logits: np.ndarray, protected: Sequence[int]) -> np.ndarray:
    """Lower the protected logits by how far the best pixel nearby is from being protected.

    A bias then grows the objects that the network half sees before it invents new ones. The
    penalty does not depend on the bias, so the mask still only grows with it; it is 0 near any
    pixel that is protected already, so a bias of 0 decides as the plain rule does.
    """
    planes = np.moveaxis(logits, -1, 0).copy()
    nearest = np.delete(planes, protected, 0).max(0) - planes[list(protected)].max(0)
    radius = near_radius(len(logits))
    for _ in range(2):  # a minimum filter, one axis at a time
        padded = np.pad(nearest, [(radius, radius), (0, 0)], "edge")
        nearest = np.min([padded[i : i + len(nearest)] for i in range(2 * radius + 1)], 0).T
    planes[list(protected)] -= NEAR_PENALTY * np.maximum(nearest, 0)
    return np.moveaxis(planes, 0, -1)
