"""One pass over the training frames: checks every file, and gathers what training needs."""

import dataclasses
import hashlib
import threading
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy import ndimage

from streetseg_jax.data.dataset import Entry, Example, Split, pixel_digest
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.media.images import resize_label
from streetseg_jax.progress import passing
from streetseg_jax.threads import ahead

PRIOR_SHAPE = 96, 128


class Frames(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Example: ...


class FrameCache:
    """A split's decoded frames. The first that fit in the budget are kept; the rest are reread.

    Training visits frames at random, so evicting old ones would gain nothing.
    """

    def __init__(self, split: Split, megabytes: float) -> None:
        self.split = split
        self._room = megabytes * 2**20
        self._kept: dict[int, Example] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Example:
        example = self._kept.get(index)
        if example is None:
            example = dataclasses.replace(self.split[index].load(), instances=None)
            size = example.image.nbytes + example.label.nbytes
            with self._lock:
                if size <= self._room and index not in self._kept:
                    self._kept[index], self._room = example, self._room - size
        return example


@dataclasses.dataclass(frozen=True)
class Survey:
    """Statistics of a split."""

    digests: list[str]  # of each frame's pixels
    fingerprint: str  # of all photos and labels, in order
    sizes: np.ndarray  # [frames,2]
    counts: np.ndarray  # [frames,classes] pixels
    location_counts: np.ndarray  # [96,128,classes]: frames with each class at each place
    people: np.ndarray  # [objects,5]: frame, top, left, bottom, right of each protected component

    @classmethod
    def joined(cls, parts: Sequence[Survey]) -> Survey:
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.digests) for part in parts)])
        return cls(
            [digest for part in parts for digest in part.digests],
            "+".join(part.fingerprint for part in parts),
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.counts for part in parts]),
            np.sum([part.location_counts for part in parts], 0),
            np.concatenate(
                [p.people + [n, 0, 0, 0, 0] for p, n in zip(parts, starts, strict=False)]
            ),
        )

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of all pixels, void included."""
        return self.counts.sum(0) / self.sizes.prod(1).sum()

    @property
    def median_height(self) -> int:
        return int(np.median(self.sizes[:, 0]))


def survey(frames: FrameCache, labels: LabelSpace, labelled_by: str = "") -> Survey:
    """A teacher's identity stands for its labels, whose last pixels differ between machines."""
    is_protected = np.isin(np.arange(256), labels.protected)

    def measure(index: int) -> tuple[str, str, tuple[int, ...], np.ndarray, np.ndarray, list]:
        example = frames[index]
        label = example.label
        components = ndimage.label(is_protected.take(label), np.ones((3, 3)))[0]
        boxes = [
            (index, r.start, c.start, r.stop, c.stop) for r, c in ndimage.find_objects(components)
        ]
        counts = np.bincount(label.ravel(), minlength=256)[: len(labels)]
        digests = pixel_digest(example.image), labelled_by or pixel_digest(label)
        return *digests, label.shape, counts, resize_label(label, *PRIOR_SHAPE), boxes

    fingerprint = hashlib.sha256(repr(labels.names).encode())
    locations = np.zeros((*PRIOR_SHAPE, 256), np.int32)
    rows, columns = np.indices(PRIOR_SHAPE)
    digests, sizes, counts, people = [], [], [], []
    measured = passing(ahead(measure, range(len(frames))), "Checking", len(frames))
    for digest, label_digest, size, count, small, boxes in measured:
        fingerprint.update((digest + label_digest).encode())
        locations[rows, columns, small] += 1
        digests.append(digest)
        sizes.append(size)
        counts.append(count)
        people += boxes
    return Survey(
        digests,
        fingerprint.hexdigest()[:16],
        np.array(sizes),
        np.array(counts),
        locations[..., : len(labels)].copy(),
        np.array(people, int).reshape(-1, 5),
    )


def digests_of(split: Split) -> list[str]:
    """Each frame's digest. Reading them also checks every file."""

    def digest(entry: Entry) -> str:
        return pixel_digest(entry.load().image)

    return list(ahead(digest, split))
