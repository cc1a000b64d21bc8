"""Protected objects: which are found, which are missed, and which are false alarms."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from streetseg_jax.data.boxes import Box, box_mask, box_slices
from streetseg_jax.data.dataset import Example
from streetseg_jax.data.labels import VOID, canonical
from streetseg_jax.data.mapping import ClassMapping

_EIGHT = np.ones((3, 3))


def smallest_object(shape: Sequence[int]) -> float:
    """50 pixels at 480x360, scaled with the area."""
    return 50 * shape[0] * shape[1] / (480 * 360)


def mask_of(labels: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    mask = np.zeros(labels.shape, bool)
    for index in classes:
        mask |= labels == index
    return mask


@dataclasses.dataclass(frozen=True)
class Region:
    box: Box
    inside: np.ndarray  # bool, of the box's shape
    parts: int = 2  # it is found when one in so many of its pixels are

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.inside))

    def of(self, array: np.ndarray) -> np.ndarray:
        """The array's values in this region."""
        return array[self.box][self.inside]

    def critical_bias(self, margin: np.ndarray) -> float:
        """The bias above which the region is found."""
        values = self.of(margin)
        middle = (len(values) - 1) // self.parts
        return float(np.partition(values, middle)[middle])


def regions(ids: np.ndarray, smallest: float = 0) -> list[Region]:
    """The regions of the ids 1, 2, 3 ... that are large enough."""
    areas = np.bincount(ids[ids > 0])
    return [
        Region(box, ids[box] == number)
        for number, box in enumerate(ndimage.find_objects(ids), 1)
        if box and areas[number] >= smallest
    ]


def components(mask: np.ndarray) -> list[Region]:
    """The 8-connected components that are large enough to count as objects."""
    rows = np.flatnonzero(mask.any(1))
    if not len(rows):
        return []
    top = int(rows[0])  # people fill a band of the frame, and only that is searched
    found = regions(ndimage.label(mask[top : rows[-1] + 1], _EIGHT)[0], smallest_object(mask.shape))
    return [
        Region((slice(r.box[0].start + top, r.box[0].stop + top), r.box[1]), r.inside)
        for r in found
    ]


def instance_ids(label: np.ndarray, instances: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Instances inside a mask, numbered from 1. An id that several classes use is split."""
    within = within & (instances != 0)
    ids = np.zeros(label.shape, np.int32)
    keys = instances[within].astype(np.int64) * 256 + label[within]
    ids[within] = np.unique(keys, return_inverse=True)[1] + 1
    return ids


def excusing_classes(mapping: ClassMapping) -> list[int]:
    """The data's classes in whose boxes a person is no false alarm: people and their cycles."""
    names = map(canonical, mapping.data.names)
    return mapping.people + [i for i, name in enumerate(names) if name in ("bicycle", "motorcycle")]


class Truth:
    """A frame's protected objects: its instances or else its components, and its boxes."""

    def __init__(self, example: Example, mapping: ClassMapping) -> None:
        label, boxes = example.label, example.boxes
        self.mask = mask_of(label, mapping.people)
        self.labelled = mapping.truth.take(label) != VOID
        self._smallest = smallest_object(label.shape)
        if example.instances is None:
            self.objects = components(self.mask)
        else:
            self.objects = regions(
                instance_ids(label, example.instances, self.mask), self._smallest
            )
            self.objects += components(self.mask & (example.instances == 0))  # crowds
        self.has_boxes = boxes is not None
        if boxes is not None:
            for corners in boxes[np.isin(boxes[:, 0], mapping.people), 1:]:
                box = box_slices(corners, label.shape)
                if self.mask[box].size >= max(2 * self._smallest, 1):
                    self.objects.append(Region(box, np.ones_like(self.mask[box]), parts=4))
            self.mask |= box_mask(
                boxes[np.isin(boxes[:, 0], excusing_classes(mapping))], label.shape
            )
            # Boxes alone say of every pixel whether a person may be there.
            self.labelled |= box_mask(boxes, label.shape) | (label == VOID).all()

    def missed(self, predicted: np.ndarray) -> list[bool]:
        """For each object, whether too little of it lies in the predicted mask."""
        return [o.parts * int(np.count_nonzero(o.of(predicted))) < o.area for o in self.objects]

    def false_alarms(self, predicted: np.ndarray) -> list[Region]:
        """Predicted components of an object's size that overlap no protected pixel."""
        return [r for r in components(predicted & self.labelled) if not r.of(self.mask).any()]

    def count_false_alarms(self, predicted: np.ndarray) -> int:
        """`len(false_alarms(predicted))`, fast enough for every point of a curve."""
        predicted = predicted & self.labelled
        rows, columns = predicted.any(1), predicted.any(0)
        if not rows.any():
            return 0
        for kept in (rows, columns):
            kept[1:] |= kept[:-1]  # one empty line is as good a gap as many
        predicted, true = (mask[rows].compress(columns, 1) for mask in (predicted, self.mask))
        ids = ndimage.label(predicted, _EIGHT)[0]
        areas = np.bincount(ids[predicted])
        areas[ids[true]] = 0
        return int((areas[1:] >= max(self._smallest, 1)).sum())
