"""Mask files, and their translation into class ids."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from streetseg_jax.data.images import opened, orientation, turn_upright
from streetseg_jax.data.labels import VOID, Colour
from streetseg_jax.errors import UserError

LOSSY_FORMATS = ("JPEG", "MPO")


def pack(rgb: np.ndarray | Colour) -> np.ndarray:
    """[...,3] to one integer per colour."""
    rgb = np.asarray(rgb)
    return (rgb[..., 0].astype(np.int32) << 16) | (rgb[..., 1].astype(np.int32) << 8) | rgb[..., 2]


def unpack(colour: int) -> Colour:
    return colour >> 16, colour >> 8 & 255, colour & 255


@dataclasses.dataclass(frozen=True)
class RawMask:
    """A mask as a few distinct codes. Each has a value, a colour or both, as the file has."""

    codes: np.ndarray  # [H,W] positions in `values` and `colours`
    used: np.ndarray  # the codes that occur
    values: np.ndarray | None
    colours: np.ndarray | None
    orientation: int = 1

    @classmethod
    def of(cls, array: np.ndarray, palette: np.ndarray | None = None, turned: int = 1) -> RawMask:
        """From values [H,W], palette indices [H,W] or colours [H,W,3]."""
        is_rgb = array.ndim == 3
        flat = (pack(array) if is_rgb else array).ravel()
        # Masks are long runs of one value, so finding the runs first is much faster than sorting.
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        distinct, inverse = np.unique(flat[starts], return_inverse=True)
        if flat.dtype == np.uint8:
            every = np.arange(256)
            colours = pack(np.stack([every] * 3, -1) if palette is None else palette)
            return cls(array, distinct, every, colours, turned)
        codes = np.repeat(inverse, np.diff(starts, append=flat.size)).reshape(array.shape[:2])
        used = np.arange(len(distinct))
        if not is_rgb:
            return cls(codes, used, distinct, None, turned)
        grey = (distinct == (distinct & 255) * 0x010101).all()
        return cls(codes, used, distinct & 255 if grey else None, distinct, turned)


def read_mask(path: Path) -> RawMask:
    """An index, palette, RGB or 16-bit mask, turned upright if it has an EXIF orientation."""
    with opened(path) as image:
        if image.format in LOSSY_FORMATS:
            raise UserError(
                f"{path} is a JPEG, and lossy compression invents labels along every edge. "
                "Export the masks again as PNG."
            )
        turned, palette = orientation(image), None
        if image.mode in ("P", "PA"):
            palette = np.zeros((256, 3), np.uint8)
            entries = np.array(image.getpalette("RGB") or [], np.uint8).reshape(-1, 3)
            palette[: len(entries)] = entries
        array = np.asarray(image.convert("L") if image.mode == "1" else image)
        if array.ndim == 3:
            array = array[..., :3] if array.shape[-1] > 2 else array[..., 0]
        if array.dtype.kind == "f":
            if (array != np.round(array)).any():
                raise UserError(f"{path} holds fractions. A mask holds whole class values.")
            array = array.astype(np.int64)
        return RawMask.of(turn_upright(array, turned), palette, turned)


@dataclasses.dataclass(frozen=True)
class MaskCodec:
    """Which class id each mask value and each mask colour stands for."""

    by_value: Mapping[int, int] = dataclasses.field(default_factory=dict)
    by_colour: Mapping[int, int] = dataclasses.field(default_factory=dict)
    stray_share: float = 0.0  # up to this share of a mask may have unknown colours, read as void

    def then(self, new_ids: Mapping[int, int]) -> MaskCodec:
        """The codec followed by a change of ids."""
        by_value, by_colour = (
            {key: new_ids.get(old, VOID) for key, old in table.items()}
            for table in (self.by_value, self.by_colour)
        )
        return MaskCodec(by_value, by_colour, self.stray_share)

    def decode(self, mask: RawMask, source: object) -> np.ndarray:
        """uint8[H,W] of class ids. Colours decide where the table explains all of them."""
        readings = [
            (kind, table, keys[mask.used].tolist())
            for kind, table, keys in (
                ("colour", self.by_colour, mask.colours),
                ("value", self.by_value, mask.values),
            )
            if table and keys is not None
        ]
        if not readings:
            raise UserError(
                f"{source} is a {'colour' if mask.values is None else '16-bit'} mask, and the "
                "classes are not given in that form. Add a class table that lists both."
            )
        if len(readings) == 2 and _is_grey_ramp(mask):
            readings.reverse()  # an index mask: its zeros are not the colour black
        kind, table, keys = min(readings, key=lambda r: sum(key not in r[1] for key in r[2]))
        lookup = np.full(int(mask.used.max()) + 1, VOID, np.uint8)
        lookup[mask.used] = [table.get(key, VOID) for key in keys]
        strays = [i for i, key in enumerate(keys) if key not in table]
        if strays and (
            kind == "value" or np.isin(mask.codes, mask.used[strays]).mean() > self.stray_share
        ):
            show = functools.partial(_show, kind)
            raise UserError(
                f"{source} has {len(strays)} {kind}(s) that are no class: "
                f"{show(keys[i] for i in strays)}. The known ones are {show(sorted(table), 14)}. "
                "Correct the mask, or list them in the class table or as void in streetseg.toml."
            )
        return lookup.take(mask.codes)


def _is_grey_ramp(mask: RawMask) -> bool:
    if mask.values is None or mask.colours is None or len(mask.values) != 256:
        return False
    return bool((mask.colours == mask.values * 0x010101).all())


def _show(kind: str, keys: Iterable[int], most: int = 5) -> str:
    shown = [str(unpack(key) if kind == "colour" else key) for key in keys]
    return ", ".join(shown[:most]) + (" ..." if len(shown) > most else "")
