"""CVAT's XML, for images and for video: polygons, masks, ellipses and boxes."""

import collections
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from streetseg_jax.data.formats import shapes, words
from streetseg_jax.data.formats.reading import Folder, Reading
from streetseg_jax.data.formats.shapes import Annotated, Shape, Size
from streetseg_jax.errors import UserError
from streetseg_jax.files import read_text

_WITH_AREA = "polygon", "mask", "ellipse", "box"


def _rotated(offsets: np.ndarray, centre: Sequence[float], fields: Mapping[str, str]) -> np.ndarray:
    turn = np.exp(1j * np.radians(float(fields.get("rotation", 0))))
    points = offsets * turn + complex(*centre)
    return np.column_stack([points.real, points.imag])


def _draw(kind: str, fields: Mapping[str, str], size: Size) -> np.ndarray:
    if kind == "polygon":
        return shapes.fill_polygons([[p.split(",") for p in fields["points"].split(";")]], size)
    if kind == "ellipse":
        cx, cy, rx, ry = (float(fields[key]) for key in ("cx", "cy", "rx", "ry"))
        angles = np.linspace(0, 2 * np.pi, 180)
        rim = rx * np.cos(angles) + 1j * ry * np.sin(angles)
        return shapes.fill_polygons([_rotated(rim, (cx, cy), fields)], size)
    left, top, width, height = (
        int(float(fields[key])) for key in ("left", "top", "width", "height")
    )
    if min(left, top) < 0 or top + height > size[0] + 1 or left + width > size[1] + 1:
        raise ValueError("a mask lies outside the photo")
    inside = np.zeros((size[0] + 1, size[1] + 1), bool)
    runs = [int(run) for run in fields["rle"].split(",")]
    inside[top : top + height, left : left + width] = shapes.from_runs(runs, (height, width))
    return inside[:-1, :-1]


def _shape(element: Element) -> Shape:
    fields = element.attrib
    if element.tag != "box":
        group = fields.get("group_id", "0")
        draw = functools.partial(_draw, element.tag, fields)
        return Shape(fields["label"], draw, group=None if group == "0" else group)
    left, top, right, bottom = (float(fields[key]) for key in ("xtl", "ytl", "xbr", "ybr"))
    half = (
        np.array([-1, 1, 1, -1]) * (right - left) / 2
        + np.array([-1j, -1j, 1j, 1j]) * (bottom - top) / 2
    )
    corners = _rotated(half, ((left + right) / 2, (top + bottom) / 2), fields)
    return Shape(fields["label"], box=[*corners.min(0), *corners.max(0)])


def _images(root: Element) -> Iterator[Element]:
    """A video's tracks are first sorted into one element for each frame."""
    yield from root.findall("image")
    frames: dict[tuple[int, str], list[Element]] = collections.defaultdict(list)
    for track in root.findall("track"):
        for element in track:
            own = frames[int(element.attrib["frame"]), track.get("subset", "")]
            own += (
                []
                if element.get("outside") == "1"
                else [Element(element.tag, track.attrib | element.attrib)]
            )
    for (number, subset), elements in frames.items():
        image = Element("image", name=f"frame_{number:06d}", subset=subset)
        image.extend(elements)
        yield image


def _is_cvats(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**16)
    return b"<annotations" in start


def read_cvat(folder: Folder) -> Reading | None:
    paths = [path for path in folder.annotation_files(".xml") if path.is_file() and _is_cvats(path)]
    names, frames, absent, flat = [], [], [], collections.Counter[str]()
    for path in paths:
        try:
            root = ElementTree.fromstring(read_text(path, shapes.MAX_FILE))
            names += [label.findtext("name", "") for label in root.iterfind("meta//labels/label")]
            for image in _images(root):
                split = words.split_in(image.get("subset") or path.stem)
                ordered = sorted(image, key=lambda element: int(element.get("z_order", 0)))
                flat.update(element.tag for element in ordered if element.tag not in _WITH_AREA)
                height, width = (int(image.get(side, 0)) for side in ("height", "width"))
                subset = Path(path.parent, "images", image.get("subset", ""), path.name)
                if photo := folder.find_photo(image.attrib["name"], subset, split):
                    own = [_shape(element) for element in ordered if element.tag in _WITH_AREA]
                    frames.append(
                        Annotated(
                            photo, path, own, (height, width) if height and width else None, split
                        )
                    )
                else:
                    absent.append(image.attrib["name"])
        except DefusedXmlException as error:
            raise UserError(
                f"{path} defines XML entities, which are not read. Remove them."
            ) from error
        except UserError:
            raise
        except (ParseError, KeyError, ValueError) as error:
            raise UserError(f"Cannot read {path} as CVAT's XML: {error!r}.") from error
    if not frames:
        if absent:
            raise shapes.no_photos(paths[0], absent)
        return None
    return shapes.note_omissions(shapes.reading_of(folder, "CVAT", names, frames), absent, flat)
