"""A teacher's logits as labels, corrected by whatever boxes the photo has."""

import numpy as np

from streetseg_jax.data.boxes import box_mask, box_slices
from streetseg_jax.data.labels import VOID, canonical
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.media.images import resize_scores
from streetseg_jax.recall.objects import excusing_classes

CONFIDENCE = 0.6  # below it, a pixel is left void
_FILL = 0.45  # of its box, that a person covers at least
_THINGS = "car", "truck", "bus", "train", "motorcycle", "bicycle"


def _raise_people(planes: np.ndarray, boxes: np.ndarray, mapping: ClassMapping) -> None:
    """In each person's box, raise their class until it wins a person's share of the box.

    The raise fades towards the box's sides and corners, where a person seldom is.
    """
    people = list(mapping.labels.protected)
    others = np.delete(np.arange(len(planes)), people)
    before = planes[people].copy()
    for box in boxes[np.argsort(-(boxes[:, 3] - boxes[:, 1]) * (boxes[:, 4] - boxes[:, 2]))]:
        window = box_slices(box[1:], planes.shape[1:])
        best = before[:, *window].max(0)
        if not best.size:
            continue
        down, across = (np.linspace(-1, 1, 2 * n + 1)[1::2] for n in best.shape)
        edge = 2 * across**2 + down[:, None] ** 4
        lead = best - planes[:, *window][others].max(0)
        # Two more than is needed to win, so that the pixels are confident enough to be kept.
        wanted = lead - edge >= np.quantile(lead - edge, 1 - _FILL)
        own = planes[mapping.truth[int(box[0])]][window]
        raised = np.where(wanted, best - np.minimum(lead - 2, 0), best)
        planes[people, *window] = -np.inf
        own[:] = raised


def _raise_vehicles(planes: np.ndarray, boxes: np.ndarray, mapping: ClassMapping) -> None:
    """In the middle of its box, a vehicle wins where it is a close second, as a lorry's side is."""
    middles = boxes.copy()
    middles[:, 1:] += 0.12 * (boxes[:, [3, 4, 1, 2]] - boxes[:, 1:])
    classes = mapping.truth.take(boxes[:, 0].astype(int))
    for index in set(classes.tolist()) - {VOID}:
        planes[index] += 2.5 * box_mask(middles[classes == index], planes.shape[1:])


def taught_label(
    logits: np.ndarray, size: tuple[int, ...], boxes: np.ndarray | None, mapping: ClassMapping
) -> np.ndarray:
    """uint8[H,W] in the teacher's classes. `mapping` leads from the boxes' classes to those."""
    planes = np.moveaxis(resize_scores(logits, *size[:2]), -1, 0).copy()
    unsure = np.zeros(size[:2], bool)
    things = [i for i, name in enumerate(mapping.data.names) if canonical(name) in _THINGS]
    if boxes is not None:
        _raise_vehicles(planes, boxes[np.isin(boxes[:, 0], things)], mapping)
    if boxes is not None and mapping.people:
        people = list(mapping.labels.protected)
        may_be = box_mask(boxes[np.isin(boxes[:, 0], excusing_classes(mapping))], size)
        planes[people] = np.where(may_be, planes[people], -np.inf)
        _raise_people(planes, boxes[np.isin(boxes[:, 0], mapping.people)], mapping)
    label = planes.argmax(0).astype(np.uint8)
    if boxes is not None:  # a vehicle outside every box of a vehicle is a mistake of some kind
        vehicles = box_mask(boxes[np.isin(boxes[:, 0], things)], size)
        unsure = np.isin(label, mapping.truth[things]) & ~vehicles
    unsure |= np.exp(planes - planes.max(0)).sum(0) > 1 / CONFIDENCE
    return np.where(unsure, np.uint8(VOID), label)
