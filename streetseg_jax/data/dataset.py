"""Examples, splits and data sets, whatever they are read from."""

from __future__ import annotations

import dataclasses
import fnmatch
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from streetseg_jax.data import images, masks
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.data.splits import held_out
from streetseg_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Example:
    """One labelled frame."""

    name: str
    image: np.ndarray  # uint8[H,W,3]
    label: np.ndarray  # uint8[H,W]; 255 is void
    instances: np.ndarray | None = None  # int32[H,W]; 0 is no instance


def pixel_digest(array: np.ndarray) -> str:
    """Identifies a frame by its pixels, whatever its name or file format."""
    digest = hashlib.sha256(repr(array.shape).encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


class Entry(Protocol):
    """An example that is read on demand. A split is a sequence of these."""

    @property
    def name(self) -> str: ...

    def load(self) -> Example: ...


Split = Sequence[Entry]


@dataclasses.dataclass(frozen=True)
class Computed:
    """An entry that a function makes."""

    name: str
    make: Callable[[], Example]

    def load(self) -> Example:
        return self.make()


@dataclasses.dataclass(frozen=True)
class FilePair:
    """An entry that is a photo and a mask on disk."""

    name: str
    image: Path
    mask: Path
    codec: masks.MaskCodec
    instances: Path | None = None
    mask_orientation: str = ""  # "upright" or "stored", where the user has said
    read_mask: Callable[[Path], masks.RawMask] = masks.read_mask

    def load(self) -> Example:
        image, turned = images.read_photo(self.image)
        raw = self.read_mask(self.mask)
        label = self._align(self.codec.decode(raw, self.mask), raw, self.mask, image, turned)
        if self.instances is None:
            return Example(self.name, image, label)
        raw = masks.read_mask(self.instances)
        keys = raw.values if raw.values is not None else raw.colours
        assert keys is not None
        ids = keys.astype(np.int32)
        if self.instances.stem.endswith("instanceIds"):
            ids[ids < 1000] = 0  # Cityscapes: a bare class id marks stuff or a crowd
        instances = self._align(ids.take(raw.codes), raw, self.instances, image, turned)
        return Example(self.name, image, label, instances)

    def _align(
        self, array: np.ndarray, raw: masks.RawMask, path: Path, image: np.ndarray, turned: int
    ) -> np.ndarray:
        """The mask as it lies on the upright photo."""
        if turned != 1 and raw.orientation == 1 and self.mask_orientation != "upright":
            as_stored = images.turn_upright(array, turned)
            if as_stored.shape == image.shape[:2]:
                if array.shape == as_stored.shape and self.mask_orientation != "stored":
                    raise UserError(
                        f"{self.image} has EXIF orientation {turned}, and {path.name} could have "
                        "been drawn on the upright or on the stored picture. Say which in "
                        'streetseg.toml: mask_orientation = "upright" or "stored".'
                    )
                array = as_stored
        if array.shape != image.shape[:2]:
            raise UserError(
                f"{self.image} is {image.shape[1]}x{image.shape[0]} but its mask {path} is "
                f"{array.shape[1]}x{array.shape[0]}. Save both at one size."
            )
        return array


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Labelled splits and their classes, and what was noticed while finding them."""

    name: str
    kind: str  # camvid, cityscapes, siftflow, generated or other: selects the paper's recipe
    reasons: Sequence[str]  # what was recognised, and why
    labels: LabelSpace
    splits: dict[str, Split]
    unlabelled: dict[str, Sequence[Path]] = dataclasses.field(default_factory=dict)
    faults: Sequence[tuple[str, str]] = ()  # (split, message): these make that split unusable
    remarks: Sequence[str] = ()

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
        """Whether a split exists and any of its masks has a pixel that is not void."""
        return any((entry.load().label != VOID).any() for entry in self.splits.get(name, []))

    def split(self, name: str) -> Split:
        """A split that can be trained or scored on."""
        faults = [message for split, message in self.faults if split in (name, "")]
        if faults:
            more = f" `streetseg inspect` lists {len(faults) - 1} more." if faults[1:] else ""
            raise UserError(faults[0] + more)
        if not self.is_labelled(name):
            others = ", ".join(other for other in self.splits if other != name) or "none"
            raise UserError(f"{self.name} has no labelled '{name}' split. Other splits: {others}.")
        return self.splits[name]

    def scored_split(self) -> str:
        """Test where it is labelled, else val."""
        return "test" if self.is_labelled("test") else "val"
