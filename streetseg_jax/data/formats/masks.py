"""Photos with one mask image each."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from streetseg_jax.data import known
from streetseg_jax.data.codec import MaskCodec, RawMask, pack, read_mask
from streetseg_jax.data.dataset import Example
from streetseg_jax.data.formats.codes import refuse_differing_palettes
from streetseg_jax.data.formats.description import Description
from streetseg_jax.data.formats.orientation import needed_turn
from streetseg_jax.data.formats.pairing import Pairs
from streetseg_jax.data.formats.reading import Folder, Item, Reading
from streetseg_jax.data.formats.recognition import own_lists, recognise
from streetseg_jax.data.labels import VOID
from streetseg_jax.data.media import images
from streetseg_jax.errors import listed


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
    description, listed_codecs = folder.description, dict[Path, MaskCodec]()
    if found := own_lists(folder, matches):
        (classes, listed_codecs), used = found, set(found[1])
    else:
        classes, used = recognise(folder, matches)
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
        own = listed_codecs.get(files[1].with_name("label_names.txt"), own)
        load = functools.partial(
            load_pair, match.name, *files, own, instances, description.mask_orientation
        )
        split = "" if classes.kind == "camvid" else folder.split_of_labels(*files)
        items.append(Item(match.name, files[0], load, split))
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
