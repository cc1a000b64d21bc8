"""One frame's result. What is costly in it is made when it is asked for."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.media.images import linear_taps, resize_scores
from streetseg_jax.data.rendering import overlay
from streetseg_jax.errors import UserError

_MAX_PROBABILITIES = 2**30


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def full_probabilities(logits: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if size[0] * size[1] * logits.shape[-1] > _MAX_PROBABILITIES:
        raise UserError(
            f"Probabilities of {size[1]}x{size[0]} pixels and {logits.shape[-1]} classes are past "
            f"the limit of {_MAX_PROBABILITIES:,} values. Scale the frame down."
        )
    result = np.empty((size[0], size[1], logits.shape[-1]), np.float32)
    low, high, weight = linear_taps(np.arange(size[0]), len(logits), size[0])
    for top in range(0, size[0], 32):  # in bands, so that only the result is large
        band = slice(top, top + 32)
        rows = logits[low[band]]
        rows = rows + (logits[high[band]] - rows) * weight[band, None, None]
        result[band] = softmax(resize_scores(rows, len(rows), size[1]))
    return result


@dataclasses.dataclass
class Result:
    image: np.ndarray  # uint8[H,W,3]
    labels: np.ndarray  # uint8[H,W]
    scores: Any  # `logits`, which may still lie on an accelerator
    classes: LabelSpace
    path: Path | None = None  # of the photo or the video
    index: int = 0  # of the frame in its video or iterable
    seconds: float | None = None  # into the video

    @functools.cached_property
    def logits(self) -> np.ndarray:
        """float32[h,w,classes], coarse and before any bias."""
        return np.asarray(self.scores)

    def probabilities(self) -> np.ndarray:
        """float32[H,W,classes]. A calibrated bias moves the labels and not these."""
        return full_probabilities(self.logits, self.labels.shape)

    @functools.cached_property
    def objects(self) -> list[dict[str, Any]]:
        """The protected objects: class, box (left, top, right, bottom), area and confidence."""
        from streetseg_jax.recall.neighbours import split_neighbours
        from streetseg_jax.recall.objects import components, mask_of, smallest_object

        protected, shape, found = list(self.classes.protected), self.labels.shape, []
        for blob in components(mask_of(self.labels, protected)):
            for region in split_neighbours(blob, smallest_object(shape)):
                (rows, columns), pixels = region.box, np.nonzero(region.inside)
                step = slice(None, None, 1 + region.area // 2000)
                cells = (
                    (2 * (places[step] + side.start) + 1) * coarse // (2 * fine)
                    for places, side, coarse, fine in zip(
                        pixels, region.box, self.logits.shape, shape, strict=False
                    )
                )
                belief = softmax(self.logits[*cells])[:, protected].sum(1).mean()
                found.append(
                    {
                        "class": self.classes.names[np.bincount(region.of(self.labels)).argmax()],
                        "box": [columns.start, rows.start, columns.stop, rows.stop],
                        "area": region.area,
                        "confidence": round(float(belief), 4),
                    }
                )
        return found

    def overlay(self) -> np.ndarray:
        """uint8[H,W,3]: the frame, tinted, with a box and an id on each tracked person."""
        tracked = [item for item in vars(self).get("objects", ()) if "track" in item]
        tags = [(item["box"], str(item["track"])) for item in tracked]
        return overlay(self.image, self.labels, self.classes, tags)
