"""Labels drawn over photos."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from streetseg_jax.data.dataset import Example
from streetseg_jax.data.labels import VOID, LabelSpace

_font = functools.lru_cache(8)(ImageFont.load_default)


def overlay(
    rgb: np.ndarray,
    label: np.ndarray,
    labels: LabelSpace,
    tags: Sequence[tuple[Sequence[int], str]] = (),
) -> np.ndarray:
    """The photo, tinted with the classes' colours, with a frame and a text for each tag's box."""
    colours = Image.fromarray(label)
    colours.putpalette(labels.palette.tobytes())
    picture = Image.blend(Image.fromarray(rgb), colours.convert("RGB"), 0.5)
    draw, size = ImageDraw.Draw(picture), max(10, len(rgb) // 36)
    for (left, top, right, bottom), text in tags:
        draw.rectangle((left - 1, top - 1, right, bottom), outline="white", width=1 + size // 24)
        place = left, max(0, top - size - 3)
        draw.text(place, text, "white", _font(size), stroke_width=1, stroke_fill="black")
    return np.asarray(picture)


def truth_overlay(example: Example, labels: LabelSpace) -> np.ndarray:
    """An example's labels over its photo, with its boxes outlined."""
    has_masks = example.boxes is None or (example.label != VOID).any()
    picture = Image.fromarray(
        overlay(example.image, example.label, labels) if has_masks else example.image
    )
    draw, width = ImageDraw.Draw(picture), 1 + min(picture.size) // 300
    for index, *corners in [] if example.boxes is None else example.boxes.tolist():
        draw.rectangle(corners, outline=tuple(labels.palette[int(index)].tolist()), width=width)
    return np.asarray(picture)
