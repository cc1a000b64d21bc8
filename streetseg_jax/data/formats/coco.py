"""COCO's JSON: polygons, run-length masks, crowds, boxes and panoptic segments."""

import collections
import dataclasses
import functools
import mmap
from pathlib import Path

import msgspec
import numpy as np

from streetseg_jax.data.codec import pack
from streetseg_jax.data.formats import shapes, words
from streetseg_jax.data.formats.reading import Folder, Reading
from streetseg_jax.data.formats.shapes import Annotated, Shape, Size
from streetseg_jax.data.media.images import opened
from streetseg_jax.data.splits import natural_key
from streetseg_jax.errors import UserError
from streetseg_jax.files import read_text

MAX_FILE = 1024 * 2**20


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: int | None = None
    width: int | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str
    supercategory: str | None = None


class _Segment(msgspec.Struct):
    id: int
    category_id: int | str


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str | None = None
    bbox: list[float] | None = None
    segmentation: msgspec.Raw = msgspec.Raw()  # parsed when its photo is read
    keypoints: msgspec.Raw = msgspec.Raw()
    file_name: str = ""
    segments_info: list[_Segment] | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []

    @property
    def rank(self) -> int:
        """Keypoints give way to instances, and captions label nothing."""
        if not self.categories or not self.annotations:
            return 2
        return all(len(annotation.keypoints) > 4 for annotation in self.annotations)


def mentions(path: Path, *keys: str) -> bool:
    """Whether a JSON file has these keys somewhere, without parsing it."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            return all(text.find(f'"{key}"'.encode()) >= 0 for key in keys)
    except OSError, ValueError:  # it is reported as unread
        return False


def _draw(segmentation: msgspec.Raw, size: Size) -> np.ndarray:
    from pycocotools import mask

    content = msgspec.json.decode(segmentation)
    if isinstance(content, list):
        return shapes.fill_polygons(content if isinstance(content[0], list) else [content], size)
    if tuple(content["size"]) != size:
        raise ValueError(f"a run-length mask is for the size {content['size']}, not {list(size)}")
    if isinstance(content["counts"], list):
        return shapes.from_runs(content["counts"], size[::-1]).T
    if (inside := mask.decode(content) > 0).sum() != mask.area(content):
        raise ValueError("a run-length mask does not add up to its size")
    return inside


@functools.lru_cache(4)
def _segment_ids(path: Path, modified: int) -> np.ndarray:
    with opened(path) as image:
        return pack(np.asarray(image.convert("RGB"))[..., ::-1])


def _draw_segment(path: Path, segment: int, size: Size) -> np.ndarray:
    if (ids := _segment_ids(path, path.stat().st_mtime_ns)).shape != size:
        raise ValueError(f"{path} is not of the photo's size")
    return ids == segment


def _shapes(
    annotation: _Annotation, names: dict[int | str | None, str], png: Path | None
) -> list[Shape]:
    if annotation.segments_info is not None and png:
        draw = functools.partial(_draw_segment, png)
        return [
            Shape(names[s.category_id], functools.partial(draw, s.id))
            for s in annotation.segments_info
        ]
    name, outline = names[annotation.category_id], annotation.segmentation
    if len(outline) > 200 or bytes(outline).translate(None, b'[]{}" \t\r\n') not in (b"", b"null"):
        return [Shape(name, functools.partial(_draw, outline))]
    if len(box := annotation.bbox or []) == 4:
        return [Shape(name, box=[*box[:2], box[0] + box[2], box[1] + box[3]])]
    return []


def _parse(path: Path) -> _File:
    try:
        return msgspec.json.decode(read_text(path, MAX_FILE), type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"Cannot read {path} as COCO: {error}.") from error


def _panoptic_pictures(folder: Folder, path: Path, content: _File) -> dict[str, Path]:
    """By name: in the folder named like the file, else the nearest outside the photos' folders."""
    wanted = {Path(a.file_name).name for a in content.annotations if a.segments_info is not None}

    def nearness(png: Path) -> tuple[bool, ...]:
        own = frozenset().union(*map(words.words_of, folder.parts(png)))
        in_split = words.split_in(path.stem) in map(words.split_in, folder.parts(png))
        return png.parent.name == path.stem, not own & words.PHOTO, in_split, "panoptic" in own

    return {
        p.name: p for p in sorted((p for p in folder.pictures if p.name in wanted), key=nearness)
    }


def _frames(
    folder: Folder,
    path: Path,
    content: _File,
    pngs: dict[str, Path],
    flat: collections.Counter[str],
) -> tuple[list[Annotated], list[str]]:
    """The photos that are here, and the names of the others."""
    names: dict[int | str | None, str] = {c.id: c.name for c in content.categories}
    found: dict[int | str, list[Shape]] = {image.id: [] for image in content.images}
    if len(names) < len(content.categories) or len(found) < len(content.images):
        raise UserError(f"{path} gives two categories or two images one id. Correct it.")
    for annotation in content.annotations:
        png = pngs.get(Path(annotation.file_name).name) if annotation.file_name else None
        if annotation.segments_info and not png:
            raise UserError(f"{path} needs the panoptic picture {annotation.file_name}. Add it.")
        try:
            own = _shapes(annotation, names, png)
            found[annotation.image_id] += own
        except KeyError as error:
            raise UserError(
                f"{path} refers to an image or category {error} that it lacks."
            ) from error
        flat.update([] if own or png else ["annotation(s)"])
    split, frames, absent = words.split_in(path.stem), [], []
    for image in content.images:
        if photo := folder.find_photo(image.file_name, path, split):
            size = (image.height, image.width) if image.height and image.width else None
            frames.append(Annotated(photo, path, found[image.id], size, split))
        else:
            absent.append(image.file_name)
    return frames, absent


def _declared(content: _File) -> list[str]:
    """In the order of their ids, less Roboflow's heading, which only groups the others."""
    used = {annotation.category_id for annotation in content.annotations}
    headings = {c.supercategory for c in content.categories if c.supercategory != c.name}
    ordered = sorted(content.categories, key=lambda c: natural_key(str(c.id)))
    return [c.name for c in ordered if c.id in used or c.id != 0 or c.name not in headings]


def read_coco(folder: Folder) -> Reading | None:
    paths = [
        p
        for p in folder.annotation_files(".json")
        if mentions(p, "images", "file_name", "categories")
    ]
    files = {path: content for path in paths if (content := _parse(path)).categories}
    if not any(content.annotations for content in files.values()):
        return None
    best = min(content.rank for content in files.values())
    # A file without annotations says that its photos are empty, unless it only lists a test set.
    files = {
        p: c
        for p, c in files.items()
        if c.rank == best or (not c.annotations and "instances" in p.stem and not best)
    }
    pngs = {path: _panoptic_pictures(folder, path, content) for path, content in files.items()}
    taken = {png for own in pngs.values() for png in own.values()}
    others = [path for path in folder.listing.files if path not in taken]
    folder = dataclasses.replace(folder, listing=dataclasses.replace(folder.listing, files=others))
    frames, absent, flat = [], [], collections.Counter[str]()
    for path, content in files.items():
        here, missing = _frames(folder, path, content, pngs[path], flat)
        frames += here
        absent += missing
    if not frames:
        raise shapes.no_photos(paths[0], absent)
    names = [name for content in files.values() for name in _declared(content)]
    title, rest = ("COCO panoptic", "void") if taken else ("COCO", None)
    reading = shapes.reading_of(folder, title, names, frames, orientation="", unpainted=rest)
    reading.used |= taken
    return shapes.note_omissions(reading, absent, flat)
