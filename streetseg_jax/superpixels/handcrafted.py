"""SuperParsing's scene features: a SIFT spatial pyramid, colour GIST and a colour histogram."""

import functools
from collections.abc import Iterable

import numpy as np

from streetseg_jax.data.media.images import resize_image

WORDS = 200
_GIST_SIZE = 64


def dense_sift(rgb: np.ndarray) -> np.ndarray:
    """[rows,columns,128]: 4 x 4 cells of 8 orientations, for 16-pixel patches 8 pixels apart."""
    dy, dx = np.gradient(rgb @ np.array([0.299, 0.587, 0.114], np.float32))
    angle, strength = np.arctan2(dy, dx) * (4 / np.pi), np.hypot(dy, dx)
    low = np.floor(angle)
    rows, columns = (n // 4 for n in angle.shape)
    cell = (np.arange(4 * rows)[:, None] // 4 * columns + np.arange(4 * columns) // 4) * 8
    votes = sum(
        np.bincount(
            (cell + (low.astype(int) + step) % 8).ravel(),
            (strength * share).ravel(),
            rows * columns * 8,
        )
        for step, share in ((0, 1 - angle + low), (1, angle - low))
    )
    cells = np.reshape(votes, (rows, columns, 8)).astype(np.float32)
    patches = np.lib.stride_tricks.sliding_window_view(cells, (4, 4), (0, 1))[::2, ::2]
    patches = patches.reshape(*patches.shape[:2], 128)
    # The floor keeps the noise in flat patches small.
    patches = np.minimum(
        patches / np.maximum(np.linalg.norm(patches, axis=-1, keepdims=True), 64), 0.2
    )
    return patches / np.maximum(np.linalg.norm(patches, axis=-1, keepdims=True), 0.5)


def _nearest_word(descriptors: np.ndarray, words: np.ndarray) -> np.ndarray:
    return (np.square(words).sum(1) - 2 * descriptors @ words.T).argmin(-1)


def learn_words(images: Iterable[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """[200,128] by k-means on a sample of each image's descriptors."""
    sample = np.concatenate([rng.choice(dense_sift(rgb).reshape(-1, 128), 300) for rgb in images])
    words = rng.choice(sample, WORDS, replace=False)
    for _ in range(12):
        members = np.eye(WORDS, dtype=np.float32)[_nearest_word(sample, words)].T
        words = (members @ sample + words) / (members.sum(1, keepdims=True) + 1)
    return words


def spatial_pyramid(rgb: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Word histograms over 1, 4 and 16 cells, weighted 1/4, 1/4 and 1/2: 4,200 values."""
    found = _nearest_word(dense_sift(rgb), words)
    rows, columns = (np.arange(n) * 4 // n for n in found.shape)
    keys = (rows[:, None] * 4 + columns) * WORDS + found
    fine = np.bincount(keys.ravel(), minlength=16 * WORDS).reshape(2, 2, 2, 2, WORDS) / found.size
    levels = fine.sum((0, 1, 2, 3)) / 4, fine.sum((1, 3)) / 4, fine / 2
    return np.concatenate([level.ravel() for level in levels])


@functools.cache
def _gabor_filters() -> np.ndarray:
    """Transfer functions for 8, 8 and 4 orientations at three scales."""
    fy, fx = np.meshgrid(*[np.fft.fftfreq(_GIST_SIZE)] * 2, indexing="ij")
    filters = []
    for scale, orientations in enumerate((8, 8, 4)):
        radial = 3.5 * (np.hypot(fy, fx) / (0.3 / 1.85**scale) - 1) ** 2
        for turn in np.arange(orientations) * np.pi / orientations:
            angle = (np.arctan2(fy, fx) + turn + np.pi) % (2 * np.pi) - np.pi
            filters.append(np.exp(-radial - np.pi * orientations**2 / 32 * angle**2))
    return np.array(filters, np.float32)


def gist(rgb: np.ndarray) -> np.ndarray:
    """The mean response of 20 filters in 4 x 4 cells of each colour channel: 960 values."""
    planes = np.log1p(resize_image(rgb, _GIST_SIZE, _GIST_SIZE).astype(np.float32)).transpose(
        2, 0, 1
    )
    planes = (planes - planes.mean((1, 2), keepdims=True)) / (planes.std() + 0.2)
    responses = np.abs(np.fft.ifft2(np.fft.fft2(planes)[:, None] * _gabor_filters()))
    return responses.reshape(60, 4, _GIST_SIZE // 4, 4, -1).mean((2, 4)).ravel()


def colour_histogram(rgb: np.ndarray) -> np.ndarray:
    """Eight bins for each channel: 24 values."""
    return (
        np.bincount((rgb // 32 + np.array([0, 8, 16], np.uint8)).ravel(), minlength=24) / rgb.size
    )


def describe_scene(rgb: np.ndarray, words: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "pyramid": spatial_pyramid(rgb, words),
        "gist": gist(rgb),
        "colours": colour_histogram(rgb),
    }
