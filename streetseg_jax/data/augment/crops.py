"""Augmented training crops. Each is a function of the seed and its place in the sample order."""

import functools
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

from streetseg_jax.data.augment.appearance import at_night, blend, jitter_colours, other_camera
from streetseg_jax.data.augment.countryside import Countryside
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.data.media.images import resize_image, resize_label
from streetseg_jax.data.survey import FrameCache, Survey
from streetseg_jax.settings import Augmentation

_PAD_COLOUR = 124, 116, 104  # ImageNet's mean
_EIGHT = np.ones((3, 3))
# Where a crop's first and last row, and column, lie in its frame, as shares of the frame's sides.
Window = np.ndarray


@functools.lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


class CropSampler:
    """Square crops of frames scaled to the working height."""

    def __init__(
        self,
        frames: FrameCache,
        survey: Survey,
        labels: LabelSpace,
        height: int,
        crop: int,
        augmentation: Augmentation,
        seed: int,
    ) -> None:
        self.frames, self.survey, self.height, self.crop = frames, survey, height, crop
        self.augmentation, self.seed = augmentation, seed
        # More inputs for the network, from the frame's index and the crop's place in it.
        self.guide: Callable[[int, Window], dict[str, np.ndarray]] | None = None
        self.sky = labels.find("sky")
        self.is_protected = np.isin(np.arange(256), labels.protected)
        self.countryside = Countryside(labels) if augmentation.countryside_share else None
        shares = survey.counts.sum(0) / survey.counts.sum()
        self.rare = np.flatnonzero((shares > 0) & (shares < 0.25 / len(labels)))
        people = survey.people
        tall = (people[:, 3] - people[:, 1]) / survey.sizes[people[:, 0], 0]
        self.people = people[tall > 0.06]  # smaller ones are too coarse to cut out

    def __call__(self, position: int) -> dict[str, np.ndarray]:
        """Sample number `position` of the run: image, label and per-pixel loss weights."""
        rng, settings = np.random.default_rng([self.seed, 1, position]), self.augmentation
        epoch, place = divmod(position, len(self.frames))
        index, target = _epoch_order(self.seed, epoch, len(self.frames))[place], None
        if rng.random() < settings.rare_share and len(self.rare):
            target = int(rng.choice(self.rare))
            odds = np.sqrt(self.survey.counts[:, target])
            index = rng.choice(len(odds), p=odds / odds.sum())
        example = self.frames[index]
        zoom = np.exp(rng.uniform(np.log(settings.min_scale), np.log(settings.max_scale)))
        scale = zoom * self.height / len(example.label)
        image, label, top, window = self._cut(example.image, example.label, scale, target, rng)
        if self.countryside and rng.random() < settings.countryside_share:
            self.countryside(image, label, rng)
        if settings.mix_share and rng.random() < settings.mix_share:
            self._mix(image, label, zoom, rng)
        if rng.random() < settings.paste_share and len(self.people):
            for _ in range(rng.integers(1, 4)):
                self._paste(image, label, top, zoom, rng)
        if settings.flip and rng.random() < 0.5:
            image, label, window[1] = image[:, ::-1], label[:, ::-1], window[1, ::-1].copy()
        if settings.night_share and rng.random() < settings.night_share:
            sample = {"image": at_night(image, label == self.sky, rng), "label": label}
        elif settings.camera_share and rng.random() < settings.camera_share:
            sample = {"image": other_camera(image, rng), "label": label}
        else:
            sample = {"image": jitter_colours(image, rng, settings.jitter), "label": label}
        if settings.object_balance:
            sample["weights"] = self._object_weights(label)
        return sample | (self.guide(int(index), window) if self.guide else {})

    def _cut(
        self,
        image: np.ndarray,
        label: np.ndarray,
        scale: float,
        target: int | None,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, int, Window]:
        """A crop of the scaled frame, padded with void, its first row, and its place."""
        scaled = np.maximum(1, np.round(np.array(label.shape) * scale)).astype(int)
        size = np.minimum(scaled, self.crop)
        start = rng.integers(0, scaled - size + 1)
        if target is not None:
            pixel = np.unravel_index(rng.choice(np.flatnonzero(label == target)), label.shape)
            start = (np.array(pixel) * scale - rng.uniform(0.15, 0.85, 2) * size).astype(int)
            start = start.clip(0, scaled - size)
        (top, left), (bottom, right) = (p * label.shape / scaled for p in (start, start + size))
        crops = []
        for array, method, fill in (
            (image, Image.Resampling.BILINEAR, _PAD_COLOUR),
            (label, Image.Resampling.NEAREST, VOID),
        ):
            part = Image.fromarray(array).resize(
                (size[1], size[0]), method, (left, top, right, bottom)
            )
            canvas = Image.new(part.mode, (self.crop, self.crop), fill)
            canvas.paste(part)
            crops.append(np.array(canvas))
        return (
            crops[0],
            crops[1],
            int(start[0]),
            np.stack([start, start + self.crop], 1) / scaled[:, None],
        )

    def _mix(
        self, image: np.ndarray, label: np.ndarray, zoom: float, rng: np.random.Generator
    ) -> None:
        """Fill one large class's region from another frame, moved up or down.

        Things then appear where they never are, so a place in the frame cannot stand for a class.
        """
        large = np.flatnonzero(np.bincount(label.ravel())[:VOID] > 0.03 * label.size)
        if not len(large):
            return
        region = label == rng.choice(large)
        source = self.frames[int(rng.integers(len(self.frames)))]
        scale = zoom * self.height / len(source.label)
        photo, classes, *_ = self._cut(source.image, source.label, scale, None, rng)
        rows = rng.integers(self.crop)
        photo, classes = np.roll(photo, rows, 0), np.roll(classes, rows, 0)
        region &= classes != VOID
        blend(image, photo, region)
        label[region] = classes[region]

    def _paste(
        self, image: np.ndarray, label: np.ndarray, top: int, zoom: float, rng: np.random.Generator
    ) -> None:
        """Copy a person in, shrunk towards the horizon as if further away, and relit."""
        index, y0, x0, y1, x1 = self.people[rng.integers(len(self.people))]
        source = self.frames[index]
        scale, shrink = zoom * self.height / len(source.label), rng.uniform(0.4, 1.0)
        height, width = (max(1, round(n * scale * shrink)) for n in (y1 - y0, x1 - x0))
        head = round(y0 * scale) - top  # heads stay near the horizon at any distance
        left = int(rng.integers(0, max(1, self.crop - width)))
        if head < 0 or head + height > self.crop or width > self.crop:
            return
        window = np.s_[head : head + height, left : left + width]
        classes = resize_label(source.label[y0:y1, x0:x1], height, width)
        inside = self.is_protected.take(classes)
        photo = resize_image(source.image[y0:y1, x0:x1], height, width)
        light = (image[::8, ::8].mean() + 10) / (source.image[::8, ::8].mean() + 10)
        blend(image[window], photo, inside, light)
        label[window][inside] = classes[inside]

    def _object_weights(self, label: np.ndarray) -> np.ndarray:
        """Pixels of protected objects smaller than a mid-sized person weigh more, up to 8 times."""
        components = ndimage.label(self.is_protected.take(label), _EIGHT)[0]
        areas = np.maximum(np.bincount(components.ravel()), 1)
        weights = ((self.height / 12) ** 2 / areas) ** self.augmentation.object_balance
        weights[0] = 1
        return weights.clip(1, 8).astype(np.float32).take(components)
