"""A validation split that does not separate neighbouring video frames."""

import collections
import re
import zlib
from collections.abc import Iterable, Sequence

_SHARE = 0.15
_LONG_SEQUENCE = 20


def natural_key(name: str) -> list[str | int]:
    """Sorts frame_2 before frame_10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def _source_frame(name: str) -> str:
    """The name without Roboflow's suffix, which differs between copies of one frame."""
    return re.sub(r"_[a-zA-Z]+\.rf\.\w+$", "", name)


def sequence_of(name: str) -> str:
    """The name without its frame number."""
    return re.sub(r"[0-9]+(\D*)$", r"\1", _source_frame(name))


def held_out(names: Iterable[str]) -> set[str]:
    """About 15% of the names: the end of each long sequence, and whole short ones by a hash."""
    names = list(names)
    sequences = collections.defaultdict(list)
    for frame in sorted({_source_frame(name) for name in names}, key=natural_key):
        sequences[sequence_of(frame)].append(frame)

    def tail(frames: Sequence[str]) -> Sequence[str]:
        return frames[-max(1, round(_SHARE * len(frames))) :]

    def draw(key: str) -> float:
        return zlib.crc32(key.encode("utf-8", "replace")) / 2**32

    chosen: set[str] = set()
    for key, frames in sequences.items():
        if len(frames) >= _LONG_SEQUENCE:
            chosen.update(tail(frames))
        elif draw(key) < _SHARE:
            chosen.update(frames)
    if not 0 < len(chosen) <= sum(map(len, sequences.values())) / 2:
        frames = sequences[min(sequences, key=lambda key: (len(sequences[key]), draw(key)))]
        chosen = set(frames if len(sequences) > 1 else tail(frames))
    held = {name for name in names if _source_frame(name) in chosen}
    return held if len(held) < len(names) else set()
