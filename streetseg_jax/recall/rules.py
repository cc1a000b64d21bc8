"""Decision rules. Each is a bias on the logits, which may vary by pixel.

Biases are made at the resolution of the logits, before those are resized to the frame.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streetseg_jax.arrays import Arrays

PRIOR_FLOOR = 1e-5


def location_priors(counts: np.ndarray, frames: int, aspect: float) -> np.ndarray:
    """[h,w,classes]: the share of frames with each class at each place, smoothed and floored.

    The smoothing is round on frames that are `aspect` times as wide as they are high.
    """
    from scipy import ndimage

    down, across = 40 / 2048 * np.array(counts.shape[:2]) * (aspect, 1)
    smooth = ndimage.gaussian_filter(counts / frames, (down, across, 0), mode="nearest")
    return np.maximum(smooth, PRIOR_FLOOR).astype(np.float32)


def likelihood_bias(assets: Arrays, softening: float) -> np.ndarray:
    """The maximum-likelihood rule: -log((1 - a) + a * prior). It is literal at a = 1.

    Class weights in training already correct for the prior, so those that a run has stored go.
    """
    return -np.log((1 - softening + softening * assets["priors"]) * assets.get("class_weights", 1))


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


def _slide(x: Any, radii: Sequence[int], combine: Callable[[Any, Any], Any], fill: float) -> Any:
    """Combine the values in a window around each cell, one axis at a time."""
    for radius in radii:
        padded = x.__array_namespace__().pad(x, [(radius, radius), (0, 0)], constant_values=fill)
        x = functools.reduce(combine, (padded[i : i + len(x)] for i in range(2 * radius + 1))).T
    return x


def hold_back(logits: Any, protected: Sequence[int], focus: Focus) -> Any:
    """Lower the protected logits where no patch nearby is a person, and around those that are.

    A speck is then no evidence, and a bias brings up people that the network half sees without
    swelling them into blobs. The penalty is the same at every bias, so the mask only grows with it.
    """
    xp = logits.__array_namespace__()  # NumPy's, or JAX's
    planes = list(xp.moveaxis(logits, -1, 0))
    inside, outside = (
        functools.reduce(xp.maximum, (p for i, p in enumerate(planes) if (i in protected) == side))
        for side in (True, False)
    )
    gap, (patch, around) = outside - inside, focus.radii(len(logits))
    mean = _slide(gap, patch, xp.add, 0) / _slide(xp.ones_like(gap), patch, xp.add, 0)
    doubt = xp.maximum(_slide(mean, around, xp.minimum, np.inf), 0)
    penalty = focus.doubt * doubt + focus.halo * xp.maximum(gap - doubt - focus.margin, 0)
    held = [plane - penalty if i in protected else plane for i, plane in enumerate(planes)]
    return xp.moveaxis(xp.stack(held), 0, -1)
