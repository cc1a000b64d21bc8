"""Open a model beside a data set, score it, and publish the result."""

import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

from streetseg_jax import hosts, runtime
from streetseg_jax.data.dataset import Dataset
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.sources import DataArgument, name_of, open_data
from streetseg_jax.data.survey import digests_of
from streetseg_jax.evaluation.metrics import summarize
from streetseg_jax.evaluation.report import single
from streetseg_jax.evaluation.report.output import ResultFolder
from streetseg_jax.evaluation.report.page import Html
from streetseg_jax.evaluation.scoring import mapping_for, tally_model
from streetseg_jax.evaluation.tally import Tally
from streetseg_jax.files import PathLike
from streetseg_jax.inference.options import Options, chosen
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.loading import make_predictor
from streetseg_jax.methods import method_of
from streetseg_jax.storage.card import Card, StoredModel
from streetseg_jax.storage.models import locate


def data_for(card: Card, data: DataArgument) -> Dataset:
    """A data set with the splits that the model's training held out."""
    settings = card.config.data
    keywords = settings.args if name_of(data) in card.data.name.split(" + ") else {}
    return open_data(data, keywords).for_training(settings.holdout)


def predictor_for(model: StoredModel, options: Options, dataset: Dataset) -> Predictor:
    """It protects what the options say, else what the data's description does, else its own."""
    if dataset.protects and options.protect is None:
        mapping = ClassMapping.between(model.card.labels, dataset.labels, dataset.covers)
        options = dataclasses.replace(options, protect=mapping.protected_in_model())
    return make_predictor(model, options)


def default_split(dataset: Dataset, *cards: Card) -> str:
    """As `scored_split`, but only the held-out val of a set whose other frames were trained on."""
    if not dataset.is_divided and "val" in dataset.splits:
        digests = set(digests_of(dataset.split("all")))
        if any(digests.intersection(card.trained_on) for card in cards):
            return "val"
    return dataset.scored_split()


def measure(
    model: Predictor, path: PathLike | None, dataset: Dataset, split: str, mapping: ClassMapping
) -> tuple[dict[str, Any], Tally]:
    """The contents of metrics.json, and the counts behind them."""
    if mapping.summary:
        hosts.say(mapping)
    tally = tally_model(model, dataset.split(split), mapping)
    calibration = model.card.calibration if model.options.calibrated else None
    protocol = {
        "model": str(path or "bundled"),
        "method": method_of(model.card.config).describe(model.card.started.init),
        "trained_on": model.card.data.name,
        "step": model.card.step,
        "engine": model.engine,
        "data": dataset.name,
        "split": split,
        "labels": dataset.reasons,
        "model_labelled": bool(dataset.labelled_by),
        "class_mapping": mapping.summary or None,
        "scored_at": "each frame's own size",
        **chosen(model.options.scoring()),
        "bias": model.bias,
        "calibration": calibration
        and {
            "data": calibration.data,
            "miss_rate": model.options.miss_rate or calibration.miss_rate,
            "allows_for_shift": calibration.allows_for_shift,
        },
        "versions": runtime.versions(),
    }
    return summarize(tally, mapping, protocol, dataset.kind), tally


def _training_curves(path: Path) -> list[Html]:
    rows, log = [], path / "metrics.jsonl"
    for line in log.read_bytes().splitlines() if log.is_file() else []:
        with contextlib.suppress(ValueError):  # the last line, while training goes on
            rows.append(json.loads(line))
    return [single.training_curves(rows)] if rows else []


def evaluate_split(
    model: Predictor, path: PathLike | None, dataset: Dataset, split: str, out: PathLike
) -> dict[str, Any]:
    results, mapping = ResultFolder(out), mapping_for(model, dataset)
    metrics, tally = measure(model, path, dataset, split, mapping)
    if hosts.is_writer():
        figures = method_of(model.card.config).figures(model, dataset.split(split))
        results.publish(metrics, mapping.labels, tally, _training_curves(locate(path)) + figures)
    return metrics
