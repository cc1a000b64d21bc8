"""Read every pair of a data set, and collect all of its faults at once."""

import dataclasses
import itertools
from typing import Any

import numpy as np
from PIL import Image

from streetseg_jax.data.dataset import Dataset, Entry, pixel_digest
from streetseg_jax.errors import UserError
from streetseg_jax.progress import passing
from streetseg_jax.threads import ahead

NEAR_DUPLICATE = 0.995  # two frames whose thumbnails correlate more are near-duplicates


@dataclasses.dataclass(frozen=True)
class _Frame:
    name: str
    digest: str
    size: tuple[int, ...]
    counts: np.ndarray  # [classes]
    boxes: np.ndarray  # [classes]
    thumbnail: np.ndarray  # with mean 0 and length 1


@dataclasses.dataclass(frozen=True)
class Audit:
    splits: dict[str, int]  # labelled pairs
    unlabelled: dict[str, int]
    shares: dict[str, np.ndarray]  # of each split's pixels, by class
    boxes: dict[str, np.ndarray]  # each split's number, by class
    sizes: list[tuple[int, ...]]
    faults: list[str]  # these make the data unusable
    remarks: list[str]


def thumbnail_of(rgb: np.ndarray) -> np.ndarray:
    """A vector of mean 0 and length 1, so that the product of two is their correlation."""
    small = Image.fromarray(rgb).resize((32, 24), Image.Resampling.BOX, reducing_gap=1.0)
    grey = np.asarray(small.convert("L"), np.float32).ravel()
    grey -= grey.mean()
    return grey / max(float(np.linalg.norm(grey)), 1e-6)


def _read(entry: Entry, classes: int) -> _Frame | str:
    try:
        example = entry.load()
    except UserError as error:
        return str(error)
    counts = np.array(Image.fromarray(example.label).histogram()[:classes])
    boxed: Any = [] if example.boxes is None else example.boxes[:, 0]
    boxes = np.bincount(np.array(boxed, int), minlength=classes)
    return _Frame(
        entry.name,
        pixel_digest(example.image),
        example.label.shape,
        counts,
        boxes,
        thumbnail_of(example.image),
    )


def _leaks(names: tuple[str, str], first: list[_Frame], second: list[_Frame]) -> list[str]:
    """Remarks on the frames of the second split that repeat one of the first."""
    known, bank = {frame.digest: frame for frame in first}, np.stack([f.thumbnail for f in first])
    found: dict[str, list[str]] = {"duplicates": [], "near-duplicates": []}
    for start in range(0, len(second), 512):
        part = second[start : start + 512]
        for frame, likeness in zip(
            part, np.stack([f.thumbnail for f in part]) @ bank.T, strict=True
        ):
            if frame.digest in known:
                found["duplicates"].append(f"{frame.name} = {known[frame.digest].name}")
            elif likeness.max() > NEAR_DUPLICATE:
                found["near-duplicates"].append(f"{frame.name} ~ {first[likeness.argmax()].name}")
    return [
        f"{len(pairs)} frame(s) of {names[1]} are {kind} of frames in {names[0]}, which flatters "
        f"its scores: {', '.join(pairs[:5])}{' ...' if pairs[5:] else ''}"
        for kind, pairs in found.items()
        if pairs
    ]


def audit(dataset: Dataset) -> Audit:
    labels, faults, remarks = dataset.labels, [m for _, m in dataset.faults], list(dataset.remarks)
    unlabelled = {name: len(paths) for name, paths in dataset.unlabelled.items()}
    frames: dict[str, list[_Frame]] = {}
    counts, shares, boxes = {}, {}, dict[str, np.ndarray]()
    for name, split in dataset.splits.items():
        results = list(
            passing(ahead(lambda entry: _read(entry, len(labels)), split), name, len(split))
        )
        faults += [result for result in results if isinstance(result, str)]
        good = [result for result in results if isinstance(result, _Frame)]
        pixels = sum((frame.counts for frame in good), np.zeros(len(labels)))
        boxed = sum((frame.boxes for frame in good), np.zeros(len(labels), int))
        boxes |= {name: boxed} if boxed.any() else {}
        if good and not (pixels + boxed).any():
            unlabelled[name] = len(split)
            remarks.append(f"All labels of {name} are void or empty, so it is for prediction only.")
            continue
        counts[name] = len(split)
        if good:
            frames[name], shares[name] = good, pixels / sum(np.prod(frame.size) for frame in good)
            if absent := [labels.names[i] for i in np.flatnonzero(pixels + boxed == 0)]:
                remarks.append(f"Absent from {name}: {', '.join(absent)}.")
    if np.count_nonzero(sum(shares.values())) < 2 and not faults and not boxes:
        faults.append("The masks hold fewer than two classes, so there is nothing to tell apart.")
    for names in itertools.combinations(frames, 2):
        remarks += _leaks(names, frames[names[0]], frames[names[1]])
    sizes = sorted({frame.size for split in frames.values() for frame in split})
    return Audit(counts, unlabelled, shares, boxes, sizes, faults, remarks)
