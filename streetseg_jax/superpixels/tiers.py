"""Hierarchical augmentation: the rarer a class is in a frame, the more segmentations supply it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streetseg_jax.data.labels import LabelSpace

MAJORITY, COMMON, UNUSUAL, SCARCE = range(4)


class View(NamedTuple):
    """One segmentation of every frame, and the first tier that it supplies."""

    superpixels: int
    flipped: bool
    tier: int


def views(kind: str, count: int) -> list[View]:
    """The paper's segmentations, which are for a main count of 150, scaled to `count`."""
    main = View(count, False, MAJORITY)
    extra = [
        (100, UNUSUAL),
        (125, UNUSUAL),
        (200, UNUSUAL),
        (175, SCARCE),
        (130, SCARCE),
        (170, SCARCE),
    ]
    kinds = {
        "none": [main],
        "flip": [main, View(count, True, MAJORITY)],
        "hierarchical": [
            main,
            View(count, True, COMMON),
            *(View(max(1, round(n * count / 150)), True, tier) for n, tier in extra),
        ],
    }
    return kinds[kind]


def majority_classes(labels: LabelSpace, shares: np.ndarray, given: Sequence[str]) -> list[int]:
    """The user's; else sky, building and road; else the largest classes, up to 70% of pixels."""
    names = given or ("sky", "building", "road")
    if given or all(labels.find(name) is not None for name in names):
        return [labels.index(name) for name in names]
    order = np.argsort(-shares, kind="stable")
    return order[: max(1, (np.cumsum(shares[order]) <= 0.7 * shares.sum()).sum())].tolist()


def tiers_of(shares: np.ndarray, majority: Sequence[int]) -> np.ndarray:
    """The tier of each class from its share of one frame, and then void's, which is never added."""
    tiers = np.select([shares > 0.1, shares > 0.03], [COMMON, UNUSUAL], SCARCE)
    tiers[list(majority)] = MAJORITY
    return np.append(tiers, MAJORITY)
