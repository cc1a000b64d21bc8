"""Read a data set from a folder, whatever its layout."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from streetseg_jax.data import known, pairing
from streetseg_jax.data.classes import find_classes
from streetseg_jax.data.dataset import Dataset, Entry, FilePair, Split
from streetseg_jax.data.description import read_description
from streetseg_jax.data.images import image_suffixes
from streetseg_jax.data.labels import VOID
from streetseg_jax.data.splits import held_out
from streetseg_jax.data.tables import read_split_list
from streetseg_jax.errors import UserError

_SPLIT_LIST = re.compile(r"(train|val|test)(ing|id|idation)?\.(txt|csv|lst)", re.IGNORECASE)


def _listed(path: Path, photos: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """The photos that a list names, and its lines that name none."""
    index = collections.defaultdict(list)
    for photo in photos:
        base = pairing.strip_suffix(photo.stem)[0]
        for leaf in {name.casefold() for name in (photo.name, photo.stem, base)}:
            index[leaf].append(photo)
            index[f"{photo.parent.name.casefold()}/{leaf}"].append(photo)
    found, missing = [], []
    for guesses in read_split_list(path):
        keys = ["/".join(guess.split("/")[-depth:]) for guess in guesses for depth in (2, 1)]
        hits = next((index[key] for key in keys if key in index), [])
        if len(hits) > 1:
            raise UserError(f"{path}: '{guesses[0]}' could be {hits[0]} or {hits[1]}.")
        found += hits
        if not hits and found:  # before the first hit, it is a title
            missing.append(guesses[0])
    return found, missing


def _sift_flow(root: Path, paths: Sequence[Path]) -> Dataset:
    masks = {
        path.stem: path
        for path in paths
        if path.suffix == ".mat" and "SemanticLabels" in path.parts
    }
    photos = [path for path in paths if path.suffix.lower() == ".jpg"]
    lists = [path for path in paths if path.name.casefold() == "testset1.txt"]
    test = set(_listed(lists[0], photos)[0]) if lists else set()
    splits: dict[str, list[Entry]] = collections.defaultdict(list)
    faults, empty = [], 0
    for photo in (p for p in photos if p.name.startswith(("highway_", "street_"))):
        split = "test" if photo in test else "train"
        try:
            if photo.stem not in masks:
                raise UserError(f"{photo} has no label file {photo.stem}.mat.")
            if (known.read_sift_flow_mask(masks[photo.stem]).used == VOID).all():
                empty += 1
                continue
        except UserError as error:
            faults.append((split, str(error)))
            continue
        codec, read = known.SIFT_FLOW_CODEC, known.read_sift_flow_mask
        splits[split].append(FilePair(photo.stem, photo, masks[photo.stem], codec, read_mask=read))
    reasons = [
        "SIFT Flow: SemanticLabels holds MATLAB files. Kept its highway and street scenes, "
        f"less {empty} without labels, and the 16 street classes.",
        "Splits from TestSet1.txt." if lists else "No TestSet1.txt, so there is no test split.",
    ]
    return Dataset(
        root.resolve().name, "siftflow", reasons, known.SIFT_FLOW, {**splits}, {}, faults
    )


def _assign_splits(
    paths: Sequence[Path],
    matches: Sequence[pairing.Match],
    alone: Sequence[pairing.File],
    is_camvid: bool,
    faults: list[tuple[str, str]],
) -> str:
    """Set each photo's split, and say how. A photo that no list names gets none."""
    photos = [*(match.photo for match in matches), *alone]
    is_segnets = all("annot" in "".join(match.mask.folders) for match in matches)
    if is_camvid and not is_segnets and all(known.camvid_split(m.name) for m in matches):
        for photo in photos:
            photo.split = known.camvid_split(photo.base) or ""
        return "CamVid's standard splits, rebuilt from the frame names."
    if any(match.photo.split for match in matches):
        for photo in photos:
            photo.split = photo.split or "train"
        return "Splits from the folder names."
    lists = [path for path in paths if _SPLIT_LIST.fullmatch(path.name)]
    lists = [path for path in lists if path.parent.name == "Segmentation"] or lists
    if lists:
        listed: dict[Path, str] = {}
        for path in lists:
            split = pairing.split_of([path.stem])
            found, missing = _listed(path, [photo.path for photo in photos])
            faults += [(split, f"{path} names '{name}', which is not here.") for name in missing]
            for photo_path in found:
                if listed.setdefault(photo_path, split) != split:
                    faults.append(
                        ("", f"{photo_path} is in the {listed[photo_path]} list and in {path}.")
                    )
        if not listed:
            raise UserError(f"{lists[0]} names none of the photos here. Correct or remove it.")
        for photo in photos:
            photo.split = listed.get(photo.path, "")
        return f"Splits from {', '.join(path.name for path in lists)}."
    val = held_out(match.name for match in matches)
    for match in matches:
        match.photo.split = "val" if match.name in val else "train"
    for photo in alone:
        photo.split = "train"
    return "No splits given: about 15% is held out as val, with neighbouring frames together."


def read_folder(root: Path) -> Dataset:
    """Recognise the layout. Faults of single files are collected, not raised."""
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. DATA is a folder, `camvid` or `tfds:NAME`.")
    description, paths = read_description(root), pairing.walk(root)
    if any(path.suffix == ".mat" and "SemanticLabels" in path.parts for path in paths):
        return _sift_flow(root, paths)
    suffixes = image_suffixes()
    pictures = [path for path in paths if path.suffix.lower() in suffixes]
    if not pictures:
        raise UserError(f"{root} holds no images. Point at the folder with the photos and masks.")
    files = pairing.classify(root, pictures, description.folders)
    matches, alone, faults = pairing.pair(files)
    if not matches:
        roles = collections.Counter(file.role for file in files)
        raise UserError(
            f"No photo in {root} has a mask ({roles['photo']} photos, {roles['mask']} masks). "
            "Their names must match apart from a suffix such as _mask. If the folders were "
            'mistaken, name them in streetseg.toml: images = "..." and masks = "...".'
        )
    classes, codecs = find_classes(root, paths, matches, description)
    how = _assign_splits(paths, matches, alone, classes.kind == "camvid", faults)

    splits: dict[str, list[Entry]] = collections.defaultdict(list)
    for match, codec in zip(matches, codecs, strict=True):
        instances = match.instances.path if match.instances else None
        pair = match.name, match.photo.path, match.mask.path, codec, instances
        splits[match.photo.split].append(FilePair(*pair, description.mask_orientation))
    unlisted = splits.pop("", [])
    remarks = [f"{len(unlisted)} labelled frame(s) are in no split list."] if unlisted else []
    unlabelled = collections.defaultdict(list)
    paired_trees = {match.photo.folders[:1] for match in matches}
    for photo in alone:
        if photo.split in splits and photo.folders[:1] in paired_trees:
            faults.append((photo.split, f"{photo.path} has no mask. Add one or move the photo."))
        else:
            unlabelled[
                photo.split if photo.split and photo.split not in splits else "other"
            ].append(photo.path)
    example = matches[0].photo.path.relative_to(root), matches[0].mask.path.relative_to(root)
    reasons = [f"Paired by name, as in {example[0]} and {example[1]}.", classes.reason, how]
    ordered: dict[str, Split] = {s: splits[s] for s in ("train", "val", "test") if s in splits}
    name = root.resolve().name
    return Dataset(
        name, classes.kind, reasons, classes.labels, ordered, {**unlabelled}, faults, remarks
    )
