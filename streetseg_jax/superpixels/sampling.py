"""The training set of superpixels, and samples that depend only on the seed and their place."""

import functools
from collections.abc import Sequence

import numpy as np

from streetseg_jax.data.augment.appearance import jitter_colours
from streetseg_jax.data.media.images import resize_image, resize_label
from streetseg_jax.data.survey import Frames, Survey
from streetseg_jax.progress import passing
from streetseg_jax.superpixels.segments import SIZE, SegmentCache, majority_labels
from streetseg_jax.superpixels.tiers import View, tiers_of
from streetseg_jax.threads import ahead

_ROW = np.dtype([("pick", np.int32, 2), ("flipped", bool), ("label", np.uint8)])


class SuperpixelSet:
    """Every training superpixel, listed by frame as (segmentation, id), flip and label."""

    def __init__(
        self,
        frames: Frames,
        survey: Survey,
        views: Sequence[View],
        majority: Sequence[int],
        cache: SegmentCache,
        cache_mb: float = 0,
    ) -> None:
        self.frames, self.classes = frames, survey.counts.shape[1]
        self._counts = list(dict.fromkeys(view.superpixels for view in views))
        self._cache = cache
        room = int(cache_mb * 2**20 / (SIZE * SIZE * (4 + 2 * len(self._counts))))
        self.frame = functools.lru_cache(room)(self._frame)

        def rows_of(index: int) -> np.ndarray:
            _, label, segments = self.frame(index)
            tiers = tiers_of(survey.counts[index] / survey.sizes[index].prod(), majority)
            parts = []
            for view in views:
                which = self._counts.index(view.superpixels)
                labels = majority_labels(segments[which], label, self.classes)
                ids = np.flatnonzero(tiers[labels] >= view.tier)
                part = np.zeros(len(ids), _ROW)
                part["pick"][:, 0], part["pick"][:, 1] = which, ids
                part["flipped"], part["label"] = view.flipped, labels[ids]
                parts.append(part)
            return np.concatenate(parts)

        self.rows = list(passing(ahead(rows_of, range(len(frames))), "Superpixels", len(frames)))

    def _frame(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The photo, the label and all segmentations, the main one first, at the method's size."""
        example = self.frames[index]
        image = resize_image(example.image, SIZE, SIZE)
        return image, resize_label(example.label, SIZE, SIZE), self._cache(image, self._counts)

    def histograms(self) -> np.ndarray:
        """[2,classes + 1]: superpixels of each class and of void, before and after augmentation."""
        rows = np.concatenate(self.rows)
        original = rows[(rows["pick"][:, 0] == 0) & ~rows["flipped"]]
        return np.stack(
            [np.bincount(r["label"], minlength=self.classes + 1) for r in (original, rows)]
        )


class SuperpixelSampler:
    """A sample is one frame and `per_frame` of its superpixels. Every listed one is as likely.

    With `any_flip`, a frame is mirrored whatever the tiers of its superpixels. A network that sees
    the whole frame needs that, or it learns that mirrored streets have no road.
    """

    def __init__(
        self, superpixels: SuperpixelSet, per_frame: int, any_flip: bool, jitter: float, seed: int
    ) -> None:
        self.superpixels, self.per_frame, self.jitter, self.seed = (
            superpixels,
            per_frame,
            jitter,
            seed,
        )
        self.any_flip = any_flip and any(rows["flipped"].any() for rows in superpixels.rows)
        self._ends = np.cumsum([len(rows) for rows in superpixels.rows])

    def __call__(self, position: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng([self.seed, 2, position])
        index = int(np.searchsorted(self._ends, rng.integers(self._ends[-1]), "right"))
        rows, flipped = self.superpixels.rows[index], rng.random() < 0.5
        if not self.any_flip:
            flipped = rng.choice(rows["flipped"])
            rows = rows[rows["flipped"] == flipped]
        rows = np.resize(rng.permutation(rows), self.per_frame)
        image, _, segments = self.superpixels.frame(index)
        if flipped:
            image, segments = image[:, ::-1], segments[..., ::-1]
        return {
            "image": jitter_colours(image, rng, self.jitter),
            "segments": segments,
            "picks": rows["pick"],
            "draws": rng.random((self.per_frame, 2), np.float32),
            "label": rows["label"],
        }
