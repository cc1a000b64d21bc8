"""SIFT Flow: MATLAB label files, reduced to its street scenes and classes."""

import functools
from pathlib import Path

import numpy as np

from streetseg_jax.data.codec import MaskCodec, RawMask
from streetseg_jax.data.formats.masks import load_pair
from streetseg_jax.data.formats.reading import Folder, Item, Reading
from streetseg_jax.data.formats.split_lists import read_list
from streetseg_jax.data.known import SIFT_FLOW
from streetseg_jax.data.labels import VOID
from streetseg_jax.errors import UserError


def _read_labels(path: Path) -> RawMask:
    """By the names that the file holds."""
    from scipy.io import loadmat, matlab

    try:
        content = loadmat(path, simplify_cells=True)
        ids = {name: i for i, name in enumerate(SIFT_FLOW.names)}
        table = [VOID, *(ids.get(str(name).strip(), VOID) for name in content["names"])]
        return RawMask.of(np.array(table, np.uint8)[content["S"].astype(int)])
    except (OSError, ValueError, KeyError, IndexError, TypeError, matlab.MatReadError) as error:
        raise UserError(f"Cannot read {path} as SIFT Flow labels (S, names): {error}") from error


def read_sift_flow(folder: Folder) -> Reading | None:
    masks = {p.stem: p for p in folder.with_suffix(".mat") if "SemanticLabels" in p.parts}
    if not masks:
        return None
    lists = [path for path in folder.listing.files if path.name.casefold() == "testset1.txt"]
    test = set(read_list(folder, lists[0], folder.pictures)[0]) if lists else set()
    reading = Reading("SIFT Flow", SIFT_FLOW, [], [], set(lists), "siftflow", [])
    codec, empty = MaskCodec(MaskCodec.of(SIFT_FLOW).by_value), 0
    for photo in (
        p for p in folder.with_suffix(".jpg") if p.name.startswith(("highway_", "street_"))
    ):
        split, mask = "test" if photo in test else "train", masks.get(photo.stem)
        try:
            if mask is None or _read_labels(mask).values == [VOID]:
                empty += 1
                continue
        except UserError as error:
            reading.faults.append((split, str(error)))
            continue
        load = functools.partial(load_pair, photo.stem, photo, mask, codec, read=_read_labels)
        reading.items.append(Item(photo.stem, photo, load, split))
        reading.used.add(mask)
    reading.reasons.append(
        "SIFT Flow: SemanticLabels holds MATLAB files. Kept its highway and street scenes, less "
        f"{empty} without labels, and the 16 street classes. TestSet1.txt names the test split."
    )
    return reading
