"""Hills and grass verges painted into a town's frames, and labelled as vegetation."""

import numpy as np
from PIL import Image
from scipy import ndimage

from streetseg_jax.data.augment.appearance import blend
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError

_STRAW, _GRASS, _WOODS = np.array([(200, 175, 135), (95, 120, 60), (50, 65, 45)], np.float32)
_HAZE = np.array((115, 140, 175), np.float32)


def _noise(shape: tuple[int, ...], largest: int, rng: np.random.Generator) -> np.ndarray:
    """Wide blotches of every height from `largest` pixels down, with a deviation near 1."""
    total, size, fading = np.zeros(shape, np.float32), largest, rng.uniform(0.6, 1.0)
    while size:
        coarse = rng.standard_normal((shape[0] // size + 2, shape[1] // (2 * size) + 2), np.float32)
        fine = Image.fromarray(coarse).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
        total = total / fading + np.asarray(fine)
        size //= 2
    return total / total.std()


class Countryside:
    """Changes a crop and its label in place."""

    def __init__(self, labels: LabelSpace) -> None:
        names = "vegetation", "sky", "building", "sidewalk", "road"
        found = [index for name in names if (index := labels.find(name)) is not None]
        if len(found) < len(names):
            raise UserError(
                f"config.augment.countryside_share needs the classes {', '.join(names)}."
            )
        self.vegetation, self.sky, self.building, self.sidewalk, self.road = found

    def __call__(self, image: np.ndarray, label: np.ndarray, rng: np.random.Generator) -> None:
        sky, road = label == self.sky, label == self.road
        if not (sky.any() and road.any()):
            return
        light = np.clip(image[road].mean() / 100, 0.3, 1.15)
        rows = np.arange(len(label))[:, None]
        horizon = road.any(1).argmax()
        if rng.random() < 0.7:
            self._verge(image, label, rows > horizon - rng.uniform(0, 0.1) * len(label), light, rng)
        if rng.random() < 0.7:
            self._hills(image, label, sky, light, rng)

    def _verge(
        self,
        image: np.ndarray,
        label: np.ndarray,
        low: np.ndarray,
        light: float,
        rng: np.random.Generator,
    ) -> None:
        """Grass over the sidewalks, and over the foot of what stands behind them."""
        region = (label == self.sidewalk) | (low & np.isin(label, (self.building, self.vegetation)))
        green = (rng.uniform(-0.6, 1.1) + 0.2 * _noise(label.shape, 32, rng)).clip(0, 1)
        colour = _STRAW * rng.uniform(0.94, 1.06, 3) + green[..., None] * (_GRASS - _STRAW)
        shade = 1 + rng.uniform(0.04, 0.14) * _noise(label.shape, 8, rng)
        blend(image, colour * shade[..., None], region, light * rng.uniform(0.75, 1.1))
        label[region] = self.vegetation

    def _hills(
        self,
        image: np.ndarray,
        label: np.ndarray,
        sky: np.ndarray,
        light: float,
        rng: np.random.Generator,
    ) -> None:
        """A hazy ridge in the lowest part of the sky."""
        rows, side = np.arange(len(label))[:, None], len(label)
        foot = np.percentile(np.nonzero(sky)[0], 97)
        outline = _noise((1, label.shape[1]), 32, rng).cumsum()
        outline = (outline - outline.mean()) / outline.std()
        below = rows > foot - side * (rng.uniform(0.03, 0.14) + 0.015 * outline)
        woods = _WOODS * (1 + rng.uniform(0.1, 0.35) * _noise(label.shape, 8, rng))[..., None]
        colour = woods + rng.uniform(0.3, 0.95) * (_HAZE * rng.uniform(0.92, 1.08, 3) - woods)
        # Sky also shows at the rim of what stands before it, and would be left as a halo.
        rim = ndimage.binary_dilation(sky, iterations=3) & (
            image[..., 2] > 0.75 * image[sky].mean()
        )
        blend(image, colour, below & (sky | rim), light * rng.uniform(0.8, 1.15))
        label[below & sky] = self.vegetation
