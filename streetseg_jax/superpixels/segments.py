"""SLIC superpixels, their cache, their labels and their neighbours."""

import contextlib
import hashlib
import zlib
from importlib import metadata

import numpy as np

from streetseg_jax.data.dataset import pixel_digest
from streetseg_jax.files import replacing
from streetseg_jax.runtime import cache_dir

SIZE = 256  # the method works on frames of this height and width


def slic(rgb: np.ndarray, count: int, compactness: float, smallest: float = 0.5) -> np.ndarray:
    """uint16[H,W] of about `count` connected superpixels, numbered from 0 without gaps.

    One that is under `smallest` of the mean area joins a neighbour.
    """
    from skimage import segmentation

    pixels = rgb.astype(np.float32) / 255
    ids = segmentation.slic(pixels, count, compactness, min_size_factor=smallest, start_label=0)
    return (np.cumsum(np.bincount(ids.ravel()) > 0) - 1).astype(np.uint16).take(ids)


class SegmentCache:
    """SLIC results on disk, by the frame's pixels, the settings and scikit-image's version."""

    def __init__(self, compactness: float, smallest: float = 0.5) -> None:
        self._shape, self._folder = (float(compactness), float(smallest)), cache_dir("slic")
        self._version = metadata.version("scikit-image")

    def __call__(self, rgb: np.ndarray, counts: list[int]) -> np.ndarray:
        """uint16[len(counts),H,W]."""
        digest = pixel_digest(rgb)
        return np.stack([self._segments(rgb, digest, count) for count in counts])

    def _segments(self, rgb: np.ndarray, digest: str, count: int) -> np.ndarray:
        key = repr((digest, count, self._shape, self._version))
        path = self._folder / digest[:2] / hashlib.sha256(key.encode()).hexdigest()[:24]
        with contextlib.suppress(FileNotFoundError, zlib.error):  # a damaged entry is made again
            return np.frombuffer(zlib.decompress(path.read_bytes()), "<u2").reshape(rgb.shape[:2])
        segments = slic(rgb, count, *self._shape)
        with replacing(path) as temporary:
            temporary.write_bytes(zlib.compress(segments.astype("<u2").tobytes(), 1))
        return segments


def majority_labels(segments: np.ndarray, label: np.ndarray, classes: int) -> np.ndarray:
    """Each superpixel's most frequent class. Void counts, as the class number `classes`."""
    side, count = classes + 1, int(segments.max()) + 1
    keys = segments.astype(np.int32) * side + np.minimum(label, classes)
    return np.bincount(keys.ravel(), minlength=count * side).reshape(count, side).argmax(1)


def adjacent_pairs(segments: np.ndarray) -> np.ndarray:
    """[edges,2]: each pair of superpixels that share a border, once, the lower id first."""
    count, keys = int(segments.max()) + 1, []
    for a, b in ((segments[1:], segments[:-1]), (segments[:, 1:], segments[:, :-1])):
        a, b = (side[a != b].astype(np.int64) for side in (a, b))
        keys.append(np.minimum(a, b) * count + np.maximum(a, b))
    return np.stack(np.divmod(np.unique(np.concatenate(keys)), count), 1)
