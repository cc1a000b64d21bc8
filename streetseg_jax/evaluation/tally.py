"""The one evaluator: what is counted in a frame, and how the counts of frames add up."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streetseg_jax.data.dataset import Example
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.evaluation.confusion import Confusion
from streetseg_jax.evaluation.gallery import Gallery
from streetseg_jax.progress import passing
from streetseg_jax.recall.objects import Truth, instance_ids, mask_of, regions

# The biases at which a curve is sampled.
BIASES = np.array([-3, -2, -1, *np.arange(-0.5, 6, 0.5), 6, 7, 8, 10, 12, 15], np.float32)


@dataclasses.dataclass
class Tally:
    """Arrays that add up over frames, and rows that are listed. No scores are kept.

    sums: `confusion`; `instances` [3,classes] (count, area, summed recall); and for each curve
    `<curve>/totals` [biases,3,classes], `<curve>/people` [biases,2] (correct and predicted
    protected pixels) and `<curve>/false_alarms` [biases].
    rows: `frames` (index, objects, missed, false alarms, trained on); `totals` [3,classes] a
    frame; `objects` (area at 480x360, missed); and `<curve>/critical`, an object's critical bias.
    """

    sums: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    rows: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    gallery: Gallery = dataclasses.field(default_factory=Gallery)

    def __iadd__(self, other: Tally) -> Tally:
        for name, array in other.sums.items():
            self.sums[name] = self.sums.get(name, 0) + array
        for name, rows in other.rows.items():
            self.rows.setdefault(name, []).extend(rows)
        self.gallery.absorb(other.gallery)
        return self

    @classmethod
    def total(cls, tallies: Iterable[Tally], count: int, quiet: bool = False) -> Tally:
        total = cls()
        for tally in passing(tallies, "Scoring", count, quiet):
            total += tally
        return total

    @property
    def confusion(self) -> Confusion:
        return Confusion(self.sums["confusion"])

    @property
    def curves(self) -> list[str]:
        return [name.removesuffix("/totals") for name in self.sums if name.endswith("/totals")]

    def to_json(self) -> dict[str, Any]:
        """Without the gallery."""
        return {"sums": {k: v.tolist() for k, v in self.sums.items()}, "rows": self.rows}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Tally:
        return cls({name: np.array(v) for name, v in fields["sums"].items()}, fields["rows"])


def _curve(example: Example, truth: Truth, candidates: Any, classes: int) -> dict[str, np.ndarray]:
    """Pixel counts and false alarms at every bias, from one pass over the pixels."""
    labelled = truth.labelled.ravel()
    protected, other, margin = (array.ravel()[labelled] for array in candidates)
    label, bins = example.label.ravel()[labelled], len(BIASES) + 1
    first = np.full(len(margin), len(BIASES))  # the first bias at which a pixel is protected
    reached = margin < BIASES[-1]
    first[reached] = np.searchsorted(BIASES, margin[reached], "right")

    def switched(choice: np.ndarray, where: Any = slice(None)) -> np.ndarray:
        """[bins,2,classes]: correct and all pixels of a choice that have switched by each bias."""
        choice, side = choice[where], classes + 1
        keys = (first[where] * 2 + (choice == label[where])) * side + np.minimum(choice, classes)
        wrong, right = (
            np.bincount(keys, minlength=bins * 2 * side).reshape(bins, 2, side).swapaxes(0, 1)
        )
        return np.stack([right, right + wrong], 1)[..., :-1].cumsum(0)

    left, joined = switched(other), switched(protected, reached)
    true = np.broadcast_to(np.bincount(label, minlength=classes), (bins, 1, classes))
    on_people = truth.mask.ravel()[labelled]
    people = [np.bincount(f, minlength=bins).cumsum() for f in (first[on_people], first[reached])]
    return {
        "totals": np.concatenate([left[-1] - left + joined, true], 1)[:-1],
        "people": np.stack(people, 1)[:-1],
        "false_alarms": np.array([truth.count_false_alarms(candidates[2] < b) for b in BIASES]),
    }


def _instance_sums(example: Example, prediction: np.ndarray, classes: int) -> np.ndarray:
    assert example.instances is not None
    sums = np.zeros((3, classes))
    for region in regions(instance_ids(example.label, example.instances, example.label != VOID)):
        own = region.of(example.label)[0]
        sums[:, own] += 1, region.area, np.mean(region.of(prediction) == own)
    return sums


def tally_frame(
    index: int,
    example: Example,
    prediction: np.ndarray,
    labels: LabelSpace,
    curves: Mapping[str, Any] | None = None,
    trained_on: bool = False,
) -> Tally:
    """Count one frame. `curves` maps names to (best protected, best other, margin) arrays."""
    confusion = Confusion.of(example.label, prediction, len(labels))
    truth = Truth(example.label, example.instances, labels.protected)
    predicted = mask_of(prediction, labels.protected)
    missed, alarms = truth.missed(predicted), truth.false_alarms(predicted)
    scale = 480 * 360 / prediction.size
    tally = Tally(
        {"confusion": confusion.counts},
        {
            "frames": [[index, len(missed), int(sum(missed)), len(alarms), int(trained_on)]],
            "totals": [confusion.totals.tolist()],
            "objects": [
                [o.area * scale, int(m)] for o, m in zip(truth.objects, missed, strict=True)
            ],
        },
    )
    if example.instances is not None:
        tally.sums["instances"] = _instance_sums(example, prediction, len(labels))
    for name, candidates in (curves or {}).items():
        counts = _curve(example, truth, candidates, len(labels))
        tally.sums |= {f"{name}/{key}": array for key, array in counts.items()}
        tally.rows[f"{name}/critical"] = [o.critical_bias(candidates[2]) for o in truth.objects]
    missed_objects = [o for o, m in zip(truth.objects, missed, strict=True) if m]
    tally.gallery.offer(example, prediction, confusion.pixel_accuracy, missed_objects, alarms)
    return tally
