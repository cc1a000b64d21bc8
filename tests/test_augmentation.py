"""Augmentation keeps each pixel with its label."""

import functools

import numpy as np
import pytest
from scipy import ndimage

from streetseg_jax.data.augment.appearance import at_night, other_camera
from streetseg_jax.data.augment.countryside import Countryside
from streetseg_jax.data.augment.crops import CropSampler
from streetseg_jax.data.dataset import Computed, Example
from streetseg_jax.data.known import CAMVID
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.data.survey import FrameCache, survey
from streetseg_jax.errors import UserError
from streetseg_jax.settings import Augmentation
from tests.helpers import scene


def painted(seed):
    """A scene whose photo is its label, times 20."""
    label = scene(seed, 96, 128).label
    return Example(str(seed), np.dstack([label % 12 * 20] * 3), label)


def sampler(**settings):
    frames = FrameCache([Computed(str(i), functools.partial(painted, i)) for i in range(4)], 10)
    return CropSampler(frames, survey(frames, CAMVID), CAMVID, 96, 88, Augmentation(**settings), 0)


def test_mixed_regions_bring_their_labels():
    mixed, sky_below = sampler(min_scale=0.7, flip=True, mix_share=1.0), 0
    for position in range(30):
        image, label = (mixed(position)[key] for key in ("image", "label"))
        inner = ndimage.minimum_filter(label, 7) == ndimage.maximum_filter(label, 7)
        inner &= label != VOID
        assert (np.abs(image[inner, 0] - 20.0 * label[inner]) < 5).mean() > 0.99
        sky_below += (label[66:] == 0).any()
    assert sky_below > 2


@pytest.mark.parametrize("seed", range(10))
def test_countryside_turns_only_scenery_into_vegetation(seed):
    example, rng = scene(seed, 96, 128), np.random.default_rng(seed)
    image, label = example.image.copy(), example.label.copy()
    for _ in range(3):
        Countryside(CAMVID)(image, label, rng)
    changed = label != example.label
    assert set(label[changed]) == {CAMVID.index("tree")}
    assert set(example.label[changed]) <= set(map(CAMVID.index, ("sky", "building", "sidewalk")))
    assert (image != example.image).any(-1)[changed].mean() > 0.99


def test_countryside_names_the_classes_that_it_needs():
    with pytest.raises(UserError, match="vegetation"):
        Countryside(LabelSpace.from_names(["cat", "dog"]))


@pytest.mark.parametrize("seed", range(20))
def test_another_camera_changes_colours_and_moves_nothing(seed):
    rgb = scene(seed, 96, 128).image
    before = rgb.copy()
    changed = other_camera(rgb, np.random.default_rng(seed))
    assert changed.dtype == np.uint8 and (changed != rgb).mean() > 0.5 and (rgb == before).all()
    assert np.corrcoef(rgb.mean(-1).ravel(), changed.mean(-1).ravel())[0, 1] > 0.85


@pytest.mark.parametrize("shape", [(1, 1, 3), (9, 5, 3)])
def test_another_camera_takes_flat_and_tiny_photos(shape):
    for seed in range(20):
        assert other_camera(np.zeros(shape, np.uint8), np.random.default_rng(seed)).shape == shape


def test_pasted_people_bring_their_pixels_and_their_labels():
    plain, pasting, added = sampler(), sampler(paste_share=1.0), 0
    for before, after in zip(map(plain, range(20)), map(pasting, range(20)), strict=True):
        changed = before["label"] != after["label"]
        assert set(after["label"][changed]) <= {9, 10}
        assert (before["image"] == after["image"])[
            ~ndimage.binary_dilation(after["label"] > 8, iterations=4)
        ].all()
        assert not changed.any() or (before["image"] != after["image"])[changed].mean() > 0.9
        added += changed.sum()
    assert added > 500


def test_rare_crops_hold_more_of_the_rare_classes():
    def pixels(share):
        crops = sampler(min_scale=4, max_scale=4, rare_share=share)
        return np.array([np.isin(crops(i)["label"], crops.rare).sum() for i in range(40)])

    assert pixels(1.0).all() and pixels(1.0).mean() > 2 * pixels(0.0).mean()


def test_small_people_weigh_more():
    label = np.zeros((88, 88), np.uint8)
    label[:4, :4], label[10, 10], label[20:40, 20:40] = 9, 10, 9
    weights = sampler(object_balance=0.5)._object_weights(label)
    assert weights[[0, 10, 30, 60], [0, 10, 30, 60]].tolist() == [2, 8, 1, 1]


def test_night_darkens_the_sky_most():
    example = scene(0, 96, 128)
    for seed in range(10):
        night = at_night(example.image, example.label == 0, np.random.default_rng(seed))
        assert night[example.label == 0].mean() < 60 and night.mean() < 0.7 * example.image.mean()
