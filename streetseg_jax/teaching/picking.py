"""Choose frames: those most worth correcting, or simply varied ones."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from streetseg_jax.data.audit import NEAR_DUPLICATE
from streetseg_jax.inference.results import Result, softmax

_ALIKE = 0.9  # the correlation of thumbnails above which a frame starts to repeat another


def doubt(result: Result) -> float:
    """How many people the model half sees in a frame, plus a little for doubt about the rest."""
    probabilities = softmax(result.logits)
    belief = probabilities[..., list(result.classes.protected)].sum(-1)
    # Peaks over an upright patch count each person of a crowd, and neither specks nor faint haze.
    tall, reach = (max(1, round(len(belief) / parts)) for parts in (18, 10))
    upright = ndimage.uniform_filter(belief, (tall, 1))
    peaks = upright[upright == ndimage.maximum_filter(upright, (reach, tall))]
    people = (peaks[peaks < 0.9] / 0.45).clip(max=1) ** 8
    return float(people.sum() + 1 - probabilities.max(-1).mean())


@dataclasses.dataclass(frozen=True)
class Candidate[Content]:
    worth: float
    thumbnail: np.ndarray
    content: Content


def best_first[Content](
    candidates: Sequence[Candidate[Content]], count: int
) -> list[Candidate[Content]]:
    """Each next is the one worth most, less what it repeats. Near-duplicates are never taken."""
    if not candidates:
        return []
    worth = np.array([candidate.worth for candidate in candidates]) + 1e-9
    thumbnails = np.stack([candidate.thumbnail for candidate in candidates])
    likeness, order = np.full(len(candidates), -1.0), list[int]()
    while len(order) < count and likeness.min() < NEAR_DUPLICATE:
        novelty = ((NEAR_DUPLICATE - likeness) / (NEAR_DUPLICATE - _ALIKE)).clip(0, 1)
        order.append(int((worth * novelty * (1 - 1e-3 * likeness)).argmax()))
        likeness = np.maximum(likeness, thumbnails @ thumbnails[order[-1]])
        likeness[order[-1]] = 1
    return [candidates[index] for index in order]


class Pool[Content]:
    """Keeps what may be among the best `count`, so that its size does not depend on the footage."""

    def __init__(self, count: int) -> None:
        self._count, self._kept = count, list[Candidate[Content]]()

    def offer(self, candidate: Candidate[Content]) -> None:
        self._kept.append(candidate)
        if len(self._kept) >= 3 * self._count:
            self._kept = best_first(self._kept, 2 * self._count)

    def best(self) -> list[Candidate[Content]]:
        return best_first(self._kept, self._count)
