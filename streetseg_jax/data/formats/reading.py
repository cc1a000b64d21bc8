"""What a reader is given, and what it returns."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from streetseg_jax.data.codec import MaskCodec
from streetseg_jax.data.dataset import Example
from streetseg_jax.data.formats import words
from streetseg_jax.data.formats.description import FILE_NAME, Description, read_description
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.media.images import image_suffixes
from streetseg_jax.data.tree import Listing, walk
from streetseg_jax.errors import UserError


@dataclasses.dataclass
class Item:
    """A labelled photo."""

    name: str
    image: Path
    load: Callable[[], Example]
    split: str = ""  # where the format itself states it


@dataclasses.dataclass
class Reading:
    format: str
    labels: LabelSpace
    items: list[Item]
    reasons: list[str]
    used: set[Path]  # the files that were read, apart from the items' photos
    kind: str = "other"
    unlabelled: list[Path] | None = None  # None: every other picture
    faults: list[tuple[Path | str, str]] = dataclasses.field(
        default_factory=list
    )  # by photo or split
    remarks: list[str] = dataclasses.field(default_factory=list)
    codecs: Sequence[MaskCodec] = ()  # how its masks store the classes
    voided: Sequence[int] = ()  # classes whose value or colour the description makes void
    boxes_only: bool = False


@dataclasses.dataclass(frozen=True)
class Folder:
    root: Path
    description: Description
    listing: Listing

    @classmethod
    def open(cls, root: Path) -> Folder:
        description, listing = read_description(root), walk(root)
        for name in description.folders.values():
            path = Path(os.path.abspath(root / name))
            if not path.is_relative_to(os.path.abspath(root)):
                listing.files += sorted(set(walk(path).files).difference(listing.files))
        listing.files = [path for path in listing.files if path != root / FILE_NAME]
        return cls(root, description, listing)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.listing.files if path.suffix.lower() in suffixes]

    def annotation_files(self, suffix: str) -> list[Path]:
        pattern, paths = self.description.annotations, self.with_suffix(suffix)
        return [path for path in paths if not pattern or path.absolute().match(pattern)]

    @functools.cached_property
    def pictures(self) -> list[Path]:
        return self.with_suffix(*image_suffixes())

    def parts(self, path: Path) -> tuple[str, ...]:
        """The folders between the root and a file."""
        return _parts(path.parent, self.root)

    def is_within(self, path: Path, given: str) -> bool:
        """Whether a file lies in a folder that the description names."""
        return _is_within(path.parent, self.root, given)

    def split_of_labels(self, photo: Path, labels: Path) -> str:
        """The split whose folder holds a photo's labels, where the photo lies in none."""
        if any(map(words.split_in, self.parts(photo))):
            return ""
        return next(filter(None, map(words.split_named, self.parts(labels))), "")

    def frame_name(self, photo: Path) -> str:
        """Its path without the folders that only sort photos from labels, or split from split."""
        parts = (p for p in self.parts(photo) if not words.split_named(p))
        return "/".join([*(p for p in parts if not words.words_of(p) & words.PHOTO), photo.stem])

    @functools.cached_property
    def _by_ending(self) -> dict[str, list[Path]]:
        index = collections.defaultdict(list)
        for path in self.pictures:
            if not self.description.images or self.is_within(path, self.description.images):
                parts = [*self.parts(path), path.stem]
                for start in range(len(parts)):
                    index[words.fold("/".join(parts[start:]))].append(path)
        return index

    def find_photo(self, written: str, source: Path, split: str = "") -> Path | None:
        """The photo that a file names, by as much of the written path as exists here."""
        path = PurePosixPath(written.replace("\\", "/"))
        has_suffix = path.suffix.lower() in image_suffixes()
        parts = [*path.parts[:-1], path.stem if has_suffix else path.name]
        beside = [*self.parts(source), *parts]
        keys = [
            "/".join(p[i:]) for p in (beside, parts) for i in range(1 if p is beside else len(p))
        ]
        keys = keys[not self.parts(source) :]
        found = next(filter(None, (self._by_ending.get(words.fold(k)) for k in keys)), [])
        for fits in (
            lambda p: split in map(words.split_in, self.parts(p)),
            lambda p: p.is_relative_to(source.parent.parent),
            lambda p: p.suffix.lower() == path.suffix.lower(),
            lambda p: any(words.words_of(part) & words.PHOTO for part in self.parts(p)),
        )[not split :]:
            found = list(filter(fits, found)) or found if found[1:] else found
        if found[1:]:
            raise UserError(
                f"{source}: '{written}' could be {found[0]} or {found[1]}. Write more of its path, "
                'or name the photos\' folder in streetseg.toml: images = "..."'
            )
        return found[0] if found else None


@functools.lru_cache(256)
def _parts(folder: Path, root: Path) -> tuple[str, ...]:
    return tuple(p for p in Path(os.path.relpath(folder, root)).parts if p != "..")


def _is_within(folder: Path, root: Path, given: str) -> bool:
    if (root / given).is_dir():
        return Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(root / given))
    return f"/{Path(given).as_posix()}/" in "/".join(["", *_parts(folder, root), ""])
