"""`evaluate`: score a model on a labelled split."""

import contextlib
import json
from pathlib import Path
from typing import Any

from streetseg_jax import runtime
from streetseg_jax.data.dataset import Dataset
from streetseg_jax.data.sources import open_data
from streetseg_jax.evaluation import report
from streetseg_jax.evaluation.metrics import summarize
from streetseg_jax.evaluation.output import ResultFolder
from streetseg_jax.evaluation.page import Html
from streetseg_jax.evaluation.tally import Tally
from streetseg_jax.files import PathLike
from streetseg_jax.methods.base import method_of
from streetseg_jax.methods.figures import model_figures
from streetseg_jax.methods.loading import load_model, locate
from streetseg_jax.methods.options import Options
from streetseg_jax.methods.predictor import Predictor
from streetseg_jax.methods.scoring import ClassMapping, tally_model
from streetseg_jax.training import hosts


def data_for(model: Predictor, data: PathLike) -> Dataset:
    """A data set with the splits that the model's training held out."""
    return open_data(data).for_training(model.card.config["data"]["holdout"])


def measure(
    model: Predictor, path: PathLike | None, dataset: Dataset, split: str, brief: bool = False
) -> tuple[dict[str, Any], Tally]:
    """The contents of metrics.json, and the counts behind them."""
    mapping = ClassMapping.between(model.labels, dataset.labels)
    if mapping.summary:
        hosts.say(mapping)
    tally = tally_model(model, dataset.split(split), mapping, brief)
    calibration = model.card.calibration if model.options.calibrated else None
    protocol = {
        "model": str(path or "bundled"),
        "method": method_of(model.card.config).describe(model.card.config),
        "trained_on": model.card.data["name"],
        "step": model.card.step,
        "data": dataset.name,
        "split": split,
        "labels": dataset.reasons,
        "class_mapping": mapping.summary or None,
        "scored_at": "each frame's own size",
        **model.options.scoring(),
        "bias": model.bias,
        "calibration": calibration
        and {key: getattr(calibration, key) for key in ("data", "miss_rate", "allows_for_shift")},
        "versions": runtime.versions(),
    }
    return summarize(tally, model.labels, protocol, dataset.kind), tally


def _training_curves(path: Path) -> list[Html]:
    rows, log = [], path / "metrics.jsonl"
    for line in log.read_bytes().splitlines() if log.is_file() else []:
        with contextlib.suppress(ValueError):  # the last line, while training goes on
            rows.append(json.loads(line))
    return [report.training_curves(rows)] if rows else []


def evaluate_split(
    model: Predictor, path: PathLike | None, dataset: Dataset, split: str, out: PathLike
) -> dict[str, Any]:
    results = ResultFolder(out)
    metrics, tally = measure(model, path, dataset, split)
    if hosts.is_writer():
        extras = _training_curves(locate(path)) + model_figures(model, dataset.splits[split])
        results.publish(metrics, model.labels, tally, extras)
    return metrics


def evaluate(
    data: PathLike,
    model: PathLike | None = None,
    split: str | None = None,
    out: PathLike | None = None,
    options: Options | None = None,
) -> dict[str, Any]:
    """Write metrics.json and report.html, and return the metrics."""
    predictor = load_model(model, options)
    dataset = data_for(predictor, data)
    split = split or dataset.scored_split()
    if out is None:
        name = f"eval-{dataset.name}-{split}"
        out = Path(model, name) if model and Path(model).is_dir() else Path("runs", name)
    return evaluate_split(predictor, model, dataset, split, out)
