"""Stored labels: the one type that turns values and colours into classes, and back."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from streetseg_jax.data.labels import VOID, Colour, LabelSpace
from streetseg_jax.data.media import images
from streetseg_jax.errors import UserError

_CLEAR = -1  # the key of a transparent pixel
_NEAR = 6  # colours closer than this in every channel were meant to be the same


def pack(rgb: np.ndarray | Colour) -> np.ndarray:
    """[...,3] to one integer per colour."""
    rgb = np.asarray(rgb)
    return (rgb[..., 0].astype(np.int32) << 16) | (rgb[..., 1].astype(np.int32) << 8) | rgb[..., 2]


def unpack(colour: int) -> Colour:
    return colour >> 16, colour >> 8 & 255, colour & 255


@dataclasses.dataclass(frozen=True)
class RawMask:
    """A mask as a few distinct codes. Each has a value, a colour or both, as the file has."""

    codes: np.ndarray  # [H,W]
    used: np.ndarray  # the codes that occur, apart from that of transparent pixels
    values: list[int] | None  # of each used code
    colours: list[int] | None
    form: str = "values"  # what the file stores: values, palette or colours
    orientation: int = 1

    @classmethod
    def of(
        cls, array: np.ndarray, palette: np.ndarray | None = None, clear: np.ndarray | None = None
    ) -> RawMask:
        """From values [H,W], palette indices [H,W] or colours [H,W,3]."""
        is_rgb, is_byte = array.ndim == 3, array.dtype == np.uint8
        keys = pack(array) if is_rgb else array
        flat = (keys if clear is None else np.where(clear, np.int32(_CLEAR), keys)).ravel()
        # Masks are long runs of one value, so finding the runs first is much faster than sorting.
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        found, inverse = np.unique(flat[starts], return_inverse=True)
        codes, used = array, found
        if flat.dtype != np.uint8:
            codes = np.repeat(inverse, np.diff(starts, append=flat.size)).reshape(keys.shape)
            used = np.flatnonzero((found != _CLEAR) | (clear is None))
            found = found[used]
        found = found.astype(np.int64)
        if is_rgb:  # Some tools write values as greys, and CARLA writes them in the red channel.
            is_grey, is_red = (found == (found & 255) * 0x010101).all(), not (found & 0xFFFF).any()
            values = (found >> 16).tolist() if is_grey or is_red else None
            return cls(codes, used, values, found.tolist(), "colours")
        greys = (found * 0x010101).tolist() if is_byte else None
        colours = greys if palette is None else pack(palette[found]).tolist()
        return cls(
            codes, used, found.tolist(), colours, "values" if colours == greys else "palette"
        )

    def counts(self) -> np.ndarray:
        """The pixels of each used code."""
        return np.bincount(self.codes.ravel())[self.used]


def _refuse_lossy(image: Image.Image, path: Path) -> None:
    is_lossy = image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg"
    if image.format == "WEBP":
        is_lossy = b"VP8L" not in (path.read_bytes() if isinstance(path, Path) else b"VP8L")
    if is_lossy:
        raise UserError(
            f"{path} is a lossy {image.format}, and lossy compression invents labels along every "
            "edge. Export the masks again as PNG."
        )


def read_mask(path: Path) -> RawMask:
    """An index, palette, RGB or 16-bit mask, turned upright if it has an EXIF orientation."""
    with images.opened(path) as image:
        _refuse_lossy(image, path)
        if images.is_deep_colour(image):
            raise UserError(
                f"{path} is a 16-bit colour image. Save the masks as 8-bit colour or 16-bit grey."
            )
        palette = None
        if image.mode in ("P", "PA"):
            palette = np.zeros((256, 3), np.uint8)
        array, turned = images.upright(image, "L" if image.mode == "1" else image.mode)
        if palette is not None:
            entries = np.array(image.getpalette("RGB") or [], np.uint8).reshape(-1, 3)
            palette[: len(entries)] = entries
        clear = array[..., -1] == 0 if image.mode.endswith("A") else None
    if array.ndim == 3:
        array = array[..., :3] if array.shape[-1] > 2 else array[..., 0]
    if array.dtype.kind == "f":
        if (array != np.round(array)).any():
            raise UserError(f"{path} holds fractions. A mask holds whole class values.")
        array = array.astype(np.int64)
    mask = RawMask.of(array, palette, clear if clear is not None and clear.any() else None)
    return dataclasses.replace(mask, orientation=turned)


@dataclasses.dataclass(frozen=True)
class MaskCodec:
    """Which class id each mask value and each mask colour stands for."""

    by_value: Mapping[int, int] = dataclasses.field(default_factory=dict)
    by_colour: Mapping[int, int] = dataclasses.field(default_factory=dict)
    stray_share: float = 0.0  # up to this share of a mask may have unknown colours, read as void
    palette: Mapping[int, int] = dataclasses.field(default_factory=dict)  # each value's own colour

    @classmethod
    def of(cls, labels: LabelSpace, values: Iterable[int] | None = None) -> MaskCodec:
        """The classes as their ids, or as other `values`, and as their colours."""
        colours = pack(np.array(labels.colours)).tolist()
        values = list(values or range(len(labels)))
        by_colour = {c: i for i, c in enumerate(colours) if colours.count(c) == 1}
        by_value = {VOID: VOID} | {value: i for i, value in enumerate(values)}
        palette = {VOID: 0} | dict(zip(values, colours, strict=True))
        return cls(by_value, by_colour, palette=palette)

    def encode(self, label: np.ndarray) -> bytes:
        """A palette PNG that `decode` reads back."""
        stored, palette = np.full(256, VOID, np.uint8), np.zeros((256, 3), np.uint8)
        for value, colour in self.palette.items():
            stored[self.by_value[value]], palette[value] = value, unpack(colour)
        is_plain = all(value == self.by_value[value] for value in self.palette)
        return images.encode(label if is_plain else stored.take(label), "PNG", palette)

    def then(self, table: np.ndarray) -> MaskCodec:
        """The codec followed by a change of ids, uint8[256]."""
        by_value, by_colour = (
            {key: int(table[old]) for key, old in keys.items()}
            for keys in (self.by_value, self.by_colour)
        )
        return dataclasses.replace(self, by_value=by_value, by_colour=by_colour)

    def _kind(self, mask: RawMask, source: object) -> str:
        """Whether a mask is read by value or by colour. Where both could apply, they must agree."""
        has_values, has_colours = self.by_value and mask.values, self.by_colour and mask.colours
        if not (has_values or has_colours or not mask.used.size):
            raise UserError(
                f"{source} is a {'colour' if mask.values is None else '16-bit or grey'} mask, and "
                "the classes are not given in that form. Add a class table that lists both."
            )
        if not (has_values and has_colours):
            return "value" if has_values else "colour"
        pairs = list(zip(mask.values or (), mask.colours or (), strict=True))
        if mask.form == "palette" and all(self.palette.get(v) == c for v, c in pairs):
            return "value"
        strays = [
            sum(p[i] not in keys for p in pairs)
            for i, keys in enumerate((self.by_value, self.by_colour))
        ]
        if mask.form == "palette" and strays[1]:
            for value, colour in pairs:  # A palette that is only for show is unlike the table.
                for other, index in self.by_colour.items():
                    is_near = np.abs(np.subtract(unpack(colour), unpack(other))).max() < _NEAR
                    if (
                        is_near
                        and (other != colour or index != self.by_value.get(value))
                        and index != VOID
                    ):
                        return "colour"
        all_grey = all(c == (c & 255) * 0x010101 or i == VOID for c, i in self.by_colour.items())
        values_first = mask.form == "values" and not all_grey
        return "value" if strays[0] < strays[1] + values_first else "colour"

    def lookup(self, mask: RawMask, source: object) -> list[int]:
        """The class of each used code."""
        kind = self._kind(mask, source)
        table = self.by_value if kind == "value" else self.by_colour
        keys = (mask.values if kind == "value" else mask.colours) or []
        strays = [i for i, key in enumerate(keys) if key not in table]
        share = self.stray_share * (kind == "colour")
        if strays and (not share or mask.counts()[strays].sum() > share * mask.codes.size):
            advice = ' To read its palette indices, set mask_reading = "values".'
            raise UserError(
                f"{source} has {len(strays)} {kind}(s) that are no class: "
                f"{_show(kind, [keys[i] for i in strays], 5)}. The known ones are "
                f"{_show(kind, sorted(table), 14)}. Correct the mask, or list them in the class "
                "table or as void in streetseg.toml."
                + advice
                * (mask.form == "palette" and kind == "colour")
            )
        return [table.get(key, VOID) for key in keys]

    def decode(self, mask: RawMask, source: object) -> np.ndarray:
        """uint8[H,W] of class ids. Transparent pixels are void."""
        table = np.full(int(mask.used.max(initial=0)) + 1, VOID, np.uint8)
        table[mask.used] = self.lookup(mask, source)
        return table.take(mask.codes)


def _show(kind: str, keys: list[int], most: int) -> str:
    shown = [str(unpack(key) if kind == "colour" else key) for key in keys[:most]]
    return ", ".join(shown) + (" ..." if len(keys) > most else "")
