"""Generated street scenes with CamVid's classes, for runs and tests that have no data."""

import functools

import numpy as np
from PIL import Image, ImageDraw

from streetseg_jax.data.dataset import Computed, Dataset, Example
from streetseg_jax.data.known import CAMVID

_SPLITS = {"train": 256, "val": 32, "test": 32}


class _Canvas:
    """Paints a photo and its label together, in coordinates from 0 to 1."""

    def __init__(self, rng: np.random.Generator, height: int, width: int) -> None:
        self.rng, self.scale = rng, np.array([width, height])
        self.photo, self.label = Image.new("RGB", (width, height)), Image.new("L", (width, height))

    def colour(self, base: tuple[int, int, int], spread: float = 14) -> tuple[int, ...]:
        return tuple(np.clip(base + self.rng.normal(0, spread, 3), 0, 255).astype(int).tolist())

    def paint(self, shape: str, name: str, colour: tuple[int, ...], *points: float) -> None:
        xy = (np.reshape(points, (-1, 2)) * self.scale).ravel().tolist()
        getattr(ImageDraw.Draw(self.photo), shape)(xy, fill=colour)
        getattr(ImageDraw.Draw(self.label), shape)(xy, fill=CAMVID.names.index(name))


def _background(canvas: _Canvas, horizon: float, centre: float) -> None:
    paint, colour, uniform = canvas.paint, canvas.colour, canvas.rng.uniform
    paint("rectangle", "sky", colour((150, 190, 235)), 0, 0, 1, 1)
    for left in np.arange(-0.05, 1, 0.16):
        top = horizon - uniform(0.05, 0.15) - 0.6 * abs(left - centre)
        paint("rectangle", "building", colour((150, 115, 100)), left, top, left + 0.17, horizon)
        for y in np.arange(top + 0.03, horizon - 0.05, 0.08):
            for x in (left + 0.03, left + 0.1):
                paint("rectangle", "building", (70, 70, 85), x, y, x + 0.03, y + 0.04)
    for x, radius in uniform((0, 0.05), (1, 0.12), (3, 2)):
        box = x - radius, horizon - 2.6 * radius, x + radius, horizon
        paint("ellipse", "tree", colour((55, 115, 50)), *box)
    paint("rectangle", "sidewalk", colour((175, 170, 160), 6), 0, horizon, 1, 1)
    edges = centre - 0.03, horizon, centre + 0.03, horizon, uniform(0.85, 1.2), 1
    paint("polygon", "road", colour((75, 75, 80), 5), *edges, uniform(-0.2, 0.15), 1)
    left, wood = uniform(0, 0.75), colour((205, 160, 80))
    paint("rectangle", "fence", wood, left, horizon - 0.06, left + 0.28, horizon + 0.03)


def _object(canvas: _Canvas, name: str, x: float, foot: float, size: float) -> None:
    def part(shape: str, name: str, colour: tuple[int, ...], *box: float) -> None:
        half, top, bottom = (size * value for value in box)
        canvas.paint(shape, name, colour, x - half, foot - top, x + half, foot - bottom)

    colour = canvas.colour
    if name == "car":
        body = colour((45, 65, 170), 28)
        part("rectangle", name, body, 0.42, 0.45, 0)
        part("rectangle", name, body, 0.3, 0.72, 0.4)
        part("rectangle", name, (190, 215, 225), 0.24, 0.66, 0.47)
    elif name == "pole":
        part("rectangle", name, colour((30, 30, 30), 6), 0.055, 1.6, 0)
        part("ellipse", "sign", colour((240, 215, 30)), 0.2, 1.9, 1.4)
    else:
        if name == "bicyclist":
            part("ellipse", name, colour((20, 130, 140)), 0.22, 0.5, 0)
        clothes = colour((200, 50, 70) if name == "pedestrian" else (30, 200, 190), 20)
        part("rectangle", name, clothes, 0.12, 0.8, 0 if name == "pedestrian" else 0.3)
        part("ellipse", name, colour((225, 180, 150)), 0.085, 1.02, 0.78)


def generate_scene(seed: int, height: int = 144, width: int = 192) -> Example:
    """A scene that depends only on the arguments."""
    rng = np.random.default_rng(seed)
    canvas = _Canvas(rng, height, width)
    horizon, centre = rng.uniform((0.42, 0.35), (0.55, 0.65))
    _background(canvas, horizon, centre)
    names = rng.permutation(["car", "car", "pole", "pole", "pedestrian", "pedestrian", "bicyclist"])
    for name, near in zip(names, np.sort(rng.uniform(0.1, 0.9, len(names))), strict=True):
        x = centre + rng.uniform(-0.4, 0.4) * near if name == "car" else rng.uniform(0.05, 0.95)
        _object(canvas, name, x, horizon + near * (1 - horizon), 0.13 + 0.22 * near)
    lit = np.asarray(canvas.photo) * rng.uniform(0.7, 1.1) + rng.normal(0, 5, (height, width, 3))
    return Example(f"scene_{seed}", lit.clip(0, 255).astype(np.uint8), np.asarray(canvas.label))


def generated_dataset() -> Dataset:
    splits = {
        split: [
            Computed(f"scene_{seed}", functools.partial(generate_scene, seed))
            for seed in range(1000 * index, 1000 * index + count)
        ]
        for index, (split, count) in enumerate(_SPLITS.items())
    }
    return Dataset("generated", "generated", ["Generated street scenes."], CAMVID, {**splits})
