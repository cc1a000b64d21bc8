"""Paired bootstrap intervals. Neighbouring video frames are alike, so they are drawn in blocks."""

import itertools
from collections.abc import Sequence

import numpy as np

from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.splits import sequence_of
from streetseg_jax.evaluation.confusion import defined_mean, iou_of, ratio
from streetseg_jax.evaluation.tally import Tally

RESAMPLES = 2000


def blocks_of(names: Sequence[str]) -> np.ndarray:
    """Each frame's block: up to about sqrt(frames) neighbours of one sequence."""
    length = max(1, round(len(names) ** 0.5))
    blocks: list[int] = []
    for _, run in itertools.groupby(names, sequence_of):
        first = blocks[-1] + 1 if blocks else 0
        blocks += [first + place // length for place, _ in enumerate(run)]
    return np.array(blocks)


def resampled_scores(tally: Tally, labels: LabelSpace, blocks: np.ndarray) -> dict[str, np.ndarray]:
    """Each score on the whole split, then on each resample. The resamples are always the same."""
    count = int(blocks.max()) + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    weights = np.vstack([np.ones(count), draws])

    def summed(rows: np.ndarray) -> np.ndarray:
        by_block = np.zeros((count, *rows.shape[1:]))
        np.add.at(by_block, blocks, rows)
        return np.tensordot(weights, by_block, 1)

    totals, frames = summed(np.array(tally.rows["totals"])), summed(np.array(tally.rows["frames"]))
    recall = ratio(totals[:, 0], totals[:, 2])
    scores = {
        "mIoU": defined_mean(iou_of(totals)),
        "mean class accuracy": defined_mean(recall),
        "pixel accuracy": ratio(totals[:, 0].sum(1), totals[:, 2].sum(1)),
    }
    if labels.groups and 3 in labels.groups:
        scores["group 3 recall"] = defined_mean(recall[:, np.equal(labels.groups, 3)])
    scores = scores if totals.any() else {}  # boxes give none of these
    if frames[0, 1]:
        scores["missed"] = ratio(frames[:, 2], frames[:, 1])
    scores = {name: 100 * values for name, values in scores.items()}
    if labels.protected:
        scores["false alarms a frame"] = frames[:, 3] / summed(np.ones(len(blocks)))
    return scores


def interval(values: np.ndarray) -> tuple[float, float, float]:
    """The value on the whole split, and the middle 95% of the resamples."""
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return float(values[0]), float(low), float(high)
