"""Run a model over a split and count."""

import json
from collections.abc import Callable

from streetseg_jax import hosts
from streetseg_jax.data.dataset import Dataset, Split, pixel_digest
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.evaluation.tally import Tally, tally_frame
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.runtime import cores, frames_in_flight
from streetseg_jax.threads import ahead


def mapping_for(model: Predictor, dataset: Dataset) -> ClassMapping:
    mapping = ClassMapping.between(model.labels, dataset.labels, dataset.covers)
    return mapping.check(dataset.boxes_only)


def tally_split(count: Callable[[int], Tally], frames: int, quiet: bool = False) -> Tally:
    """The sum over all frames. Each host counts its share, so each frame counts once."""
    mine = hosts.my_share(range(frames))
    total = Tally.total(
        ahead(count, mine, max(frames_in_flight(), min(cores(), 16))),
        len(mine),
        quiet or not hosts.is_writer(),
    )
    if not hosts.are_several():
        return total
    merged = Tally(gallery=total.gallery)
    for content in hosts.from_all(json.dumps(total.to_json()).encode()):
        merged += Tally.from_json(json.loads(content))
    return merged


def tally_model(
    model: Predictor, split: Split, mapping: ClassMapping, brief: bool = False
) -> Tally:
    """Count a model's labels, and unless `brief` also its curves of misses against false alarms."""
    trained_on, calibration = set(model.card.trained_on), model.card.calibration
    calibrated_on = set(calibration.frames if calibration and model.options.calibrated else ())
    spreads = dict.fromkeys([str(model.options.spread), "everywhere"])
    spreads = spreads if mapping.labels.protected and not brief else {}

    def count(index: int) -> Tally:
        example = split[index].load()
        logits, size = model.scores(example.image), example.label.shape
        curves = {spread: model.candidates(logits, size, spread) for spread in spreads}
        digest = pixel_digest(example.image)
        seen = digest in trained_on, digest in calibrated_on
        return tally_frame(index, example, model.decide(logits, size), mapping, curves, seen)

    return tally_split(count, len(split), quiet=brief)
