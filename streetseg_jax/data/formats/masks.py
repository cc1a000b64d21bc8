"""Photos with one mask image each."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data import known
from streetseg_jax.data.codec import MaskCodec, RawMask, pack, read_mask
from streetseg_jax.data.dataset import Example
from streetseg_jax.data.formats import classes as meanings
from streetseg_jax.data.formats import words
from streetseg_jax.data.formats.classes import Classes
from streetseg_jax.data.formats.codes import refuse_differing_palettes, scan
from streetseg_jax.data.formats.description import Description
from streetseg_jax.data.formats.orientation import needed_turn
from streetseg_jax.data.formats.pairing import Match, Pairs
from streetseg_jax.data.formats.reading import Folder, Item, Reading
from streetseg_jax.data.formats.table_files import find_table
from streetseg_jax.data.formats.tables import ClassRow
from streetseg_jax.data.labels import VOID, canonical, is_void
from streetseg_jax.data.media import images
from streetseg_jax.errors import UserError, listed


def load_pair(
    name: str,
    photo: Path,
    mask: Path,
    codec: MaskCodec,
    instances: Path | None = None,
    orientation: str = "",
    read: Callable[[Path], RawMask] = read_mask,
) -> Example:
    image, turned = images.read_photo(photo)

    def on_photo(array: np.ndarray, raw: RawMask, path: Path) -> np.ndarray:
        if raw.values == [0] and np.ptp(array) == 0:  # Roboflow's, for a photo with no annotation
            return np.full(image.shape[:2], array[0, 0])
        stated = orientation if raw.orientation == 1 else "upright"
        return images.turn_upright(
            array, needed_turn(array.shape, path, image.shape, photo, turned, stated)
        )

    raw = read(mask)
    label = on_photo(codec.decode(raw, mask), raw, mask)
    if instances is None:
        return Example(name, image, label)
    raw = read_mask(instances)
    ids = np.zeros(int(raw.used.max(initial=0)) + 1, np.int32)
    ids[raw.used] = raw.values or raw.colours or []
    if instances.stem.endswith(("instanceIds", "instanceTrainIds")):
        ids[ids < 1000] = 0  # Cityscapes: a bare class id marks stuff or a crowd
    return Example(name, image, label, on_photo(ids.take(raw.codes), raw, instances))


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
    if any(raw.values is None or raw.form == "palette" for raw in raws) and np.mean(colours) > 0.9:
        found = meanings.named("camvid", "its names and colours")
        return dataclasses.replace(found, codec=dataclasses.replace(found.codec, by_value={}))
    if any(raw.values is None for raw in raws):
        return None
    if all(map(_is_segnets, sample)) or (in_layout and _has_sky_above_road(sample)):
        found = meanings.named("camvid", "SegNet's masks, or its folders")
        return dataclasses.replace(found, codec=MaskCodec(found.codec.by_value))
    raise UserError(
        f"The names here are CamVid's, but {sample[0]} is not SegNet's mask, so the order of its "
        'classes is unknown. Add a class table, or say in streetseg.toml: classes = "camvid".'
    )


def _recognise(folder: Folder, matches: Sequence[Match]) -> tuple[Classes, set[Path]]:
    description, masks = folder.description, [match.mask.path for match in matches]
    if description.classes:
        return meanings.named(description.classes, "streetseg.toml says so"), set()
    if description.names:
        rows = [ClassRow(name) for name in description.names]
        return meanings.from_table(rows, masks, "streetseg.toml", description.first_value), set()
    table, used = find_table(folder, masks)
    has_id_names = all(m.mask.marks & {"labelids", "labeltrainids"} for m in matches)
    # A list of its 19 names beside Cityscapes' own masks does not number their values.
    names = [canonical(row.name) for row in (table[1] if table else []) if not is_void(row.name)]
    is_official = names == [*map(canonical, known.CITYSCAPES.names)] and not description.table
    if has_id_names and is_official and scan(masks[:8]).prove_cityscapes_ids():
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


def _described(codec: MaskCodec, description: Description) -> tuple[MaskCodec, list[int]]:
    """With the description's void values and colours, and the classes that those were."""
    values = [v for v in description.void if isinstance(v, int)]
    colours = [int(pack(c)) for c in description.void if isinstance(c, tuple)]
    voided = [codec.by_value.get(v, VOID) for v in values] + [
        codec.by_colour.get(c, VOID) for c in colours
    ]
    by_value = {**codec.by_value, **dict.fromkeys(values, VOID)}
    by_colour = {**codec.by_colour, **dict.fromkeys(colours, VOID)}
    return dataclasses.replace(
        codec,
        by_value={} if description.mask_reading == "colours" else by_value,
        by_colour={} if description.mask_reading == "values" else by_colour,
    ), voided


def read_masks(folder: Folder, pairs: Pairs) -> Reading | None:
    if not (matches := pairs.matches):
        return None
    (classes, used), description = _recognise(folder, matches), folder.description
    codec, voided = _described(classes.codec, description)
    codecs = [codec]
    if classes.kind == "cityscapes":
        codecs.append(_described(known.CITYSCAPES_TRAIN_ID_CODEC, description)[0])
    if classes.kind == "other" and not (classes.codec.by_colour or description.mask_reading):
        refuse_differing_palettes([match.mask.path for match in matches])
    items = []
    for match in matches:
        files = match.photo.path, match.mask.path
        instances = match.instances.path if match.instances else None
        own = codecs[-1] if "labeltrainids" in match.mask.marks else codec
        load = functools.partial(
            load_pair, match.name, *files, own, instances, description.mask_orientation
        )
        items.append(Item(match.name, files[0], load))
        used |= {files[1], instances or files[1]}
    reasons = [
        f"Paired by name, as in {matches[0].photo.path} and {matches[0].mask.path}.",
        classes.reason,
    ]
    reading = Reading(
        "masks",
        classes.labels,
        items,
        reasons,
        used,
        classes.kind,
        pairs.photos_alone,
        pairs.faults,
        codecs=codecs,
        voided=voided,
    )
    if alone := pairs.masks_alone:
        reading.remarks.append(
            f"{len(alone)} mask(s) have no photo and are left out: {listed(alone)}"
        )
    return reading
