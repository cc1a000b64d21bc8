"""`score`: score label images from any tool."""

from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax.data.codec import read_mask
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.predictions import Predictions
from streetseg_jax.data.sources import DataArgument, open_data
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.metrics import summarize
from streetseg_jax.evaluation.report.output import ResultFolder
from streetseg_jax.evaluation.tally import Tally, tally_frame
from streetseg_jax.files import PathLike
from streetseg_jax.threads import ahead


def score(
    predictions: PathLike, data: DataArgument, split: str | None = None, out: PathLike | None = None
) -> dict[str, Any]:
    """Write metrics.json and report.html, and return the metrics."""
    dataset, found = open_data(data).for_training(), Predictions(Path(predictions))
    if split is None:
        split = dataset.scored_split()
        # Predictions for the held-out frames alone are those of a model trained on the rest.
        if split == "all" and not any(map(found.has, dataset.splits.get("train", []))):
            split = "val"
    entries = dataset.split(split)
    paths = list(map(found.path_of, entries))
    results = ResultFolder(out or Path("runs", f"score-{dataset.name}-{split}"))
    labels, codec = found.meaning(paths, entries, dataset)
    mapping = ClassMapping.between(labels, dataset.labels, dataset.covers)
    if dataset.protects:
        labels = labels.protecting(mapping.protected_in_model())
        mapping = ClassMapping.between(labels, dataset.labels, dataset.covers)
    if mapping.check(dataset.boxes_only).summary:
        print(mapping)

    def count(index: int) -> Tally:
        example, prediction = (
            entries[index].load(),
            codec.decode(mask := read_mask(paths[index]), paths[index]),
        )
        if prediction.shape != example.label.shape and mask.values == [0]:
            prediction = np.full_like(example.label, prediction[0, 0])  # as in the data's own masks
        if prediction.shape != example.label.shape:
            raise UserError(
                f"{paths[index]} is {prediction.shape[1]}x{prediction.shape[0]} but the frame is "
                f"{example.label.shape[1]}x{example.label.shape[0]}. Predict at the frame's size."
            )
        return tally_frame(index, example, prediction, mapping)

    tally = Tally.total(ahead(count, range(len(entries))), len(entries))
    protocol = {
        "model": str(predictions),
        "data": dataset.name,
        "split": split,
        "labels": dataset.reasons,
        "class_mapping": mapping.summary or None,
    }
    metrics = summarize(tally, mapping, protocol, dataset.kind)
    results.publish(metrics, mapping.labels, tally)
    return metrics
