"""Report sections that show a model's own parts: priors, class vectors, tiers and retrieval."""

import numpy as np

from streetseg_jax.data.dataset import Split
from streetseg_jax.data.images import resize_image
from streetseg_jax.evaluation import charts, page
from streetseg_jax.evaluation.page import Html
from streetseg_jax.methods.predictor import Predictor


def _priors(model: Predictor) -> Html:
    priors = model.stored.assets["priors"]
    shades = np.sqrt(priors / priors.max((0, 1)))[..., None] * np.array([255, 225, 120])
    pictures = [
        page.picture(shades[:, :, i].astype(np.uint8), f"{name}, up to {priors[..., i].max():.1%}")
        for i, name in enumerate(model.class_names)
    ]
    intro = "How often training frames have each class at each place. The ml rule divides by this."
    return page.section("Location priors", intro, page.grid(pictures, 150))


def _class_vectors(model: Predictor) -> Html:
    from streetseg_jax.methods.dense import record_graph

    vectors = record_graph(model.stored, merge_kernels=False).attributes["kernel"][0, 0].T
    left, strengths, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    points = (left * strengths)[:, :2].tolist()
    marks = {name: (x, y) for name, (x, y) in zip(model.class_names, points, strict=True)}
    chart = charts.line_chart({}, "first principal component", "second", marks)
    return page.section("The graph classifier's class vectors", "", page.grid([chart], 480))


def _tiers(model: Predictor) -> Html:
    before, after = model.stored.assets["histograms"]
    series = {"before": 100 * before / before.sum(), "after": 100 * after / after.sum()}
    chart = charts.bar_chart([*model.class_names, "void"], series, "Share of superpixels, %")
    intro = f"{before.sum():,} training superpixels before augmentation, {after.sum():,} after."
    return page.section("Augmentation", intro, page.grid([chart], 420))


def _neighbours(model: Predictor, split: Split) -> Html:
    from streetseg_jax.methods.superpixel_scorer import SuperpixelScorer

    assert isinstance(model.scorer, SuperpixelScorer)
    thumbnails, pictures = model.stored.assets["thumbnails"], []
    for entry in split[:: -(-len(split) // 4)]:
        image = entry.load().image
        nearest = model.scorer.retrieve(image)[:7]
        strip = [resize_image(picture, 128, 128) for picture in (image, *thumbnails[nearest])]
        pictures.append(page.picture(np.hstack(strip), entry.name))
    intro = "A query, then its nearest training frames, whose label statistics the MRF uses."
    return page.section("Retrieval", intro, *pictures)


def model_figures(model: Predictor, split: Split) -> list[Html]:
    config = model.card.config
    if config["method"] == "scnn":
        return [_neighbours(model, split), _tiers(model)]
    figures = [_priors(model)] if model.options.rule == "ml" else []
    if config["model"].get("classifier") == "graph" and model.stored.weights:
        figures.append(_class_vectors(model))
    return figures
