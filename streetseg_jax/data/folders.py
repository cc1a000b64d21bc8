"""Read a data set from a folder: choose its reader, then apply its description and its splits."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from streetseg_jax.data.dataset import Computed, Dataset, Entry, Example, NoLabels
from streetseg_jax.data.download import fetch_camvid
from streetseg_jax.data.formats import coco
from streetseg_jax.data.formats.cvat import read_cvat
from streetseg_jax.data.formats.description import FILE_NAME
from streetseg_jax.data.formats.labelme import read_labelme
from streetseg_jax.data.formats.masks import read_masks
from streetseg_jax.data.formats.pairing import Pairs, pair
from streetseg_jax.data.formats.predicted import read_predicted
from streetseg_jax.data.formats.reading import Folder, Item, Reading
from streetseg_jax.data.formats.sift_flow import read_sift_flow
from streetseg_jax.data.formats.split_lists import assign_splits
from streetseg_jax.data.formats.yolo import read_yolo
from streetseg_jax.data.generated import generated_dataset
from streetseg_jax.data.labels import VOID
from streetseg_jax.data.splits import held_out
from streetseg_jax.errors import UserError, listed

_ANNOTATIONS: dict[str, Callable[[Folder], Reading | None]] = {
    "coco": coco.read_coco,
    "yolo": read_yolo,
    "labelme": read_labelme,
    "cvat": read_cvat,
}


def _are_panoptic(folder: Folder, pairs: Pairs) -> bool:
    """Whether these masks hold segment ids that a COCO file explains, and no classes."""
    files = folder.with_suffix(".json")
    if len(files) > 50 or not pairs.matches or pairs.matches[0].mask.marks:
        return False
    return any(
        coco.mentions(path, "segments_info", pairs.matches[0].mask.path.name) for path in files
    )


def _choose_reading(folder: Folder) -> Reading:
    """Masks that cover most photos are the data. Otherwise just one reader may claim the folder."""
    description = folder.description
    if reading := read_sift_flow(folder):
        return reading
    wanted = description.format or ("masks" if description.masks else "")
    pairs = (
        Pairs()
        if wanted not in ("", "masks") or description.annotations
        else pair(folder, folder.pictures)
    )
    pairs = Pairs() if not wanted and _are_panoptic(folder, pairs) else pairs
    found: dict[str, Reading | None] = {}
    if wanted != "masks" and len(pairs.matches) <= len(pairs.photos_alone):
        found = {name: read(folder) for name, read in _ANNOTATIONS.items() if wanted in ("", name)}
    claims = [*["masks"] * bool(pairs.matches), *(name for name in found if found[name])]
    if len(claims) > 1:
        raise UserError(
            f"{folder.root} can be read as {' or as '.join(claims)}. Choose in streetseg.toml: "
            f'format = "{claims[-1]}".'
        )
    reading = read_masks(folder, pairs) or next(filter(None, found.values()), None)
    if not reading and wanted in ("", "masks"):
        reading = read_predicted(folder) or read_masks(folder, pair(folder, folder.pictures, True))
    if reading:
        return reading
    if not folder.pictures:
        raise UserError(
            f"{folder.root} holds no images. Point at the folder with the photos and labels."
        )
    message = (
        f"No photo in {folder.root} has labels ({len(folder.pictures)} pictures). A mask's name "
        "must match its photo's, apart from a word such as _mask. If the folders were mistaken, "
        'name them in streetseg.toml: images = "..." and masks = "...".'
    )
    raise (
        NoLabels(message, pairs.photos_alone)
        if pairs.photos_alone and not pairs.masks_alone
        else UserError(message)
    )


def _edited(item: Item, table: np.ndarray) -> Example:
    example = item.load()
    if (boxes := example.boxes) is not None:
        boxes = np.column_stack([table.take(boxes[:, 0].astype(int)), boxes[:, 1:]])
        boxes = boxes[boxes[:, 0] != VOID]
    return dataclasses.replace(example, label=table.take(example.label), boxes=boxes)


def _refuse_nested_sets(folder: Folder, reading: Reading) -> None:
    for path in (p for p in folder.listing.files if p.name == FILE_NAME):
        if any(item.image.is_relative_to(path.parent) for item in reading.items):
            raise UserError(
                f"{path.parent} is a data set with its own {FILE_NAME}. Give it as its own --data."
            )


def read_folder(root: Path) -> Dataset:
    """Faults of single files are collected, not raised."""
    if not os.path.isdir(root):
        raise UserError(f"There is no folder {root}. DATA is a folder, `camvid` or `tfds:NAME`.")
    folder = Folder.open(root)
    reading, description = _choose_reading(folder), folder.description
    _refuse_nested_sets(folder, reading)
    labels, table = description.edit(reading.labels, reading.voided)
    taken = reading.used | {item.image for item in reading.items}
    alone = reading.unlabelled
    alone = [path for path in folder.pictures if path not in taken] if alone is None else alone
    where, how = assign_splits(folder, reading, alone)
    is_divided = bool({"val", "test"} & {where[item.image] for item in reading.items})
    if not how:
        val = held_out(item.name for item in reading.items)
        where |= {item.image: "val" for item in reading.items if item.name in val}
        how = "No splits given: for training, about 15% is held out as val, neighbours together."

    splits: dict[str, list[Entry]] = {name: [] for name in ("train", "val", "test", "")}
    is_edited = bool(description.void or description.merge)
    for item in reading.items:
        load = functools.partial(_edited, item, table) if is_edited else item.load
        splits[where[item.image]].append(Computed(item.name, load, item.image))
    unlabelled = collections.defaultdict(list)
    for photo in alone:
        unlabelled[where[photo] or "other"].append(photo)
    taken |= {*alone, *reading.used}
    unread = [path for path in folder.listing.files if path not in taken]
    remarks = list(reading.remarks)
    for paths, text in (
        ([entry.image for entry in splits.pop("")], "labelled photo(s) are in no split list"),
        (alone, "photo(s) have no labels, and are neither scored nor trained on without a teacher"),
        (unread, "other file(s) were not read"),
    ):
        remarks += [f"{len(paths)} {text}: {listed(paths)}"] if paths else []
    faults = [
        (where.get(at, "") if isinstance(at, Path) else at, text) for at, text in reading.faults
    ]
    covers = {labels.names[labels.index(name)]: held for name, held in description.covers.items()}
    return Dataset(
        Path(os.path.realpath(root)).name,
        reading.kind,
        [*reading.reasons, how],
        labels,
        {name: entries for name, entries in splits.items() if entries},
        dict(unlabelled),
        faults + [("", text) for text in folder.listing.unreadable if "lost+found" not in text],
        remarks,
        unread,
        is_divided,
        reading.boxes_only,
        {**description.merge, **covers},
        bool(description.protected),
        codecs=[codec.then(table) for codec in reading.codecs],
    )


def open_named(text: str) -> Dataset:
    """A folder, else `generated` or `camvid`, which is downloaded once."""
    if text == "generated" and not os.path.exists(text):
        return generated_dataset()
    return read_folder(
        fetch_camvid() if text == "camvid" and not os.path.exists(text) else Path(text)
    )
