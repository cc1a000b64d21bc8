"""labelme: a JSON file for each photo. Shapes are filled as labelme fills them."""

import base64
import collections
import functools
import io
from pathlib import PurePath
from typing import Any

import msgspec
import numpy as np
from PIL import Image, ImageDraw

from streetseg_jax.data.formats import shapes
from streetseg_jax.data.formats.coco import mentions
from streetseg_jax.data.formats.reading import Folder, Reading
from streetseg_jax.data.formats.shapes import Annotated, Shape, Size
from streetseg_jax.data.formats.table_files import find_table
from streetseg_jax.data.media.images import opened
from streetseg_jax.errors import UserError
from streetseg_jax.files import read_text

_WITH_AREA = "polygon", "rectangle", "oriented_rectangle", "circle", "mask"


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None

    @property
    def kind(self) -> str:
        return self.shape_type or "polygon"


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str
    image_height: int | None = None
    image_width: int | None = None


def _corners(points: Any) -> list[float]:
    return [*np.min(points, 0).tolist(), *np.max(points, 0).tolist()]


def _draw(shape: _Shape, size: Size) -> np.ndarray:
    canvas, points = Image.new("L", size[::-1]), shapes.checked_points(shape.points, size)
    pen = ImageDraw.Draw(canvas)
    if shape.kind == "mask":
        encoded: Any = io.BytesIO(base64.b64decode(shape.mask or ""))
        with opened(encoded) as patch:
            left, top = map(int, points[0])
            canvas.paste(1, (left, top), Image.fromarray(np.asarray(patch.convert("L")) > 0))
    elif shape.kind == "circle":
        centre, rim = points
        radius = np.linalg.norm(rim - centre)
        pen.ellipse([*centre - radius, *centre + radius], 1, 1)
    elif shape.kind == "rectangle":
        pen.rectangle(_corners(points), 1, 1)
    else:
        pen.polygon(points.ravel().tolist(), 1, 1)
    return np.asarray(canvas) > 0


def read_labelme(folder: Folder) -> Reading | None:
    files = {}
    for path in (p for p in folder.annotation_files(".json") if mentions(p, "shapes", "imagePath")):
        try:
            files[path] = msgspec.json.decode(
                read_text(path, shapes.MAX_FILE), type=_File, strict=False
            )
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"Cannot read {path} as labelme's: {error}.") from error
    if not files:
        return None
    kinds = collections.Counter(s.kind for content in files.values() for s in content.shapes)
    are_boxes = kinds.keys() & _WITH_AREA == {"rectangle"}

    def convert(shape: _Shape) -> Shape:
        if are_boxes:
            return Shape(shape.label, box=_corners(shape.points))
        return Shape(shape.label, functools.partial(_draw, shape), group=shape.group_id)

    frames, absent = [], []
    for path, content in files.items():
        # A photo and its file are often renamed together, which leaves the path inside stale.
        namesake = path.with_suffix(PurePath(content.image_path).suffix.lower() or ".jpg")
        written = namesake.name if namesake.exists() else content.image_path
        if photo := folder.find_photo(written, path) or folder.find_photo(path.stem, path):
            height, width = content.image_height, content.image_width
            own = [convert(s) for s in content.shapes if s.kind in _WITH_AREA and s.points]
            frames.append(
                Annotated(photo, path, own, (height, width) if height and width else None)
            )
        else:
            absent.append(content.image_path)
    if not frames:
        raise shapes.no_photos(next(iter(files)), absent)
    table, used = find_table(folder, list(files))
    names = folder.description.names or [row.name for row in (table[1] if table else [])]
    reading = shapes.reading_of(folder, "labelme", names, frames)
    reading.used |= used
    flat = collections.Counter({kind: n for kind, n in kinds.items() if kind not in _WITH_AREA})
    return shapes.note_omissions(reading, absent, flat)
