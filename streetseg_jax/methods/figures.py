"""Report sections that show a model's own parts: priors, class vectors, tiers and retrieval."""

from collections.abc import Callable

import numpy as np

from streetseg_jax.data.dataset import Split
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.evaluation.report import charts, page
from streetseg_jax.evaluation.report.page import Html
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.methods.networks import class_graph
from streetseg_jax.models.graph_classifier import GraphClassifier
from streetseg_jax.models.variables import nested
from streetseg_jax.settings import DenseModel


def priors(model: Predictor) -> Html:
    priors = model.stored.assets["priors"]
    shades = np.sqrt(priors / priors.max((0, 1)))[..., None] * np.array([255, 225, 120])
    pictures = [
        page.picture(shades[:, :, i].astype(np.uint8), f"{name}, up to {priors[..., i].max():.1%}")
        for i, name in enumerate(model.class_names)
    ]
    intro = "How often training frames have each class at each place. The ml rule divides by this."
    return page.section("Location priors", intro, page.grid(pictures, 150))


def class_vectors(model: Predictor, settings: DenseModel) -> Html:
    weights = nested(model.stored.weights)["params"]["graph_classifier"]
    graph = class_graph(settings, model.card.labels) or ()
    vectors = np.asarray(
        GraphClassifier(graph, len(weights["Dense_2"]["bias"])).apply({"params": weights})
    )
    left, strengths, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    points = (left * strengths)[:, :2].tolist()
    marks = {name: (x, y) for name, (x, y) in zip(model.class_names, points, strict=True)}
    chart = charts.line_chart({}, "first principal component", "second", marks)
    return page.section("The graph classifier's class vectors", "", page.grid([chart], 480))


def tiers(model: Predictor) -> Html:
    before, after = model.stored.assets["histograms"]
    series = {"before": 100 * before / before.sum(), "after": 100 * after / after.sum()}
    chart = charts.bar_chart([*model.class_names, "void"], series, "Share of superpixels, %")
    intro = f"{before.sum():,} training superpixels before augmentation, {after.sum():,} after."
    return page.section("Augmentation", intro, page.grid([chart], 420))


def neighbours(
    model: Predictor, split: Split, retrieve: Callable[[np.ndarray], np.ndarray]
) -> Html:
    thumbnails, pictures = model.stored.assets["thumbnails"], []
    for entry in split[:: -(-len(split) // 4)]:
        image = entry.load().image
        nearest = retrieve(image)[:7]
        strip = [resize_image(picture, 128, 128) for picture in (image, *thumbnails[nearest])]
        pictures.append(page.picture(np.hstack(strip), entry.name))
    intro = "A query, then its nearest training frames, whose label statistics the MRF uses."
    return page.section("Retrieval", intro, *pictures)
