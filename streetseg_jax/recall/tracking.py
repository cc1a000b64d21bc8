"""Give people an id that lasts from frame to frame, and across short gaps.

The trackers on PyPI bring OpenCV or PyTorch, and match by overlap, which loses people who are a few
pixels wide. This one matches by distance in body heights, and predicts a steady motion.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

_PATIENCE = 30  # frames for which a person who is not seen keeps their id
_GAIN = 0.3  # of a new measurement in the velocity


@dataclasses.dataclass
class _Track:
    number: int
    box: np.ndarray  # left, top, right, bottom, as expected in the current frame
    velocity: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
    seen: int = 1
    unseen: int = 0

    def follow(self, box: np.ndarray) -> None:
        error = (box - self.box).reshape(2, 2).mean(0)
        self.velocity += error * max(_GAIN, 1 / self.seen) / (self.unseen + 1)
        self.box, self.seen, self.unseen = box, self.seen + 1, 0


def _inside(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """[parts,wholes]: the share of each box that lies in each other box."""
    sides = np.minimum(parts[:, None, 2:], wholes[:, 2:]) - np.maximum(
        parts[:, None, :2], wholes[:, :2]
    )
    return sides.clip(0).prod(-1) / (parts[:, 2:] - parts[:, :2]).prod(-1)[:, None]


class Tracker:
    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._numbers = itertools.count(1)

    def _costs(self, expected: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """[tracks,boxes], where 1 is as far as a match may be."""
        sizes = [b[..., 2:] - b[..., :2] for b in (expected[:, None], boxes)]
        shift = np.abs((expected[:, None] - boxes).reshape(len(expected), -1, 2, 2).mean(2))
        largest = np.maximum(*sizes)
        unseen, seen = np.array([(t.unseen, t.seen) for t in self._tracks]).T[..., None]
        reach = largest.max(-1) * (0.8 + 0.4 * (seen == 1) + 0.02 * unseen)
        distance = np.hypot(shift[..., 0], 1.3 * shift[..., 1]) / reach
        growth = np.abs(np.log(sizes[0] / sizes[1])) @ [0.05, 0.3]
        # Where two fit about as well, the one that has been followed longer and later wins.
        return distance + growth + 0.1 * np.minimum(unseen, 5) / 5 + 0.15 / seen

    def update(self, found: Sequence[Sequence[int]]) -> list[int]:
        """The id of each box of the next frame."""
        from scipy.optimize import linear_sum_assignment

        boxes, owners = np.array(found, float).reshape(-1, 4), dict[int, _Track]()
        for track in self._tracks:
            track.box = track.box + np.tile(track.velocity, 2)
        lost = list(self._tracks)
        if self._tracks and len(boxes):
            expected = np.stack([track.box for track in self._tracks])
            costs = self._costs(expected, boxes)
            pairs = [
                p
                for p in zip(*linear_sum_assignment(costs.clip(max=1)), strict=True)
                if costs[p] < 1
            ]
            owners = {int(column): self._tracks[row] for row, column in pairs}
            rows = sorted(set(range(len(expected))) - {row for row, _ in pairs})
            lost = [self._tracks[row] for row in rows]
            steady = [row for row in rows if self._tracks[row].seen > 2]
            is_merged = _inside(expected[steady], boxes).max(0, initial=0) > 0.6
            for column, track in owners.items():
                if is_merged[column] and track.seen > 2:  # the box is two people's: keep walking
                    size = np.minimum(
                        track.box[2:] - track.box[:2], boxes[column, 2:] - boxes[column, :2]
                    )
                    corner = track.box[:2].clip(boxes[column, :2], boxes[column, 2:] - size)
                    track.box, track.unseen = np.concatenate([corner, corner + size]), 0
                else:
                    track.follow(boxes[column])
        for track in lost:
            track.unseen += 1
        self._tracks = [t for t in self._tracks if t.unseen <= min(_PATIENCE, 5 + 3 * t.seen)]
        for column in sorted(set(range(len(boxes))) - owners.keys()):
            owners[column] = _Track(next(self._numbers), boxes[column])
            self._tracks.append(owners[column])
        return [owners[column].number for column in range(len(boxes))]
