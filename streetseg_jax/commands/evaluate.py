"""`evaluate`: score a model on a labelled split."""

from pathlib import Path
from typing import Any

from streetseg_jax.data.sources import DataArgument
from streetseg_jax.files import PathLike
from streetseg_jax.inference.options import Options
from streetseg_jax.loading import read_trusted
from streetseg_jax.measuring import (
    data_for,
    default_split,
    evaluate_split,
    predictor_for,
)


def evaluate(
    data: DataArgument,
    model: PathLike | None = None,
    split: str | None = None,
    out: PathLike | None = None,
    options: Options | None = None,
) -> dict[str, Any]:
    """Write metrics.json and report.html, and return the metrics."""
    options = options or Options()
    stored = read_trusted(model, options)
    dataset = data_for(stored.card, data)
    predictor = predictor_for(stored, options, dataset)
    split = split or default_split(dataset, stored.card)
    if out is None:
        name = f"eval-{dataset.name}-{split}"
        out = Path(model, name) if model and Path(model).is_dir() else Path("runs", name)
    return evaluate_split(predictor, model, dataset, split, out)
