"""A frozen DINOv2's features of whole frames, which training computes once and keeps on disk."""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from streetseg_jax.arrays import FROZEN, Arrays
from streetseg_jax.data.augment.crops import CropSampler, Window
from streetseg_jax.data.dataset import pixel_digest
from streetseg_jax.data.media.images import linear_taps, resize_image
from streetseg_jax.files import replacing
from streetseg_jax.inference.frames import working_size
from streetseg_jax.models.encoders import find_encoder
from streetseg_jax.models.encoders.dinov2 import PATCH
from streetseg_jax.progress import progress
from streetseg_jax.runtime import cache_dir, frames_in_flight
from streetseg_jax.threads import ahead

_PIXELS = 12  # of the network's frame, a patch: the backbone sees it a sixth larger


class PatchFeatures:
    """float16[rows,columns,2 x width], from the last block and the one a quarter earlier."""

    def __init__(self, backbone: str, frozen: Arrays) -> None:
        module = find_encoder(backbone).make()
        weights = {name.rpartition("/")[2]: array for name, array in frozen.items()}
        blocks = -(-3 * module.depth // 4), module.depth

        def features(weights: Arrays, rgb: jax.Array) -> jax.Array:
            maps: Any = module.apply({FROZEN: weights}, rgb[None], blocks, method="patches")
            return jnp.concatenate(maps, -1)[0].astype(jnp.float16)

        self._weights, self._compute = jax.device_put(weights), jax.jit(features)
        digest = hashlib.sha256(weights["projection_kernel"].tobytes()).hexdigest()[:16]
        self._folder, self._lock = cache_dir("features") / f"{backbone}-{digest}", threading.Lock()

    def _path(self, frame: np.ndarray) -> Path:
        return self._folder / f"{pixel_digest(frame)}.npy"

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Of a frame at its working size. Those that training has kept are not computed again."""
        with contextlib.suppress(OSError, ValueError, EOFError):
            return np.load(self._path(frame), mmap_mode="r")
        height, width = (max(1, round(n / _PIXELS)) * PATCH for n in frame.shape[:2])
        scaled = Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC)
        with self._lock:
            return np.asarray(self._compute(self._weights, np.asarray(scaled)))

    def _keep(self, frame: np.ndarray) -> Path:
        features, path = self(frame), self._path(frame)
        if not isinstance(features, np.memmap):
            with replacing(path) as temporary:
                np.save(temporary, features)
        return path

    def guide(self, sampler: CropSampler) -> Callable[[int, Window], dict[str, np.ndarray]]:
        """For each crop, the patches under it, and the matrices that carry them to its stride 8."""

        def keep(index: int) -> Path:
            rgb = sampler.frames[index].image
            return self._keep(resize_image(rgb, *working_size(rgb.shape, sampler.height, 4)))

        count = len(sampler.frames)
        kept = ahead(keep, range(count), frames_in_flight())
        paths = list(progress(kept, "Backbone", count, "photo"))
        side = int(sampler.crop / sampler.augmentation.min_scale / _PIXELS) + 3
        centres = (np.arange(-(-sampler.crop // 8)) + 0.5) * 8 / sampler.crop

        def guide(index: int, window: Window) -> dict[str, np.ndarray]:
            features, starts, matrices = np.load(paths[index], mmap_mode="r"), [], []
            for (first, last), length in zip(window, features.shape, strict=False):
                places = (first + centres * (last - first)) * length - 0.5
                low, high, weight = (x[:, None] for x in linear_taps(places, length, length))
                starts.append(int(low.min()))
                taps = starts[-1] + np.arange(side)
                matrices.append((taps == low) * (1 - weight) + (taps == high) * weight)
            part = features[starts[0] : starts[0] + side, starts[1] : starts[1] + side]
            patches = np.zeros((side, side, part.shape[2]), np.float16)
            patches[: part.shape[0], : part.shape[1]] = part
            return {"patches": patches, "rows": matrices[0], "columns": matrices[1]}

        return guide
