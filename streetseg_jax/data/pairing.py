"""Which files in a folder are photos, masks and instance masks, and which belong together."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data import images
from streetseg_jax.data.splits import natural_key
from streetseg_jax.errors import UserError
from streetseg_jax.files import LEDGER, OutputFolder

_SPLIT = re.compile(
    r"(?:^|[\W_])(train|val|test)(?:ing|id|idation)?(?:annots?|labels?|masks?|images?)?(?:$|[\W_0-9])"
)
# The first pattern that matches a folder's name gives its role.
_FOLDER_ROLES = {
    "other": r"depth|disparity|panoptic|overlay|visuali[sz]|preview|coarse|train_extra|rightimg",
    "instances": r"instance|segmentationobject|(^|[\W_])inst($|[\W_])",
    "mask": r"(?<!un)(annot|label)|mask|ground.?truth|gtfine|segmentation|semantic|target"
    r"|(^|[\W_])(gts?|segs?|anns?)($|[\W_])",
    "photo": r"image|img|photo|frame|jpeg|rgb",
}
_SUFFIX_ROLES = {
    "other": r"gtcoarse_\w+|depth|disparity|overlay|panoptic",
    "instances": r"(gtfine_)?instance(train)?ids|inst(ances?)?(_?(mask|label|id)s?)?",
    "mask": r"(gtfine_)?(labelids|labeltrainids|color)|(color_|class_|semantic_)?(label|mask)s?"
    r"|l|gt|seg|segmentation|annotation|annot|semantic|class|train_id|lab",
    "photo": r"leftimg8bit|image|img|rgb|photo|raw|sat",
}
_PREFIX = re.compile(r"^(image|img|photo|frame|mask|label|gt|seg)[_-]?(?=[0-9])", re.IGNORECASE)


@dataclasses.dataclass
class File:
    path: Path
    folders: tuple[str, ...]  # between the data set's root and the file
    base: str  # the stem without a suffix such as _mask
    suffix: str
    role: str  # photo, mask, instances or other
    split: str


@dataclasses.dataclass(frozen=True)
class Match:
    name: str
    photo: File
    mask: File
    instances: File | None


def walk(root: Path) -> list[Path]:
    """Files below a folder in natural order, without hidden ones and this program's own output."""
    found: list[Path] = []
    visited, outputs = set(), []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here, real = Path(folder), os.path.realpath(folder)
        is_loop = real in visited and any(os.path.realpath(p) == real for p in here.parents)
        if is_loop or ("run.json" in names and here != root):
            subfolders.clear()
            continue
        visited.add(real)
        if LEDGER in names:
            outputs.append(OutputFolder(here))
        subfolders[:] = [s for s in subfolders if not s.startswith((".", "__MACOSX"))]
        owners = [o for o in outputs if o.root != root or here != root]
        owners = [o for o in owners if here.is_relative_to(o.root)]
        found += [
            path
            for path in (here / name for name in names if not name.startswith("."))
            if not any(o.wrote(path.relative_to(o.root).as_posix()) for o in owners)
        ]
    return sorted(found, key=lambda path: natural_key(str(path)))


def split_of(folders: Iterable[str]) -> str:
    """train, val, test or "", from the innermost folder that names one."""
    found = [_SPLIT.search(folder.casefold()) for folder in folders]
    return next((match[1] for match in reversed(found) if match), "")


def strip_suffix(stem: str) -> tuple[str, str, str]:
    """A stem's base, its suffix and the role that the suffix names."""
    for role, pattern in _SUFFIX_ROLES.items():
        if match := re.fullmatch(rf"(.+?)[_.\- ]({pattern})", stem, re.IGNORECASE):
            return match[1], match[2].casefold(), role
    return stem, "", ""


def _folder_role(folders: Sequence[str]) -> str:
    roles = [
        next((r for r, pattern in _FOLDER_ROLES.items() if re.search(pattern, f.casefold())), "")
        for f in folders
    ]
    # masks/images_a holds masks, and masks/instances holds instances.
    return next((role for role in _FOLDER_ROLES if role in roles), "")


def _looks_like_mask(path: Path) -> bool:
    """Few colours in flat areas."""
    try:
        with images.opened(path) as image:
            pixels = np.asarray(image)
            flat = (pixels[:, 1:] == pixels[:, :-1]).sum() >= 0.7 * pixels[:, 1:].size
            few = pixels.ndim == 2 or image.getcolors(256) is not None
            return bool(image.format != "JPEG" and flat and few)
    except UserError:
        return False


def classify(root: Path, paths: Sequence[Path], given: Mapping[str, str]) -> list[File]:
    """Give each picture a role: from the `given` folders, else by names, else by content."""
    shared = len(Path(os.path.commonpath([path.parent for path in paths])).parts)
    folder_roles = {p: _folder_role(p.parts[shared:]) for p in {path.parent for path in paths}}
    files = []
    for path in paths:
        base, suffix, by_suffix = strip_suffix(path.stem)
        by_folder = folder_roles[path.parent]
        if suffix in ("l", "color") and by_folder != "mask" and path.suffix.lower() != ".png":
            base, suffix, by_suffix = path.stem, "", ""  # a left camera or a colour photo
        if not by_suffix and re.match(r"(mask|label|gt|seg)[_-]?[0-9]", path.stem.casefold()):
            by_suffix = "mask"
        role = next((r for r in _FOLDER_ROLES if r in (by_suffix, by_folder)), "photo")
        inside = [r for r, folder in given.items() if path.is_relative_to(root / folder)]
        if len(inside) == 1 and not (inside == ["mask"] and by_suffix in ("instances", "other")):
            role = inside[0]
        elif not inside and role in given:
            role = "other"
        folders = path.parent.relative_to(root).parts
        files.append(File(path, folders, base, suffix, role, split_of(folders)))
    if not given and not {"photo", "mask"} <= {file.role for file in files}:
        verdicts: dict[tuple[Path, str, str], bool] = {}
        for file in (f for f in files if f.role in ("photo", "mask")):
            kind = file.path.parent, file.suffix, file.path.suffix
            if kind not in verdicts:
                verdicts[kind] = _looks_like_mask(file.path)
            file.role = "mask" if verdicts[kind] else "photo"
    return files


def _preference(mask: File) -> tuple[bool, bool]:
    """Of several masks for one photo, ids beat colours and Cityscapes' ids beat its train ids."""
    where = " ".join([*mask.folders, mask.suffix]).casefold()
    return bool(re.search("colou?r|rgb", where)), "trainids" in where


def pair(files: Sequence[File]) -> tuple[list[Match], list[File], list[tuple[str, str]]]:
    """The matches, the photos without a mask, and faults as (split, message)."""
    by_role = {role: [f for f in files if f.role == role] for role in _FOLDER_ROLES}
    # Folder names on both sides, such as a city or a sequence, tell frames of one name apart.
    common = {name for file in by_role["photo"] for name in file.folders}
    common &= {name for file in by_role["mask"] for name in file.folders}

    def keys(file: File) -> list[str]:
        return [s.casefold() for s in (file.path.stem, file.base, _PREFIX.sub("", file.base))]

    def place(file: File) -> tuple[str, ...]:
        return file.split, *(name for name in file.folders if name in common)

    index: dict[tuple[object, ...], list[File]] = collections.defaultdict(list)
    for file in files:
        for key in dict.fromkeys(keys(file)):
            index[file.role, key].append(file)
            index[file.role, key, place(file)].append(file)

    def partners(photo: File, role: str) -> list[File]:
        for key in keys(photo):
            if found := index.get((role, key, place(photo))):
                return found
        for key in keys(photo):
            if len(index["photo", key]) == 1 and (found := index.get((role, key))):
                return found
        return []

    matches, alone, faults = [], [], []
    owner: dict[Path, File] = {}
    for photo in by_role["photo"]:
        masks = sorted(partners(photo, "mask"), key=_preference)
        if not masks:
            alone.append(photo)
            continue
        if masks[1:] and _preference(masks[0]) == _preference(masks[1]):
            message = f"{photo.path} has two masks: {masks[0].path} and {masks[1].path}."
            faults.append((photo.split, message + " Name the folder in streetseg.toml."))
        elif masks[0].path in owner:
            message = (
                f"{masks[0].path} has two photos: {owner[masks[0].path].path} and {photo.path}."
            )
            faults.append((photo.split, message + " Remove one, or use streetseg.toml."))
        owner |= {mask.path: photo for mask in masks}
        instances = sorted(partners(photo, "instances"), key=_preference)
        name = "/".join([*(f for f in place(photo)[1:] if not split_of([f])), photo.base])
        matches.append(Match(name, photo, masks[0], instances[0] if instances else None))
    faults += [
        (mask.split, f"The mask {mask.path} has no photo. Add the photo or remove the mask.")
        for mask in by_role["mask"]
        if mask.path not in owner
    ]
    return matches, alone, faults
