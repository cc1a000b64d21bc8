"""Examples, splits and data sets, whatever they are read from."""

import dataclasses
import fnmatch
import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from streetseg_jax.data.codec import MaskCodec
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.data.mapping import Covers
from streetseg_jax.data.splits import held_out, natural_key
from streetseg_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Example:
    """One labelled frame."""

    name: str
    image: np.ndarray  # uint8[H,W,3]
    label: np.ndarray  # uint8[H,W]; 255 is void
    instances: np.ndarray | None = None  # int32[H,W]; 0 is no instance
    boxes: np.ndarray | None = None  # [N,5]: class, left, top, right, bottom of unpainted objects


def pixel_digest(array: np.ndarray) -> str:
    """Identifies a frame by its pixels, whatever its name or file format."""
    digest = hashlib.sha256(repr(array.shape).encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


class Entry(Protocol):
    """An example that is read on demand. A split is a sequence of these."""

    @property
    def name(self) -> str: ...

    @property
    def image(self) -> Path | None:
        """The photo's file, if it has one."""

    def load(self) -> Example: ...


Split = Sequence[Entry]


@dataclasses.dataclass(frozen=True)
class Computed:
    """An entry that a function makes."""

    name: str
    make: Callable[[], Example]
    image: Path | None = None

    def load(self) -> Example:
        return self.make()


class NoLabels(UserError):
    """A folder holds photos and nothing that labels them."""

    def __init__(self, message: str, photos: Sequence[Path]) -> None:
        super().__init__(message)
        self.photos = photos


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled splits and their classes, and what was noticed while finding them."""

    name: str
    kind: str  # camvid, cityscapes, siftflow, generated or other: selects the paper's recipe
    reasons: Sequence[str]  # what was recognised, and why
    labels: LabelSpace
    splits: Mapping[str, Split]
    unlabelled: Mapping[str, Sequence[Path]] = dataclasses.field(default_factory=dict)
    faults: Sequence[tuple[str, str]] = ()  # (split, message): these make that split unusable
    remarks: Sequence[str] = ()
    unread: Sequence[Path] = ()  # files that lie beside the data
    is_divided: bool = True  # False where the data has no val or test, so that ours are made up
    boxes_only: bool = False
    covers: Covers = dataclasses.field(default_factory=dict)
    protects: bool = False  # whether the user chose its protected classes
    labelled_by: str = ""  # the teacher's identity, for model-labelled data
    codecs: Sequence[MaskCodec] = ()  # how its mask files store the classes

    @classmethod
    def from_arrays(
        cls,
        classes: Iterable[str],
        **splits: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> Dataset:
        """From sequences, lazy or not, of (uint8[H,W,3], integer[H,W]) in which 255 is void."""
        labels = LabelSpace.from_names(classes)

        def load(split: str, index: int) -> Example:
            image, label = map(np.asarray, splits[split][index])
            if image.dtype != np.uint8 or image.shape != (*label.shape[:2], 3) or label.ndim != 2:
                raise UserError(
                    f"{split}[{index}] must be uint8[H,W,3] with labels [H,W], not "
                    f"{image.dtype}{list(image.shape)} with {list(label.shape)}."
                )
            if (strays := label[~np.isin(label, [*range(len(labels)), VOID])]).size:
                raise UserError(f"{split}[{index}] has the label {strays[0]}: no class.")
            return Example(f"{split}_{index}", image, label.astype(np.uint8))

        entries = {
            s: [Computed(f"{s}_{i}", functools.partial(load, s, i)) for i in range(len(pairs))]
            for s, pairs in splits.items()
        }
        divided = set(splits) != {"train"}
        return cls("arrays", "other", ["Made from arrays."], labels, entries, is_divided=divided)

    def for_training(self, holdout: str = "") -> Dataset:
        """With a val split, and with training frames that match `holdout` in a split so named."""
        splits = dict(self.splits)

        def move(names: set[str], target: str) -> None:
            splits[target] = [entry for entry in splits["train"] if entry.name in names]
            splits["train"] = [entry for entry in splits["train"] if entry.name not in names]

        names = [entry.name for entry in splits.get("train", [])]
        if holdout and names:
            move({n for p in holdout.split(",") for n in fnmatch.filter(names, p)}, "holdout")
        if "val" not in splits and len(splits.get("train", [])) > 1:
            move(held_out([entry.name for entry in splits["train"]]), "val")
        return dataclasses.replace(self, splits={k: v for k, v in splits.items() if v})

    def is_labelled(self, name: str) -> bool:
        """Whether a split exists and has a box, or a pixel that is not void."""
        examples = (entry.load() for entry in self.splits.get(name, []))
        return any(
            (e.boxes is not None and len(e.boxes) > 0) or (e.label != VOID).any() for e in examples
        )

    def split(self, name: str) -> Split:
        """A split that can be trained or scored on, or `all` of them together."""
        faults = [text for split, text in self.faults if split in (name, "") or name == "all"]
        if faults:
            more = f" `streetseg inspect` lists {len(faults) - 1} more." if faults[1:] else ""
            raise UserError(faults[0] + more)
        if name == "all" and (names := list(filter(self.is_labelled, self.splits))):
            entries = (entry for own in names for entry in self.splits[own])
            return sorted(entries, key=lambda entry: natural_key(entry.name))
        if not self.is_labelled(name):
            others = ", ".join(other for other in self.splits if other != name) or "none"
            raise UserError(f"{self.name} has no labelled '{name}' split. Other splits: {others}.")
        return self.splits[name]

    def scored_split(self) -> str:
        """All of a set without splits. Else test where it is labelled, and else val."""
        return "all" if not self.is_divided else "test" if self.is_labelled("test") else "val"
