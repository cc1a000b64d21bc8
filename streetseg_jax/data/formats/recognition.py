"""Which evidence gives a folder of masks its classes, from the strongest to the weakest."""

import dataclasses
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data import known
from streetseg_jax.data.codec import MaskCodec, read_mask
from streetseg_jax.data.formats import classes as meanings
from streetseg_jax.data.formats import words
from streetseg_jax.data.formats.classes import Classes
from streetseg_jax.data.formats.codes import scan
from streetseg_jax.data.formats.pairing import Match
from streetseg_jax.data.formats.reading import Folder
from streetseg_jax.data.formats.table_files import find_table
from streetseg_jax.data.formats.tables import ClassRow, read_class_table
from streetseg_jax.data.labels import VOID, canonical, is_void
from streetseg_jax.errors import UserError


def _is_segnets(mask: Path) -> bool:
    """Whether this is one of SegNet's 701 CamVid masks, value for value."""
    checksums = Path(known.__file__).with_name("camvid_masks.txt").read_text().split()
    return f"{zlib.crc32(read_mask(mask).codes.tobytes()):08x}" in checksums


def _has_sky_above_road(masks: Sequence[Path]) -> bool:
    """False where SegNet's order, in which 0 is sky and 3 is road, cannot be theirs."""
    arrays = [raw.codes for raw in map(read_mask, masks) if raw.form != "colours"]
    sky, road = (
        np.concatenate([[], *(np.nonzero(a == v)[0] / len(a) for a in arrays)]) for v in (0, 3)
    )
    return not (sky.size and road.size) or sky.mean() < 0.5 < road.mean()


def _camvid(matches: Sequence[Match]) -> Classes | None:
    masks = [match.mask.path for match in matches]
    sample, has_names = (
        masks[:: -(-len(masks) // 6)],
        all(known.camvid_split(m.name) for m in matches),
    )
    in_layout = all(
        words.words_of(path.parent.name) & {"annot", "prepped"}
        and words.split_named(path.parent.name)
        for path in masks
    )
    if not (has_names or in_layout):
        return None
    raws = list(map(read_mask, sample))
    colours = [c in known.CAMVID_CODEC.by_colour for raw in raws for c in raw.colours or ()]
    is_segnets = all(map(_is_segnets, sample))
    has_colours = any(raw.values is None or raw.form == "palette" for raw in raws)
    if has_colours and np.mean(colours) > 0.9 and not is_segnets:
        found = meanings.named("camvid", "its names and colours")
        return dataclasses.replace(found, codec=dataclasses.replace(found.codec, by_value={}))
    if any(raw.values is None for raw in raws):
        return None
    if is_segnets or (in_layout and _has_sky_above_road(sample)):
        found = meanings.named("camvid", "SegNet's masks, or its folders")
        return dataclasses.replace(found, codec=MaskCodec(found.codec.by_value))
    raise UserError(
        f"The names here are CamVid's, but {sample[0]} is not SegNet's mask, so the order of its "
        'classes is unknown. Add a class table, or say in streetseg.toml: classes = "camvid".'
    )


def _is_cityscapes(rows: Sequence[ClassRow], masks: Sequence[Path]) -> bool:
    """Whether a table is Cityscapes' own: by label id, or a list of the 19 that does not fit."""
    official = [canonical(name) for name in known.CITYSCAPES.names]
    names = {
        i if row.value is None else row.value: canonical(row.name) for i, row in enumerate(rows)
    }
    if [names.get(value) for value in known.CITYSCAPES_LABEL_IDS] == official:
        return True
    is_list = [name for name in names.values() if not is_void(name)] == official
    return is_list and not (scan(masks[:8]).values or set()) <= {*names, VOID}


def own_lists(
    folder: Folder, matches: Sequence[Match]
) -> tuple[Classes, dict[Path, MaskCodec]] | None:
    """labelme exports each photo to a folder whose list numbers only that photo's classes."""
    paths = [match.mask.path.with_name("label_names.txt") for match in matches]
    if (
        folder.description.names
        or folder.description.table
        or not {*paths} <= {*folder.listing.files}
    ):
        return None
    if len(set(paths)) < len(paths):
        return None
    lists = {path: [row.name for row in read_class_table(path)] for path in paths}
    rows = [ClassRow(name) for name in dict.fromkeys(n for own in lists.values() for n in own)]
    classes = meanings.from_rows(rows, "Classes from the label_names.txt beside each mask.")
    ids = {row.name: classes.codec.by_value[place] for place, row in enumerate(rows)}
    tables = {path: dict(enumerate(map(ids.__getitem__, own))) for path, own in lists.items()}
    return classes, {path: MaskCodec({VOID: VOID} | table) for path, table in tables.items()}


def recognise(folder: Folder, matches: Sequence[Match]) -> tuple[Classes, set[Path]]:
    description, masks = folder.description, [match.mask.path for match in matches]
    if description.classes:
        return meanings.named(description.classes, "streetseg.toml says so"), set()
    if description.names:
        rows = [ClassRow(name) for name in description.names]
        return meanings.from_table(rows, masks, "streetseg.toml", description.first_value), set()
    table, used = find_table(folder, masks)
    has_id_names = all(m.mask.marks & {"labelids", "labeltrainids"} for m in matches)
    if table and has_id_names and not description.table and _is_cityscapes(table[1], masks):
        table = None
    if table:
        found = meanings.from_table(table[1], masks, str(table[0]), description.first_value)
        return (found if description.table else meanings.merged_if_camvid(found)), used
    if has_id_names:
        return meanings.named("cityscapes", "the masks are named labelIds or labelTrainIds"), used
    if camvid := _camvid(matches):
        return camvid, used
    has_xml = any("Annotations" in folder.parts(path) for path in folder.listing.files)
    if has_xml and all("SegmentationClass" in match.mask.folders for match in matches):
        return meanings.named("voc", "its folders, and no table"), used
    return meanings.from_codes(scan(masks), masks[0]), used
