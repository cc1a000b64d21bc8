"""Which pictures are photos, masks and instance masks, and which belong together.

Files are first grouped by the name of their frame. Only what then tells the files of a group apart
can give them roles, so a word that photo and mask share, such as a scene's name, means nothing.
"""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data.formats import words
from streetseg_jax.data.formats.reading import Folder
from streetseg_jax.data.media import images
from streetseg_jax.errors import UserError

_PHOTO_MARKS = {*words.PHOTO, "leftimg8bit", "raw", "sat", "png"}
_WEAK_MARKS = {"l", "color", "class", "lab", "id", "ids"}  # `_l` is also a left camera
_LABEL_MARKS = words.LABEL | words.INSTANCES
_MARKS = _PHOTO_MARKS | _WEAK_MARKS | _LABEL_MARKS | words.OTHER | words.PREDICTION
_TOKEN = re.compile(r"(?:image|img|photo|frame|mask|label|gt|seg)(?=[0-9])|[^_.\- ]+")
# What a frame's name leaves out of its photo's file name.
_PHOTO_SUFFIX = re.compile(
    r"(?<=.)([_.\- ](leftimg8bit|image|img|rgb|photo|raw|sat|(l|color)(?=\.png)))?\.[^.]+$",
    re.IGNORECASE,
)


@dataclasses.dataclass(eq=False)
class File:
    path: Path
    folders: tuple[str, ...]
    frame: tuple[str, ...]  # the stem's words, less the marks
    marks: frozenset[str]
    role: str = ""  # photo, mask, instances or other

    @classmethod
    def of(cls, path: Path, folders: tuple[str, ...]) -> File:
        stem = re.sub(r"_train(?=_(id|color)$)", "", words.fold(path.stem))
        tokens = _TOKEN.findall(stem)
        if "gtfine" in tokens[1:]:  # what follows it names the kind of label
            tokens = [t for i, t in enumerate(tokens) if i <= tokens.index("gtfine") or t in _MARKS]
        return cls(
            path,
            folders,
            tuple(t for t in tokens if t not in _MARKS),
            frozenset(_MARKS & {*tokens}),
        )

    @property
    def is_jpeg(self) -> bool:
        return self.path.suffix.lower() in (".jpg", ".jpeg")

    def words_beyond(self, other: File) -> set[str]:
        """The words of its path that the other's lacks."""
        folders = (name for name in self.folders if name not in other.folders)
        return set(self.marks - other.marks).union(*map(words.words_of, folders))


@dataclasses.dataclass(frozen=True)
class Match:
    name: str
    photo: File
    mask: File
    instances: File | None


@dataclasses.dataclass
class Pairs:
    matches: list[Match] = dataclasses.field(default_factory=list)
    photos_alone: list[Path] = dataclasses.field(default_factory=list)
    masks_alone: list[Path] = dataclasses.field(default_factory=list)
    faults: list[tuple[Path | str, str]] = dataclasses.field(default_factory=list)


def _role_of_words(found: frozenset[str]) -> str:
    if found & (words.OTHER | words.PREDICTION):
        return "other"
    return "mask" if found & _LABEL_MARKS else "photo" if found & words.PHOTO else ""


def _role_by_name(file: File, shared: frozenset[str], outermost: bool) -> str:
    roles = [_role_of_words(words.words_of(name)) for name in file.folders if name not in shared]
    by_folder = next(filter(None, roles if outermost else reversed(roles)), "")
    marks = file.marks - shared
    by_mark = _role_of_words(marks)
    if by_mark != "other" and marks & _WEAK_MARKS and not file.is_jpeg and by_folder != "photo":
        by_mark = "mask"
    return next((role for role in ("other", "mask") if role in (by_mark, by_folder)), "photo")


def _assign_by_names(group: Sequence[File]) -> None:
    """The first reading of the names that gives the frame both a photo and a mask."""
    shared = frozenset.intersection(*(file.marks.union(file.folders) for file in group))
    for ignored, outermost in ((shared, True), (shared, False), (frozenset[str](), False)):
        for file in group:
            file.role = _role_by_name(file, ignored, outermost)
        if {"photo", "mask"} <= {file.role for file in group}:
            return
    for file in (f for f in group if f.is_jpeg and f.role == "mask"):
        file.role = "photo"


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


def _assign_by_content(files: Iterable[File]) -> None:
    verdicts: dict[object, bool] = {}
    for file in files:
        if words.OTHER.isdisjoint(file.marks.union(*map(words.words_of, file.folders[-1:]))):
            kind = file.path.parent, file.marks, file.path.suffix
            if kind not in verdicts:
                verdicts[kind] = _looks_like_mask(file.path)
            file.role = "mask" if verdicts[kind] else "photo"


def _assign_by_description(folder: Folder, files: Sequence[File]) -> None:
    given = folder.description.folders
    samples = {file.path.parent: file.path for file in files}
    inside = {
        parent: [role for role, name in given.items() if folder.is_within(path, name)]
        for parent, path in samples.items()
    }
    for role in set(given).difference(*inside.values()):
        raise UserError(f"streetseg.toml names the folder {given[role]}, which holds no picture.")
    for file in files:
        roles = inside[file.path.parent]
        innermost = [r for r in roles if len(given[r]) == max(len(given[o]) for o in roles)]
        if len({given[role] for role in innermost}) == len(innermost) == 1:
            file.role = "other" if file.marks & words.OTHER else innermost[0]
        elif not roles and file.role in given:
            file.role = "other"


def _best(files: Sequence[File], rank: Callable[[File], object]) -> list[File]:
    ranks = [repr(rank(file)) for file in files] if files[1:] else [""] * len(files)
    return [file for file, own in zip(files, ranks, strict=True) if own == min(ranks)]


def _choose_labels(photo: File, files: Sequence[File], is_given: bool) -> list[list[File]]:
    """The photo's best masks and its best instance masks. More than one is a tie."""
    kinds: list[list[File]] = [[], []]
    for file in files:
        own = file.words_beyond(photo) if not is_given else set(file.marks - photo.marks)
        if not own & words.OTHER:
            kinds[file.role == "instances" or bool(own & words.INSTANCES)].append(file)

    def rank(file: File) -> tuple[bool, ...]:
        own = file.words_beyond(photo)
        second = words.PREDICTION, words.SECOND, {"labeltrainids", "instancetrainids"}
        return *(bool(own & kind) for kind in second), not photo.marks - _PHOTO_MARKS <= file.marks

    return [_best(kind, rank) for kind in kinds]


def _pair_place(
    photos: Sequence[File], labels: Sequence[File], prefix: Sequence[str], is_given: bool
) -> Pairs:
    """The files of one frame."""
    pairs, claims = Pairs(), collections.defaultdict(list)
    for photo in photos:
        namesakes = [f for f in labels if photos[1:] and f.path.stem == photo.path.stem]
        masks, instances = _choose_labels(photo, namesakes or labels, is_given)
        if masks[1:]:
            message = f"{photo.path} has two masks: {masks[0].path} and {masks[1].path}."
            pairs.faults.append((photo.path, f'{message} Choose in streetseg.toml: masks = "..."'))
        if masks:
            name = "/".join([*prefix, _PHOTO_SUFFIX.sub("", photo.path.name)])
            claims[masks[0]].append(Match(name, photo, masks[0], next(iter(instances), None)))
        else:
            pairs.photos_alone.append(photo.path)
    for mask, matches in claims.items():

        def rank(photo: File, mask: File = mask) -> tuple[bool, ...]:
            own = photo.words_beyond(mask)
            is_copy = bool(own & (words.SECOND - words.PHOTO | words.OTHER | words.PREDICTION))
            return is_copy, not own & _PHOTO_MARKS, _looks_like_mask(photo.path)

        first, *others = _best([match.photo for match in matches], rank)
        pairs.matches += [match for match in matches if match.photo is first]
        if others:
            message = f"{mask.path} has two photos: {first.path} and {others[0].path}."
            pairs.faults.append((first.path, f'{message} Choose in streetseg.toml: images = "..."'))
    return pairs


def pair(folder: Folder, paths: Sequence[Path], by_content: bool = False) -> Pairs:
    """Roles come from the description, else from names or, if asked, from the pixels."""
    files = [File.of(path, folder.parts(path)) for path in paths]
    groups = collections.defaultdict(list)
    for file in files:
        groups[file.frame].append(file)
    for group in groups.values():
        _assign_by_names(group)
    if by_content:
        _assign_by_content(file for file in files if len(groups[file.frame]) > 1)
    if folder.description.folders:
        _assign_by_description(folder, files)
    # Folder names on both sides, such as a city or a sequence, tell frames of one name apart.
    sides = ({n for f in files if f.role == role for n in f.folders} for role in ("photo", "mask"))
    common, result = {*map(words.fold, next(sides))} & {*map(words.fold, next(sides))}, Pairs()

    def place(file: File) -> tuple[str, ...]:
        splits = sorted(filter(None, map(words.split_in, file.folders)))
        return *splits, *(name for name in map(words.fold, file.folders) if name in common)

    for group in groups.values():
        photos, labels = (
            collections.defaultdict[tuple[str, ...], list[File]](list) for _ in range(2)
        )
        for file in (f for f in group if f.role != "other"):
            (photos if file.role == "photo" else labels)[place(file)].append(file)
        for where, own in photos.items():
            found = labels.pop(where, [])
            if not found and len(photos) == 1:  # one side may lack folders that the other has
                nested = [p for p in labels if {*p} <= {*where} or {*where} <= {*p}]
                found = [file for other in nested for file in labels.pop(other)]
            prefix = [
                n for n in own[0].folders if words.fold(n) in common and not words.split_in(n)
            ]
            part = _pair_place(own, found, prefix, bool(folder.description.masks))
            result.matches += part.matches
            result.photos_alone += part.photos_alone
            result.faults += part.faults
        result.masks_alone += [own[0].path for own in labels.values()]
    order = {path: place for place, path in enumerate(paths)}
    result.matches.sort(key=lambda match: order[match.photo.path])
    result.photos_alone.sort(key=order.__getitem__)
    return result
