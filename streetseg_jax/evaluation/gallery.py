"""The few frames and objects that a report shows."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from streetseg_jax.data.boxes import Box
from streetseg_jax.data.dataset import Example
from streetseg_jax.data.media.images import resize_image, resize_label
from streetseg_jax.recall.objects import Region

_OUTLINE = np.array([255, 230, 0], np.uint8)
_KEPT = {"typical": 3, "worst": 4, "missed": 12, "false_alarms": 12}


@dataclasses.dataclass(frozen=True)
class Exhibit:
    """A view of a frame. The highest ranks are kept."""

    rank: float
    caption: str
    example: Example
    prediction: np.ndarray
    region: Region | None = None

    def views(self, height: int) -> tuple[Example, np.ndarray]:
        """The example and the prediction at a height: whole, or around the outlined region."""
        window: Box = np.s_[0:, 0:]
        photo = self.example.image
        if self.region:
            box, shape = self.region.box, self.prediction.shape
            side = min(*shape, max(shape[0] // 6, *(int(1.6 * (s.stop - s.start)) for s in box)))
            top, left = (
                min(max((s.start + s.stop - side) // 2, 0), n - side)
                for s, n in zip(box, shape, strict=True)
            )
            window = np.s_[top : top + side, left : left + side]
            inside = np.zeros(shape, bool)
            inside[box] = self.region.inside
            outline = ndimage.binary_dilation(inside[window], iterations=1 + side // 100)
            outline &= ~inside[window]
            photo = np.where(outline[..., None], _OUTLINE, photo[window])
        size = height, min(max(1, round(height * photo.shape[1] / photo.shape[0])), 4 * height)
        truth, predicted = (
            resize_label(a[window], *size) for a in (self.example.label, self.prediction)
        )
        boxes, (rows, columns) = self.example.boxes, window
        if boxes is not None:
            corners = (boxes[:, 1:] - [columns.start, rows.start] * 2) * height / len(photo)
            boxes = np.column_stack([boxes[:, 0], corners])
        photo = resize_image(np.ascontiguousarray(photo), *size)
        return Example(self.example.name, photo, truth, boxes=boxes), predicted


class Gallery:
    def __init__(self) -> None:
        self.exhibits: dict[str, list[Exhibit]] = {kind: [] for kind in _KEPT}

    def offer(
        self,
        example: Example,
        prediction: np.ndarray,
        accuracy: float,
        missed: Sequence[Region],
        false_alarms: Sequence[Region],
    ) -> None:
        """A frame, its largest missed object and its largest false alarm."""
        example = dataclasses.replace(example, instances=None)
        if np.isfinite(accuracy):
            caption = f"{example.name}: {accuracy:.1%} of pixels right"
            drawn = accuracy * 1e6 % 1  # the low digits are as good as a random draw
            for kind, rank in (("worst", -accuracy), ("typical", drawn)):
                self.exhibits[kind].append(Exhibit(rank, caption, example, prediction))
        for kind, found in (("missed", missed), ("false_alarms", false_alarms)):
            if found:
                region = max(found, key=lambda r: r.area)
                caption = f"{example.name}: {region.area} pixels"
                self.exhibits[kind].append(
                    Exhibit(region.area, caption, example, prediction, region)
                )

    def absorb(self, other: Gallery) -> None:
        for kind, most in _KEPT.items():
            both = self.exhibits[kind] + other.exhibits[kind]
            self.exhibits[kind] = sorted(both, key=lambda exhibit: -exhibit.rank)[:most]
