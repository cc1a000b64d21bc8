"""The photos and videos among a user's files and folders, each with a name of its own."""

import collections
import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data.media import images
from streetseg_jax.data.media.video import read_video
from streetseg_jax.data.tree import walk
from streetseg_jax.errors import UserError, listed
from streetseg_jax.files import PathLike

# These are videos even when broken, so that the fault is reported. Other suffixes are tried.
_VIDEOS = {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv"}
_TEXT = {".txt", ".json", ".jsonl", ".csv", ".xml", ".yaml", ".yml", ".toml", ".md", ".html"}


@dataclasses.dataclass(frozen=True)
class Input:
    name: str  # of its outputs: its path below its folder, less the suffix
    path: Path
    is_video: bool

    def digest(self) -> str:
        """Identifies the file wherever it lies, by its size and both ends."""
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            start, size = file.read(2**16), file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 2**16))
            return hashlib.sha256(b"%d" % size + start + file.read()).hexdigest()[:16]
        return ""


@dataclasses.dataclass(frozen=True)
class Footage:
    inputs: list[Input]
    skipped: list[Path]  # files that are neither photo nor video
    failures: list[str]  # which grow as files turn out to be broken

    def report(self) -> None:
        """Name what was skipped, and raise what failed."""
        if self.skipped:
            print(
                f"Skipped {len(self.skipped)} file(s) that are no photo or video:",
                listed(self.skipped, 20),
            )
        if self.failures:
            raise UserError("\n".join(self.failures))

    def stride_for(self, wanted: int) -> int:
        """The N at which every Nth frame of the videos gives about so many."""
        total = 0
        for item in (item for item in self.inputs if item.is_video):
            with contextlib.suppress(UserError), read_video(item.path) as video:
                total += video.count or 0
        return max(1, total // wanted)

    def frames(self, every: int, photos_every: int = 1) -> Iterator[tuple[Input, str, np.ndarray]]:
        """Photos and about every Nth frame of the videos, each with its input and its name."""
        photos = [item for item in self.inputs if not item.is_video][::photos_every]
        for item in [*photos, *(item for item in self.inputs if item.is_video)]:
            try:
                if not item.is_video:
                    yield item, item.name, images.read_image(item.path)
                    continue
                with read_video(item.path) as video:
                    for frame in video.frames(every, roughly=True):
                        yield item, f"{item.name}_{frame.index:06d}", frame.rgb
                    self.failures.extend(filter(None, [video.damage]))
            except UserError as error:
                self.failures.append(str(error))


def _is_video(path: Path) -> bool | None:
    """None for a file that is neither a video nor a photo."""
    suffix = path.suffix.lower()
    if suffix in _VIDEOS or suffix in images.image_suffixes():
        return suffix in _VIDEOS
    if suffix not in _TEXT and path.is_file():
        for is_video, read in ((False, images.opened), (True, read_video)):
            with contextlib.suppress(UserError), read(path) as content:
                if getattr(content, "format", "") != "MPEG":  # Pillow knows it, and cannot read it
                    return is_video
    return None


def _told_apart(namesakes: Sequence[Input]) -> Iterator[str]:
    """With the folders that differ, and then the suffix."""
    parents = collections.Counter(item.path.parent for item in namesakes)
    top = os.path.commonpath(list(parents))
    for item in namesakes:
        name = (
            item.path.relative_to(top).with_suffix("").as_posix() if len(parents) > 1 else item.name
        )
        yield name + f"_{item.path.suffix[1:]}" * (parents[item.path.parent] > 1)


def _named(found: Iterable[Input]) -> list[Input]:
    groups = collections.defaultdict(list)
    for item in found:
        groups[item.name.casefold(), item.is_video].append(item)
    named: dict[str, Input] = {}
    taken = {key[0] for key, items in groups.items() if len(items) == 1}
    for items in groups.values():
        for item, name in zip(items, _told_apart(items), strict=True):
            while name in named or (len(items) > 1 and name.casefold() in taken):
                name += "_"
            taken.add(name.casefold())
            named[name] = dataclasses.replace(item, name=name)
    return list(named.values())


def find_footage(sources: Sequence[PathLike]) -> Footage:
    found: dict[Path, Input] = {}
    skipped, failures = [], []
    for given in map(Path, sources):
        if not os.path.exists(given):
            raise UserError(f"There is no file or folder {given}.")
        names = {given: Path(given.name)}
        if given.is_dir():
            listing = walk(given)
            names = {path: path.relative_to(given) for path in listing.files}
            failures += listing.unreadable
        kinds = {path: _is_video(path) for path in names}
        if all(kind is None for kind in kinds.values()):
            what = "holds no" if given.is_dir() else "is no"
            failures.append(f"{given} {what} image or video that can be read.")
        for path, kind in kinds.items():
            if kind is None:
                skipped += [path] if given.is_dir() else []
            else:
                item = Input(
                    names[path].with_suffix("").as_posix(), Path(os.path.abspath(path)), kind
                )
                found.setdefault(item.path, item)
    footage = Footage(_named(found.values()), skipped, failures)
    if not found:
        footage.report()
    return footage
