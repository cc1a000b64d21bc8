"""A superpixel model's accuracy over lambda, edge weights and retrieval features.

The scores equal those of `evaluate`, but SLIC and the network run once a frame for all settings.
"""

import argparse
import functools
import itertools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from streetseg_jax import cli, runtime
from streetseg_jax.data.dataset import Entry
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.evaluation.confusion import Confusion
from streetseg_jax.inference.options import Options
from streetseg_jax.loading import make_predictor
from streetseg_jax.measuring import data_for
from streetseg_jax.progress import text_table
from streetseg_jax.storage.models import read_model
from streetseg_jax.superpixels.segments import SIZE
from streetseg_jax.threads import ahead


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", required=True)
    arguments.add_argument("--data", required=True)
    arguments.add_argument("--split", default="val")
    arguments.add_argument("--lambdas", type=cli.numbers, default=[0, 0.01, 0.03, 0.1, 0.5])
    arguments.add_argument("--weights", type=cli.names, default=["literal", "decreasing", "hard"])
    arguments.add_argument("--retrieval", type=cli.names, default=["deep"])
    arguments.add_argument("--balance", type=float, help="in place of the model's own")
    options = arguments.parse_args()
    runtime.keep_freed_memory()
    runtime.cache_compilations()
    stored = read_model(options.model)
    if options.balance is not None:
        config: Any = stored.card.config
        config = replace(config, superpixels=replace(config.superpixels, balance=options.balance))
        stored = replace(stored, card=replace(stored.card, config=config))
    settings = list(itertools.product(options.retrieval, options.weights, options.lambdas))
    models = [
        make_predictor(
            stored, Options(retrieval=features, edge_weight=weight, mrf_lambda=smoothing)
        )
        for features, weight, smoothing in settings
    ]
    scorers: list[Any] = [model.scorer for model in models]
    retrievers = dict(zip((features for features, *_ in settings), scorers, strict=True))

    def count(entry: Entry) -> list[Confusion]:
        example = entry.load()
        rgb = resize_image(example.image, SIZE, SIZE)
        segments = scorers[0].segment(rgb)
        logits = scorers[0].classify(rgb, segments)
        nearest = {features: scorer.retrieve(rgb) for features, scorer in retrievers.items()}
        counts = []
        for (features, _, smoothing), model, scorer in zip(settings, models, scorers, strict=True):
            scores = scorer.smooth(logits, segments, nearest[features]) if smoothing else logits
            labels = model.decide(scores.take(segments, 0), example.label.shape)
            counts.append(Confusion.of(example.label, labels, np.ones(len(model.labels), bool)))
        return counts

    frames = ahead(count, data_for(stored.card, options.data).split(options.split))
    totals = [functools.reduce(operator.add, counts) for counts in zip(*frames, strict=True)]
    rows = [
        [*setting, f"{100 * total.pixel_accuracy:.1f}", f"{100 * total.mean_class_accuracy:.1f}"]
        for setting, total in zip(settings, totals, strict=True)
    ]
    print(text_table(["retrieval", "edge weight", "lambda", "per pixel", "mean class"], rows))


if __name__ == "__main__":
    main()
