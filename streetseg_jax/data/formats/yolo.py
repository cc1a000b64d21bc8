"""YOLO: a text file for each photo, with one box or polygon a line, in shares of its sides."""

import collections
import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from streetseg_jax.data.formats import words
from streetseg_jax.data.formats.reading import Folder, Reading
from streetseg_jax.data.formats.shapes import (
    MAX_FILE,
    Annotated,
    Shape,
    Size,
    fill_polygons,
    reading_of,
)
from streetseg_jax.data.formats.split_lists import read_list
from streetseg_jax.data.formats.table_files import find_table, read_structure
from streetseg_jax.errors import UserError, listed
from streetseg_jax.files import read_text


def _draw(points: np.ndarray, size: Size) -> np.ndarray:
    return fill_polygons([points.reshape(-1, 2) * size[::-1]], size)


def _shape(line: str, names: Mapping[int, str], has_keypoints: bool) -> Shape:
    index, *numbers = map(float, line.split())
    if not index.is_integer() or (names and index not in names):
        raise ValueError(f"{index:g} is not one of the {len(names)} classes")
    name, values = (
        names.get(int(index), str(int(index))),
        np.array(numbers[: 4 if has_keypoints else None]),
    )
    if len(values) < 4 or len(values) % 2 or not (np.abs(values - 0.5) <= 1.5).all():
        raise ValueError("expected a class, then a box or a polygon in shares from 0 to 1")
    if len(values) > 4:
        return Shape(name, functools.partial(_draw, values))
    return Shape(name, box=[*values[:2] - values[2:] / 2, *values[:2] + values[2:] / 2])


def _shapes(path: Path, names: Mapping[int, str], has_keypoints: bool) -> list[Shape]:
    shapes = []
    for number, line in enumerate(read_text(path, MAX_FILE).splitlines(), 1):
        try:
            shapes += [_shape(line, names, has_keypoints)] if line.strip() else []
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}.") from error
    return shapes


def _key(folder: Folder, path: Path) -> tuple[str, ...]:
    """The same for a photo and its label file, whether that lies beside it or under `labels`."""
    parts = [words.fold(part) for part in (*folder.parts(path), path.stem)]
    sides = words.PHOTO | words.LABEL
    return *(
        p for p in parts[:-1] if not words.words_of(p) <= sides or not words.words_of(p)
    ), parts[-1]


def _stated_splits(folder: Folder, path: Path, settings: Mapping[str, object]) -> dict[Path, str]:
    """By the YAML file's folders and lists. One that is both train and val is train."""
    splits: dict[Path, str] = {}
    for split in ("test", "val", "train"):
        entries = settings.get(split) or []
        for entry in (
            e for e in (entries if isinstance(entries, list) else [entries]) if isinstance(e, str)
        ):
            parts = Path(entry.replace("\\", "/")).parts
            tails = (
                path.parent.joinpath(*parts[i:])
                for i in range(len(parts))
                if parts[i] not in ("..", "/")
            )
            if (place := next(filter(Path.exists, tails), None)) and place.is_file():
                splits |= dict.fromkeys(read_list(folder, place, folder.pictures)[0], split)
            elif place:
                splits |= {p: split for p in folder.pictures if p.is_relative_to(place)}
    return splits


def read_yolo(folder: Folder) -> Reading | None:
    texts = {_key(folder, path): path for path in folder.annotation_files(".txt")}
    given = folder.description.images
    photos = [p for p in folder.pictures if not given or folder.is_within(p, given)]
    pairs = {photo: texts[key] for photo in photos if (key := _key(folder, photo)) in texts}
    starts = (
        path.read_bytes()[:40].removeprefix(b"\xef\xbb\xbf").split() for path in pairs.values()
    )
    if not any(len(start) > 2 and start[0].isdigit() for start in starts):
        return None
    table, used = find_table(folder, list(pairs.values()), with_yaml=True)
    rows = table[1] if table else []
    names = {place if row.value is None else row.value: row.name for place, row in enumerate(rows)}
    names = dict(enumerate(folder.description.names)) or dict(sorted(names.items()))
    files = folder.with_suffix(".yaml", ".yml")
    files = [path for path in files if path in used or not table or folder.description.table]
    settings = next((s for s in map(read_structure, files[:1]) if isinstance(s, dict)), {})
    splits = _stated_splits(folder, files[0], settings) if settings else {}
    labelled = collections.Counter(photo.parent for photo in pairs)
    frames, faults = [], []
    for photo in (p for p in photos if p.parent in labelled):
        try:
            shapes = _shapes(pairs[photo], names, "kpt_shape" in settings) if photo in pairs else []
        except UserError as error:
            shapes = []
            faults.append((photo, str(error)))
        frames.append(
            Annotated(photo, pairs.get(photo, photo), shapes, None, splits.get(photo, ""), True)
        )
    reading = reading_of(folder, "YOLO", list(names.values()), frames)
    reading.faults += faults
    reading.used |= used
    if bare := [frame.photo for frame in frames if frame.photo not in pairs]:
        reading.remarks.append(
            f"{len(bare)} photo(s) have no label file, which in YOLO means no objects: "
            + listed(bare)
        )
    return reading
