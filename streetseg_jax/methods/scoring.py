"""Run a model over a split and count."""

import dataclasses
import json
from collections.abc import Callable

import numpy as np

from streetseg_jax.data.dataset import Example, Split, pixel_digest
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.tally import Tally, tally_frame
from streetseg_jax.methods.predictor import Predictor
from streetseg_jax.threads import ahead
from streetseg_jax.training import hosts


@dataclasses.dataclass(frozen=True)
class ClassMapping:
    """Tables that bring a data set's labels and a model's predictions to the classes they share."""

    truth: np.ndarray
    prediction: np.ndarray
    summary: dict[str, str | None]  # each of the data's classes, and the model's class for it

    @classmethod
    def between(cls, model: LabelSpace, data: LabelSpace) -> "ClassMapping":
        truth, back = model.mapping_from(data), data.mapping_from(model)
        shared = np.isin(np.arange(256), truth)
        # A class that the data lacks counts as its broader class, or else as no class.
        prediction = np.where(shared, np.arange(256), truth[back]).astype(np.uint8)
        if shared[: len(model)].sum() < 2:
            raise UserError(
                f"The model's classes ({', '.join(model.names)}) and the data's "
                f"({', '.join(data.names)}) share fewer than two names. Rename the data's in "
                "streetseg.toml, or fine-tune with --init."
            )
        targets = [None if i == VOID else model.names[i] for i in truth[: len(data)]]
        same = model.names == data.names
        return cls(truth, prediction, {} if same else dict(zip(data.names, targets, strict=True)))

    def __str__(self) -> str:
        pairs = (f"{name} -> {target or 'ignored'}" for name, target in self.summary.items())
        return "The data's classes map to the model's by name: " + ", ".join(pairs)

    def apply(self, example: Example) -> Example:
        if not self.summary:
            return example
        return dataclasses.replace(example, label=self.truth.take(example.label))


def tally_split(count: Callable[[int], Tally], frames: int, quiet: bool = False) -> Tally:
    """The sum over all frames. Each host counts its share, so each frame counts once."""
    mine = hosts.my_share(range(frames))
    total = Tally.total(ahead(count, mine), len(mine), quiet or not hosts.is_writer())
    if not hosts.are_several():
        return total
    merged = Tally(gallery=total.gallery)
    for content in hosts.from_all(json.dumps(total.to_json()).encode()):
        merged += Tally.from_json(json.loads(content))
    return merged


def tally_model(
    model: Predictor, split: Split, mapping: ClassMapping | None = None, brief: bool = False
) -> Tally:
    """Count a model's labels, and unless `brief` also its curves of misses against false alarms."""
    mapping = mapping or ClassMapping.between(model.labels, model.labels)
    trained_on = set(model.card.trained_on)
    spreads = ("near", "everywhere") if model.labels.protected and not brief else ()

    def shared(labels: np.ndarray) -> np.ndarray:
        return mapping.prediction.take(labels) if mapping.summary else labels

    def count(index: int) -> Tally:
        example = mapping.apply(split[index].load())
        logits, size = model.logits(example.image), example.label.shape
        curves = {}
        for spread in spreads:
            protected, other, margin = model.candidates(logits, size, spread)
            curves[spread] = shared(protected), shared(other), margin
        seen = pixel_digest(example.image) in trained_on
        prediction = shared(model.decide(logits, size))
        return tally_frame(index, example, prediction, model.labels, curves, seen)

    return tally_split(count, len(split), quiet=brief)
