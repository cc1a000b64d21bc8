"""From a frame of any size to logits: scaling, flip and multi-scale averaging, sliding windows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streetseg_jax.data.media.images import resize_image, resize_scores
from streetseg_jax.inference.options import Options

Network = Callable[[np.ndarray, tuple[int, int]], Any]  # (frame, canvas) -> logits
MAX_ASPECT = 4
# Frames run on a canvas of the next of these shapes, so few programs serve all sizes.
_ASPECTS = 3 / 4, 1, 4 / 3, 16 / 9, 2, 9 / 4, 11 / 4, 10 / 3, MAX_ASPECT


def working_size(shape: Sequence[int], working_height: int, multiple: int = 1) -> tuple[int, int]:
    """The frame at the working height, or lower where it would be over 4 times as wide."""
    scale = min(working_height / shape[0], MAX_ASPECT * working_height / shape[1])
    height, width = (_rounded(n * scale, multiple) for n in shape[:2])
    return height, width


def _rounded(length: float, multiple: int) -> int:
    return max(1, int(length / multiple + 0.5)) * multiple


def _canvas(width: int, working_height: int, multiple: int) -> tuple[int, int]:
    widths = (_rounded(aspect * working_height, multiple) for aspect in _ASPECTS)
    return _rounded(working_height, multiple), next((n for n in widths if n >= width), width)


def _slide(network: Network, frame: np.ndarray, window: int) -> np.ndarray:
    """The mean of the logits of windows that overlap by a third, at the frame's resolution."""
    total, count = np.zeros(()), np.zeros((*frame.shape[:2], 1), np.float32)
    starts = [[*range(0, n - window, 2 * window // 3), max(0, n - window)] for n in frame.shape[:2]]
    for top in starts[0]:
        for left in starts[1]:
            place = np.s_[top : top + window, left : left + window]
            coarse = np.asarray(network(frame[place], (window, window)))
            logits = resize_scores(coarse, *count[place].shape[:2])
            if not total.ndim:
                total = np.zeros((*frame.shape[:2], logits.shape[-1]), np.float32)
            total[place] += logits
            count[place] += 1
    return total / count


def frame_scorer(
    network: Network, options: Options, multiple: int = 1
) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a frame to the mean logits of its views."""
    height, scales, flip, window = options.height, options.scales, options.flip, options.window
    assert height and scales

    def view(frame: np.ndarray, working_height: int) -> np.ndarray:
        if window:
            return _slide(network, frame, window)
        return network(frame, _canvas(frame.shape[1], working_height, multiple))

    def score(rgb: np.ndarray) -> np.ndarray:
        views = []
        for scale in sorted(scales, reverse=True):
            working_height = max(1, round(scale * height))
            frame = resize_image(rgb, *working_size(rgb.shape, working_height, multiple))
            views.append(view(frame, working_height))
            if flip:
                views.append(view(frame[:, ::-1], working_height)[:, ::-1])
        if len(views) == 1:
            return views[0]
        return np.mean([resize_scores(np.asarray(x), *views[0].shape[:2]) for x in views], 0)

    return score
