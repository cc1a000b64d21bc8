"""Polygons, boxes and run-length masks: the one form that every annotation reader gives."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data.boxes import box_mask
from streetseg_jax.data.dataset import Example
from streetseg_jax.data.formats.orientation import needed_turn
from streetseg_jax.data.formats.reading import Folder, Item, Reading
from streetseg_jax.data.labels import VOID, LabelSpace, canonical, is_void
from streetseg_jax.data.media import images
from streetseg_jax.errors import UserError, listed

MAX_FILE = 128 * 2**20
MAX_SHAPES = 10_000  # a photo
_MAX_OUTLINE = 5_000_000  # pixels, of one polygon
Size = tuple[int, int]  # height and width


@dataclasses.dataclass(frozen=True)
class Shape:
    """One object: a function that draws it as bool[H,W], or else its box."""

    name: str
    draw: Callable[[Size], np.ndarray] | None = None
    box: Sequence[float] = ()  # left, top, right, bottom
    group: object = None  # shapes of one class and group are one object


@dataclasses.dataclass(frozen=True)
class Annotated:
    photo: Path
    source: Path  # the annotation file
    shapes: Sequence[Shape]  # the later lie on top
    size: Size | None = None  # that the file states
    split: str = ""
    is_relative: bool = False  # whether boxes are in shares of the sides


def checked_points(points: Iterable[object], size: Size) -> np.ndarray:
    """[N,2] as x and y. Drawing takes time by the outline's length, so that is limited."""
    xy = np.array(list(points), float).reshape(-1, 2)
    reach = 10 * max(*size, 100)
    if not (np.abs(xy) < reach).all() or np.abs(np.diff(xy, axis=0)).sum() > _MAX_OUTLINE:
        raise ValueError(
            f"a shape reaches beyond {reach} pixels, or its outline is over {_MAX_OUTLINE:,} long"
        )
    return xy


def fill_polygons(polygons: Iterable[Iterable[object]], size: Size) -> np.ndarray:
    """As pycocotools fills them."""
    from pycocotools import mask

    parts = [xy.ravel().tolist() for p in polygons if len(xy := checked_points(p, size)) > 2]
    return (
        mask.decode(mask.merge(mask.frPyObjects(parts, *size))) > 0
        if parts
        else np.zeros(size, bool)
    )


def from_runs(runs: Sequence[int], size: Size) -> np.ndarray:
    """Row by row, from the lengths of alternating runs of off and on."""
    if min(runs, default=0) < 0 or sum(runs) != size[0] * size[1]:
        raise ValueError("a run-length mask does not add up to its size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(size)


def _turned_boxes(boxes: np.ndarray, size: Size, turn: int) -> np.ndarray:
    corners, sides = boxes[:, 1:].reshape(-1, 2, 2), np.array(size[::-1])
    if turn >= 5:
        corners, sides = corners[..., ::-1], sides[::-1]
    corners = np.where([turn in (2, 3, 6, 7), turn in (3, 4, 7, 8)], sides - corners, corners)
    return np.column_stack([boxes[:, 0], corners.min(1), corners.max(1)])


def _load(
    name: str, frame: Annotated, ids: dict[str, int], unpainted: int, orientation: str
) -> Example:
    image, turned = images.read_photo(frame.photo)
    size = frame.size or image.shape[:2]
    if frame.size is None and orientation == "stored" and turned >= 5:
        size = size[::-1]
    turn = needed_turn(size, frame.source, image.shape, frame.photo, turned, orientation)
    if len(frame.shapes) > MAX_SHAPES:
        raise UserError(f"{frame.source} has over {MAX_SHAPES:,} shapes for {frame.photo.name}.")
    label, instances = np.full(size, unpainted, np.uint8), np.zeros(size, np.int32)
    objects: dict[object, int] = {}
    try:
        boxes = np.array(
            [[ids[s.name], *s.box] for s in frame.shapes if not s.draw], float
        ).reshape(-1, 5)
        boxes[:, 1:] *= size[::-1] * 2 if frame.is_relative else 1
        checked_points(boxes[:, 1:], size)
        boxes = _turned_boxes(boxes, size, 1)
        label[box_mask(boxes, size)] = VOID  # the object is somewhere in there
        for place, shape in enumerate(frame.shapes):
            if shape.draw:
                inside, key = (
                    shape.draw(size),
                    place if shape.group is None else (shape.name, shape.group),
                )
                label[inside], instances[inside] = (
                    ids[shape.name],
                    objects.setdefault(key, len(objects) + 1),
                )
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise UserError(f"{frame.source}, for {frame.photo.name}: {error}. Correct it.") from error
    label, instances = (images.turn_upright(array, turn) for array in (label, instances))
    boxes = _turned_boxes(boxes[boxes[:, 0] != VOID], size, turn)
    has_boxes = len(boxes) or (unpainted == VOID and not objects)
    return Example(name, image, label, instances if objects else None, boxes if has_boxes else None)


def reading_of(
    folder: Folder,
    title: str,
    names: Sequence[str],
    frames: Sequence[Annotated],
    orientation: str = "upright",
    unpainted: str | None = None,
) -> Reading:
    """`names` are the classes that the files declare. Those that only shapes have follow them."""
    description = folder.description
    used = collections.Counter((s.name, bool(s.draw)) for frame in frames for s in frame.shapes)
    names = [*dict.fromkeys([*names, *sorted(name for name, _ in used)])]
    boxes_only = not any(is_drawn for _, is_drawn in used)
    rest = (
        description.unpainted
        if description.unpainted != "background"
        else unpainted or "background"
    )
    rest = next((name for name in names if canonical(name) == canonical(rest)), rest)
    kept = [name for name in names if not is_void(name)]
    if rest not in kept and not is_void(rest) and (not boxes_only or len(kept) < 2):
        kept.insert(0, rest)
    ids = dict.fromkeys([*names, rest], VOID) | {name: i for i, name in enumerate(kept)}
    filling = VOID if boxes_only else ids[rest]
    orientation = description.mask_orientation or orientation
    order, items = {path: place for place, path in enumerate(folder.pictures)}, {}
    for frame in sorted(frames, key=lambda frame: order[frame.photo]):
        name = folder.frame_name(frame.photo)
        if frame.photo in items:
            raise UserError(
                f"{frame.photo} is annotated twice, the second time in {frame.source}. Choose the "
                'files to read in streetseg.toml: annotations = "PATTERN"'
            )
        load = functools.partial(_load, name, frame, ids, filling, orientation)
        items[frame.photo] = Item(
            name,
            frame.photo,
            load,
            frame.split or folder.split_of_labels(frame.photo, frame.source),
        )
    what = (
        "boxes, which count missed people but give no mIoU"
        if boxes_only
        else f"shapes; unpainted pixels are {rest}"
    )
    sources = {frame.source for frame in frames}
    reading = Reading(
        title,
        LabelSpace.from_names(kept),
        [*items.values()],
        [f"{title}: {what}."],
        sources,
        boxes_only=boxes_only,
    )
    boxed = sum(n for (_, is_drawn), n in used.items() if not is_drawn)
    if boxed and not boxes_only:
        reading.remarks.append(f"{boxed} object(s) have only a box. Its unpainted pixels are void.")
    return reading


def note_omissions(
    reading: Reading, absent: Sequence[str], flat: collections.Counter[str]
) -> Reading:
    """Report annotated photos that are not here, and shapes that have no area."""
    if absent:
        reading.remarks.append(f"{len(absent)} annotated photo(s) are not here: {listed(absent)}")
    if flat:
        kinds = ", ".join(f"{count} {kind}" for kind, count in flat.items())
        reading.remarks.append(f"Left out, since they have no area: {kinds}.")
    return reading


def no_photos(source: Path, absent: Sequence[str]) -> UserError:
    return UserError(
        f"None of the photos that {source} annotates is here: {listed(absent)} Put them in this "
        'folder, or name theirs in streetseg.toml: images = "..."'
    )
