"""The confusion matrix and the scores that follow from it."""

import dataclasses

import numpy as np


def ratio(top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    """top / bottom, and NaN where that is undefined."""
    return np.where(np.greater(bottom, 0), top / np.maximum(bottom, 1e-30), np.nan)


def defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis of the values that are not NaN."""
    return ratio(np.nansum(values, -1), np.isfinite(values).sum(-1))


def iou_of(totals: np.ndarray) -> np.ndarray:
    """From [...,3,classes]: correct, predicted and true pixels."""
    correct, predicted, true = np.moveaxis(totals, -2, 0)
    return ratio(correct, predicted + true - correct)


@dataclasses.dataclass(frozen=True)
class Confusion:
    """Pixel counts [classes, classes + 1]. Rows are truth; the last column is "no class"."""

    counts: np.ndarray
    scored: np.ndarray  # bool[classes]; the others are not in the truth, and have no scores

    @classmethod
    def of(cls, truth: np.ndarray, prediction: np.ndarray, scored: np.ndarray) -> Confusion:
        """Void truth is left out. A void prediction is wrong."""
        classes, side = len(scored), len(scored) + 1
        pairs = np.minimum(truth, classes).astype(np.int32) * side + np.minimum(prediction, classes)
        return cls(
            np.bincount(pairs.ravel(), minlength=side * side).reshape(side, side)[:-1], scored
        )

    def __add__(self, other: Confusion) -> Confusion:
        return Confusion(self.counts + other.counts, self.scored)

    @property
    def totals(self) -> np.ndarray:
        """[3,classes]: correct, predicted and true pixels."""
        return np.stack(
            [self.counts.diagonal(), self.counts.sum(0)[:-1] * self.scored, self.counts.sum(1)]
        )

    @property
    def iou(self) -> np.ndarray:
        return iou_of(self.totals)

    @property
    def precision(self) -> np.ndarray:
        return ratio(self.totals[0], self.totals[1])

    @property
    def recall(self) -> np.ndarray:
        return ratio(self.totals[0], self.totals[2])

    @property
    def mean_iou(self) -> float:
        return float(defined_mean(self.iou))

    @property
    def mean_class_accuracy(self) -> float:
        return float(defined_mean(self.recall))

    @property
    def pixel_accuracy(self) -> float:
        return float(ratio(self.counts.trace(), self.counts.sum()))
