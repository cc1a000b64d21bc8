"""Conformal risk control of the share of objects missed."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from streetseg_jax.errors import UserError

_MARGIN = 1e-2  # keeps the deciding object found under another machine's rounding


def frames_needed(miss_rate: float) -> int:
    return max(1, math.ceil(1 / miss_rate - 1 - 1e-9))


def check_enough(frames: int, miss_rate: float) -> None:
    if frames < frames_needed(miss_rate):
        raise UserError(
            f"A miss rate of {miss_rate:g} needs at least {frames_needed(miss_rate)} frames that "
            f"hold a protected object, and this split has {frames}. Add frames or raise the rate."
        )


def conformal_bias(criticals: Sequence[Sequence[float]], miss_rate: float) -> float:
    """The smallest bias with (n * mean loss + 1) / (n + 1) <= `miss_rate`.

    `criticals` lists, for each frame, the bias above which each of its objects is found. A frame's
    loss is its share of missed objects; n counts the frames that hold one.
    """
    frames = [frame for frame in criticals if len(frame)]
    check_enough(len(frames), miss_rate)
    weights = np.concatenate([np.full(len(frame), 1 / len(frame)) for frame in frames])
    return _allow_to_miss(np.concatenate(frames), weights, miss_rate * (len(frames) + 1) - 1)


def pooled_bias(criticals: Sequence[Sequence[float]], miss_rate: float) -> float:
    """The smallest bias that misses at most this share of all the objects, as reports count."""
    values = np.concatenate(criticals)
    return _allow_to_miss(values, np.ones(len(values)), miss_rate * len(values))


def bias_for(views: Sequence[Sequence[Sequence[float]]], miss_rate: float) -> float:
    """The conformal bias on the first view of the frames, or a pooled one of any if larger."""
    return max(conformal_bias(views[0], miss_rate), *(pooled_bias(v, miss_rate) for v in views))


def curve(views: Sequence[Sequence[Sequence[float]]]) -> tuple[tuple[float, float], ...]:
    """The bias of every target that the frames are enough for, in steps of half a percent."""
    rates = [n / 200 for n in range(1, 101) if frames_needed(n / 200) <= len(views[0])]
    points = ((rate, round(bias_for(views, rate), 4)) for rate in rates)
    return tuple(point for point in points if abs(point[1]) <= 100)


def _allow_to_miss(values: np.ndarray, weights: np.ndarray, allowance: float) -> float:
    hardest_first = np.argsort(-values)
    given_up = np.searchsorted(np.cumsum(weights[hardest_first]), allowance + 1e-9, "right")
    return float(values[hardest_first[min(int(given_up), len(values) - 1)]]) + _MARGIN


def harder_copy(rgb: np.ndarray, working_height: int) -> np.ndarray:
    """The frame as dusk and a worse camera would show it: dark, flat and blurred."""
    curve = np.rint(255 * (0.05 + 0.25 * np.linspace(0, 1, 256) ** 1.2)).astype(int).tolist()
    image = Image.fromarray(rgb).point(curve * 3)
    return np.asarray(image.filter(ImageFilter.GaussianBlur(1.2 * len(rgb) / working_height)))
