"""Labels drawn over photos."""

import numpy as np
from PIL import Image

from streetseg_jax.data.labels import LabelSpace


def overlay(rgb: np.ndarray, label: np.ndarray, labels: LabelSpace) -> np.ndarray:
    """The photo, tinted with the classes' colours."""
    colours = Image.fromarray(label)
    colours.putpalette(labels.palette.tobytes())
    return np.asarray(Image.blend(Image.fromarray(rgb), colours.convert("RGB"), 0.5))
