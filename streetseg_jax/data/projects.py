"""Write labelled photos as masks, or as a project that CVAT, labelme or a COCO tool imports."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy import ndimage

from streetseg_jax.data.codec import MaskCodec
from streetseg_jax.data.formats.tables import CLASSES_FILE, class_table_bytes
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.files import json_bytes
from streetseg_jax.recall.objects import Region, regions

Files = Iterator[tuple[str, bytes]]  # by their paths in the project
_ORIGIN = "Model-labelled by streetseg-jax, to be corrected."
# Slivers between shapes are no class of their own.
_DESCRIPTION = "streetseg.toml", b'unpainted = "void"\n'


@dataclasses.dataclass(frozen=True)
class Picture:
    name: str  # of the photo's file, with no folder
    content: bytes
    label: np.ndarray

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]


def _pieces(label: np.ndarray, labels: LabelSpace) -> Iterator[tuple[int, Region]]:
    """One for each class, but one for each blob of a protected class."""
    for index in np.unique(label[label != VOID]).tolist():
        ids = label == index
        ids = (
            ndimage.label(ids, np.ones((3, 3)))[0]
            if index in labels.protected
            else ids.astype(np.uint8)
        )
        yield from ((index, region) for region in regions(ids))


def _masks(pictures: Iterable[Picture], labels: LabelSpace) -> Files:
    for picture in pictures:
        yield f"images/{picture.name}", picture.content
        yield f"masks/{picture.stem}.png", MaskCodec.of(labels).encode(picture.label)
    yield CLASSES_FILE, class_table_bytes(labels)


def _coco(pictures: Iterable[Picture], labels: LabelSpace) -> Files:
    from pycocotools import mask

    photos, annotations = [], list[dict[str, Any]]()
    for number, picture in enumerate(pictures, 1):
        yield f"images/default/{picture.name}", picture.content
        height, width = picture.label.shape
        photos.append({"id": number, "file_name": picture.name, "height": height, "width": width})
        for index, region in _pieces(picture.label, labels):
            whole = np.zeros((height, width), np.uint8, order="F")
            whole[region.box] = region.inside
            runs = mask.encode(whole)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": index + 1,
                    "segmentation": runs | {"counts": runs["counts"].decode()},
                    "area": region.area,
                    "bbox": mask.toBbox(runs).tolist(),
                    "iscrowd": int(index not in labels.protected),
                }
            )
    categories = [
        {"id": i, "name": name, "supercategory": ""} for i, name in enumerate(labels.names, 1)
    ]
    content = {"info": {"description": _ORIGIN}, "licenses": [], "categories": categories}
    content |= {"images": photos, "annotations": annotations}  # type: ignore[dict-item]
    yield "annotations/instances_default.json", json.dumps(content).encode()
    yield _DESCRIPTION


def _cvat(pictures: Iterable[Picture], labels: LabelSpace) -> Files:
    def add(
        parent: ElementTree.Element, tag: str, text: str | None = None, **fields: object
    ) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag, {k: str(v) for k, v in fields.items()})
        element.text = text
        return element

    root = ElementTree.Element("annotations")
    add(root, "version", "1.1")
    task = add(add(root, "meta"), "task")
    add(task, "name", _ORIGIN)
    add(task, "mode", "annotation")
    declared = add(task, "labels")
    for name, colour in zip(labels.names, labels.colours, strict=True):
        label = add(declared, "label")
        add(label, "name", name)
        add(label, "color", "#" + bytes(colour).hex())
        add(label, "attributes")
    for number, picture in enumerate(pictures):
        yield f"images/{picture.name}", picture.content
        height, width = picture.label.shape
        image = add(root, "image", id=number, name=picture.name, width=width, height=height)
        for index, region in _pieces(picture.label, labels):
            flat, (rows, columns) = region.inside.ravel(), region.box
            runs = np.diff([0, *np.flatnonzero(np.diff(flat, prepend=False)), flat.size])
            place = {"left": columns.start, "top": rows.start}
            place |= dict(zip(("height", "width"), region.inside.shape, strict=True))
            fields = {"label": labels.names[index], "source": "auto", "occluded": 0, "z_order": 0}
            add(image, "mask", None, **fields, rle=", ".join(map(str, runs)), **place)
    ElementTree.indent(root)
    yield "annotations.xml", ElementTree.tostring(root, "utf-8", xml_declaration=True)
    yield _DESCRIPTION


def _polygons(label: np.ndarray) -> list[tuple[int, list[list[float]]]]:
    """Each blob's outer edge, the largest first, so that what fills a hole is drawn over it."""
    from skimage import measure

    found = []
    for region in regions(measure.label(label, VOID, connectivity=2), smallest=label.size / 50_000):
        solid = ndimage.binary_fill_holes(region.inside)
        # At this level the line runs through the centres of the outermost pixels.
        line = max(measure.find_contours(np.pad(solid, 1), 0.99, "high"), key=len)
        points = measure.approximate_polygon(np.rint(line), 0.6) + [s.start - 1 for s in region.box]
        if len(points) > 3:
            found.append((-int(solid.sum()), int(region.of(label)[0]), points[:-1, ::-1].tolist()))
    return [(index, points) for _, index, points in sorted(found)]


def _labelme(pictures: Iterable[Picture], labels: LabelSpace) -> Files:
    for picture in pictures:
        yield picture.name, picture.content
        fixed: dict[str, Any] = {
            "group_id": None,
            "description": "",
            "shape_type": "polygon",
            "flags": {},
        }
        shapes = [
            {"label": labels.names[i], "points": xy} | fixed for i, xy in _polygons(picture.label)
        ]
        height, width = picture.label.shape
        content = {"version": "5.0.1", "flags": {}, "shapes": shapes, "imagePath": picture.name}
        size = {"imageData": None, "imageHeight": height, "imageWidth": width}
        yield f"{picture.stem}.json", json_bytes(content | size)
    yield "labels.txt", "\n".join(["__ignore__", *labels.names, ""]).encode()
    yield _DESCRIPTION


WRITERS: dict[str, Callable[[Iterable[Picture], LabelSpace], Files]] = {
    "masks": _masks,
    "cvat": _cvat,
    "labelme": _labelme,
    "coco": _coco,
}
