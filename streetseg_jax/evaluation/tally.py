"""The one evaluator: what is counted in a frame, and how the counts of frames add up."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streetseg_jax.data.dataset import Example
from streetseg_jax.data.labels import VOID
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.evaluation.confusion import Confusion
from streetseg_jax.evaluation.gallery import Gallery
from streetseg_jax.progress import passing
from streetseg_jax.recall.objects import Truth, instance_ids, mask_of, regions


def biases_of(spread: str) -> np.ndarray:
    """Where a curve is sampled. The focused rule holds a bias back, so it needs larger ones."""
    plain = np.array([-3, -2, -1, *np.arange(-0.5, 6, 0.5), 6, 7, 8, 10, 12, 15], np.float32)
    return (
        np.where(plain > 0, plain * (1 + plain.clip(0, 4) / 2), plain)
        if spread == "focused"
        else plain
    )


@dataclasses.dataclass
class Tally:
    """Arrays that add up over frames, and rows that are listed. No scores are kept.

    sums: `confusion`; `scored` [classes]; `people` (correct, predicted and true protected pixels);
    `boxed` (frames with boxes); `instances` [3,classes] (count, area, summed recall); and for each
    curve `<curve>/totals` [biases,3,classes], `<curve>/people` [biases,2] (correct and predicted)
    and `<curve>/false_alarms` [biases].
    rows: `frames` (index, objects, missed, false alarms, trained on, calibrated on); `totals`
    [3,classes] a frame; `objects` (area at 480x360, a box counting half; missed); and
    `<curve>/critical`, an object's critical bias.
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
        return Confusion(self.sums["confusion"], self.sums["scored"] > 0)

    @property
    def curves(self) -> list[str]:
        return [name.removesuffix("/totals") for name in self.sums if name.endswith("/totals")]

    def to_json(self) -> dict[str, Any]:
        """Without the gallery."""
        return {"sums": {k: v.tolist() for k, v in self.sums.items()}, "rows": self.rows}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Tally:
        return cls({name: np.array(v) for name, v in fields["sums"].items()}, fields["rows"])


def _curve(
    label: np.ndarray, truth: Truth, candidates: Any, mapping: ClassMapping, biases: np.ndarray
) -> dict[str, np.ndarray]:
    """Pixel counts and false alarms at every bias, from one pass over the pixels."""
    labelled, classes, bins = truth.labelled.ravel(), len(mapping.labels), len(biases) + 1
    protected, other, margin = (array.ravel()[labelled] for array in candidates)
    label = label.ravel()[labelled]
    first = np.full(len(margin), len(biases))  # the first bias at which a pixel is protected
    reached, painted = margin < biases[-1], label != VOID
    first[reached] = np.searchsorted(biases, margin[reached], "right")

    def switched(choice: np.ndarray, where: np.ndarray) -> np.ndarray:
        """[bins,2,classes]: correct and all pixels of a choice that have switched by each bias."""
        choice, side = mapping.prediction.take(choice[where]), classes + 1
        keys = (first[where] * 2 + (choice == label[where])) * side + np.minimum(choice, classes)
        wrong, right = (
            np.bincount(keys, minlength=bins * 2 * side).reshape(bins, 2, side).swapaxes(0, 1)
        )
        return np.stack([right, right + wrong], 1)[..., :-1].cumsum(0) * mapping.scored

    left, joined = switched(other, painted), switched(protected, reached & painted)
    true = np.broadcast_to(np.bincount(label[painted], minlength=classes), (bins, 1, classes))
    on_people = truth.mask.ravel()[labelled]
    people = [np.bincount(f, minlength=bins).cumsum() for f in (first[on_people], first[reached])]
    return {
        "totals": np.concatenate([left[-1] - left + joined, true], 1)[:-1],
        "people": np.stack(people, 1)[:-1],
        "false_alarms": np.array([truth.count_false_alarms(candidates[2] < b) for b in biases]),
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
    mapping: ClassMapping,
    curves: Mapping[str, Any] | None = None,
    seen: tuple[bool, bool] = (False, False),
) -> Tally:
    """Count one frame, whose truth has the data's classes and whose prediction the model's.

    `curves` maps names to (best protected, best other, margin) arrays.
    """
    labels, truth = mapping.labels, Truth(example, mapping)
    predicted = mask_of(prediction, mapping.model.protected if labels.protected else ())
    example = dataclasses.replace(example, label=mapping.truth.take(example.label))
    if example.boxes is not None:
        classes = mapping.truth.take(example.boxes[:, 0].astype(int))
        example = dataclasses.replace(
            example, boxes=np.column_stack([classes, example.boxes[:, 1:]])
        )
    prediction = mapping.prediction.take(prediction)
    confusion = Confusion.of(example.label, prediction, mapping.scored)
    pixels = predicted & truth.mask, predicted & truth.labelled, truth.mask
    missed, alarms = truth.missed(predicted), truth.false_alarms(predicted)
    scale = 480 * 360 / prediction.size
    tally = Tally(
        {
            "confusion": confusion.counts,
            "scored": confusion.scored.astype(int),
            "people": np.array([np.count_nonzero(mask) for mask in pixels]),
            "boxed": np.array(int(truth.has_boxes)),
        },
        {
            "frames": [[index, len(missed), int(sum(missed)), len(alarms), *map(int, seen)]],
            "totals": [confusion.totals.tolist()],
            "objects": [
                [o.area * scale * 2 / o.parts, int(m)]
                for o, m in zip(truth.objects, missed, strict=True)
            ],
        },
    )
    if example.instances is not None:
        tally.sums["instances"] = _instance_sums(example, prediction, len(labels))
    for name, candidates in (curves or {}).items():
        counts = _curve(example.label, truth, candidates, mapping, biases_of(name))
        tally.sums |= {f"{name}/{key}": array for key, array in counts.items()}
        tally.rows[f"{name}/critical"] = [o.critical_bias(candidates[2]) for o in truth.objects]
    missed_objects = [o for o, m in zip(truth.objects, missed, strict=True) if m]
    tally.gallery.offer(example, prediction, confusion.pixel_accuracy, missed_objects, alarms)
    return tally
