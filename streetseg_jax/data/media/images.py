"""Reading, resizing and encoding still images."""

import contextlib
import functools
import io
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from streetseg_jax.errors import UserError, require

MAX_PIXELS = 64_000_000
_HEIC = {".heic", ".heif", ".hif"}


@functools.cache
def image_suffixes() -> set[str]:
    """Suffixes of the picture formats that Pillow reads."""
    not_pictures = {"MPEG", "HDF5", "BUFR", "GRIB", "EPS", "WMF"}
    formats = Image.registered_extensions()
    readable = {s for s, name in formats.items() if name in Image.OPEN and name not in not_pictures}
    return readable | _HEIC


def check_size(height: int, width: int, source: object) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise UserError(
            f"{source} is {width}x{height}. Images may have 1 to {MAX_PIXELS:,} pixels."
        )


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """An image within the size limit. A failure to decode it inside the block names the file."""
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our own limit is lower
    if getattr(path, "suffix", "").lower() in _HEIC:
        require("pi_heif", "heic", f"The photo {path}").register_heif_opener()
    try:
        with Image.open(path) as image:
            check_size(image.height, image.width, path)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} is past the limit of {MAX_PIXELS:,} pixels.") from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, struct.error) as error:
        raise UserError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8."""
    value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(value) if value in range(1, 9) else 1


def upright(image: Image.Image, mode: str) -> tuple[np.ndarray, int]:
    """The pixels in a mode, turned upright, and the EXIF orientation that the file had."""
    turned = _orientation(image) if image.format == "TIFF" else None
    image.load()  # which turns a TIFF, and no other format
    left = _orientation(image)
    return turn_upright(
        np.asarray(image if image.mode == mode else image.convert(mode)), left
    ), turned or left


def is_deep_colour(image: Image.Image) -> bool:
    """Whether the file has 16 bits a channel, of which Pillow keeps the upper 8."""
    return image.mode in ("RGB", "RGBA") and ";16" in repr(getattr(image, "tile", [])[:1])


def turn_upright(array: np.ndarray, exif_orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to an array."""
    if exif_orientation >= 5:
        array = array.swapaxes(0, 1)
    rows = -1 if exif_orientation in (3, 4, 7, 8) else 1
    columns = -1 if exif_orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(array[::rows, ::columns])


def to_rgb(image: Image.Image, source: object) -> tuple[np.ndarray, int]:
    """Upright uint8[H,W,3] from any mode, and the EXIF orientation that the picture had."""
    is_deep, is_wide_grey = is_deep_colour(image), image.mode.startswith("I") or image.mode == "F"
    pixels, turned = upright(image, image.mode if is_wide_grey or image.mode == "RGB" else "RGBA")
    if is_wide_grey:  # Pillow would clip these to 255
        grey = np.nan_to_num(pixels.astype(np.float32))
        peak = float(grey.max())
        white = 65535 if image.mode != "F" or peak > 255 else 255 if peak > 1 else 1
        grey = np.rint(grey * (255 / max(white, peak))).clip(0, 255).astype(np.uint8)
        pixels, is_deep = np.repeat(grey[..., None], 3, -1), white == 65535 and peak > 0
    pixels = np.ascontiguousarray(pixels[..., :3])
    if is_deep and pixels.max() <= 16:
        raise UserError(
            f"{source} is a 16-bit photo that uses at most 12 bits, so its brightness is unknown. "
            "Scale it to the full range, or save it with 8 bits."
        )
    return pixels, turned


def read_photo(path: Path) -> tuple[np.ndarray, int]:
    with opened(path) as image:
        return to_rgb(image, path)


def read_image(path: Path) -> np.ndarray:
    """Any picture that Pillow opens, as upright uint8[H,W,3]."""
    return read_photo(path)[0]


def resize_image(rgb: np.ndarray, height: int, width: int) -> np.ndarray:
    """Antialiased bilinear resize."""
    if rgb.shape[:2] == (height, width):
        return rgb
    return np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))


def resize_label(label: np.ndarray, height: int, width: int) -> np.ndarray:
    """Nearest-neighbour resize of the first two axes."""
    if label.shape[:2] == (height, width):
        return label
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for new, old in zip((height, width), label.shape, strict=False)
    )
    return label.take(rows, 0).take(columns, 1)


def encode(
    array: np.ndarray, kind: str, palette: np.ndarray | None = None, quality: int = 88
) -> bytes:
    """A JPEG or PNG file's bytes. With a palette, the array holds its indices."""
    image = Image.fromarray(array)
    if palette is not None:
        image.putpalette(palette.tobytes())
    options: dict[str, Any] = {"quality": quality} if kind == "JPEG" else {"compress_level": 3}
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def resize_scores(scores: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear resize of float32[h,w,channels], without antialiasing."""
    for axis, new in ((1, width), (0, height)):
        old = scores.shape[axis]
        if old != new:
            low, high, weight = linear_taps(np.arange(new), old, new)
            first = scores.take(low, axis)
            scores = first + (scores.take(high, axis) - first) * weight.reshape(
                -1, *[1] * (2 - axis)
            )
    return scores


def linear_taps(positions: Any, source: Any, target: Any) -> tuple[Any, Any, Any]:
    """Both neighbours and the second's weight in a half-pixel resize. JAX arrays work too."""
    position = ((positions + 0.5) * (source / target) - 0.5).clip(0, source - 1)
    low = position.astype(np.int32)
    return low, (low + 1).clip(0, source - 1), (position - low).astype(np.float32)
