"""Which split each photo is in: by what its format states, by folders, or by lists."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from streetseg_jax.data import known
from streetseg_jax.data.formats import words
from streetseg_jax.data.formats.pairing import File
from streetseg_jax.data.formats.reading import Folder, Reading
from streetseg_jax.data.media.images import image_suffixes
from streetseg_jax.errors import UserError
from streetseg_jax.files import read_text


def _guesses(line: str) -> list[str]:
    """The paths that a line could mean, best first, without a picture's suffix."""
    line = words.fold(line.strip().replace("\\", "/"))
    cell = re.split(r"[\t;|,]", line)[0]
    if line.startswith("#") or not cell.strip('" '):
        return []
    found = [guess.strip('" ') for guess in (cell, line, cell.split()[0])]
    if " " in cell and Path(found[2]).suffix in image_suffixes():  # a photo, then its mask
        found.insert(0, found[2])
    return [g.removesuffix(s) if (s := Path(g).suffix) in image_suffixes() else g for g in found]


def read_list(folder: Folder, path: Path, photos: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """The photos that a list names, and its lines that name none."""
    index: dict[object, list[Path]] = collections.defaultdict(list)
    for photo in photos:
        parts = [words.fold(part) for part in folder.parts(photo)]
        for leaf in (words.fold(photo.stem), File.of(photo, ()).frame):
            for start in range(len(parts) + 1):
                index[*parts[start:], leaf].append(photo)
    found, missing = [], []
    for guesses in filter(None, map(_guesses, read_text(path).splitlines())):
        paths = [guess.split("/") for guess in guesses]
        leaves = (lambda leaf: leaf, lambda leaf: File.of(Path(f"{leaf}.x"), ()).frame)
        keys = ((*p[i:-1], form(p[-1])) for form in leaves for p in paths for i in range(len(p)))
        hits = next((index[key] for key in keys if key in index), [])
        own = [p for p in hits if words.split_in(path.stem) in map(words.split_in, folder.parts(p))]
        if len(hits := own or hits) > 1:
            raise UserError(f"{path}: '{guesses[0]}' could be {hits[0]} or {hits[1]}.")
        found += hits
        missing += [] if hits else [(guesses[0], bool(found))]

    def form(name: str) -> tuple[bool, bool]:
        return " " in name, any(map(str.isdigit, name))

    forms = {form(photo.stem) for photo in found}

    def is_title(name: str) -> bool:
        """A line above the first name that does not look like one."""
        heading = words.words_of(name) & {*words.PHOTO, "name", "file", "filename", "id", "path"}
        return form(name.rpartition("/")[2]) not in forms or bool(heading and not form(name)[1])

    return found, [name for name, is_below in missing if is_below or not is_title(name)]


def _by_folders(folder: Folder, paths: Sequence[Path]) -> dict[Path, str]:
    """By the folder that is named for a split, or that has a sibling named for another."""
    given = {name: split for split, names in folder.description.splits.items() for name in names}
    places = {path.parent: folder.parts(path) for path in paths}
    siblings = collections.defaultdict(set)
    for parts in places.values():
        for depth, name in enumerate(parts):
            siblings[parts[:depth]].add(name)
    patterns: dict[object, set[str]] = collections.defaultdict(set)
    for parent, names in siblings.items():
        for name in filter(words.split_in, names):
            patterns[parent, words.apart_from_split(name)].add(words.split_in(name))
            patterns[parent, None].add(words.split_named(name))

    def split_of(parts: tuple[str, ...]) -> str:
        if stated := [given[name] for name in parts if name in given]:
            return stated[-1]
        ranked = []
        for depth, name in enumerate(parts):
            if split := words.split_in(name):
                is_plain = bool(words.split_named(name))
                has_twin = len(patterns[parts[:depth], words.apart_from_split(name)]) > 1
                among_splits = bool(patterns[parts[:depth], None] - {"", split})
                ranked.append((2 * is_plain + (has_twin or among_splits), split, name))
        best = max(ranked, default=(0, "", ""))
        rivals = {split for rank, split, _ in ranked if rank == best[0]}
        if len(rivals) > 1 or (best[0] == 0 and best[1] in ("val", "test")):
            raise UserError(
                f"It is unclear whether the folder '{best[2]}' in {'/'.join(parts)} names a split. "
                f'Say so in streetseg.toml: splits = {{ {best[1]} = ["{best[2]}"] }}, or list it '
                "under the split that it belongs to."
            )
        return best[1] if best[0] else ""

    splits = {parent: split_of(parts) for parent, parts in places.items()}
    return {path: splits[path.parent] for path in paths}


def _by_lists(folder: Folder, reading: Reading, known: Mapping[Path, str]) -> dict[Path, str]:
    stems = {photo.stem for photo in known}
    lists = [
        p
        for p in folder.with_suffix(".txt", ".csv", ".lst")
        if p not in reading.used and p.stem not in stems
    ]
    twins = collections.defaultdict(set)
    for path in filter(lambda p: words.split_in(p.stem), lists):
        twins[words.apart_from_split(path.stem)].add(words.split_in(path.stem))
    is_voc = any(path.parent.name == "Segmentation" for path in lists)
    lists = [
        path
        for path in lists
        if (path.parent.name == "Segmentation" or not is_voc)
        and words.split_in(path.stem)
        and (words.split_named(path.stem) or len(twins[words.apart_from_split(path.stem)]) > 1)
    ]
    listed: dict[Path, str] = {}
    for path in lists:
        try:
            split, (found, missing) = (
                words.split_in(path.stem),
                read_list(folder, path, list(known)),
            )
        except UserError:
            if {"val", "test"} & {*known.values()}:
                continue  # the folders settle it
            raise
        if not found and (any(known.values()) or len(words.words_of(path.stem)) > 1):
            continue  # it is about something else, and is reported as unread
        reading.used.add(path)
        if not any(known.values()):
            reading.faults += [
                (split, f"{path} names '{name}', which is not here.") for name in missing
            ]
        for photo in found:
            other = listed.setdefault(photo, split)
            if other != split or known[photo] not in ("", "train", split):
                other = other if other != split else known[photo]
                reading.faults.append(("", f"{photo} is in the {other} split and in {path}."))
    if lists and not listed and reading.used.intersection(lists):
        raise UserError(f"{lists[0]} names none of the photos here. Correct or remove it.")
    return listed


def assign_splits(
    folder: Folder, reading: Reading, alone: Sequence[Path]
) -> tuple[dict[Path, str], str]:
    """Each photo's split, and how it was found. A photo that lists leave out gets none."""
    labelled = [item.image for item in reading.items]
    photos, stated = [*labelled, *alone], {item.image: item.split for item in reading.items}
    if all(stated.values()):
        return dict.fromkeys(alone, "") | stated, "Splits as the labels state them."
    is_segnets = any(
        words.words_of(path.parent.name) & {"annot", "prepped"} for path in reading.used
    )
    if (
        reading.kind == "camvid"
        and not is_segnets
        and all(known.camvid_split(p.stem) for p in labelled)
    ):
        splits = {photo: known.camvid_split(photo.stem) or "" for photo in photos}
        return splits, "CamVid's standard splits, rebuilt from the frame names."
    splits = {p: next(filter(None, map(words.split_named, folder.parts(p))), "") for p in alone}
    splits |= _by_folders(folder, labelled) | {path: s for path, s in stated.items() if s}
    has_folders, listed = any(splits[path] for path in labelled), _by_lists(folder, reading, splits)
    if listed and not has_folders:
        rest = "" if "train" in listed.values() else "train"
        return dict.fromkeys(photos, rest) | listed, "Splits from the lists."
    splits = {
        p: s or ("train" if p in stated or not has_folders else "") for p, s in splits.items()
    }
    how = "Splits from the folder names" + " and the lists" * bool(listed) + "."
    return splits | listed, how if has_folders else ""
