"""How far a model agrees with its teacher, before and after it was taught."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streetseg_jax.data.dataset import Dataset
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.data.rendering import overlay
from streetseg_jax.evaluation.metrics import percent, summarize
from streetseg_jax.evaluation.report import page
from streetseg_jax.evaluation.scoring import mapping_for, tally_model
from streetseg_jax.inference.predictor import Predictor

HEADER = ["agreement with the teacher, %", "pixels", "mean IoU", "its people found"]
NOTE = (
    "The teacher's labels are model-labelled, so this is agreement on held-out footage, and the "
    "teacher can be wrong too. To measure errors, correct some frames from `streetseg prelabel`."
)


def agreement(model: Predictor, dataset: Dataset) -> dict[str, float | None]:
    mapping = mapping_for(model, dataset)
    scores = summarize(
        tally_model(model, dataset.split("val"), mapping, brief=True), mapping, {}, ""
    )
    missed = (scores["protected"] or {}).get("miss_rate")
    found = None if missed is None else 1 - missed
    return {
        "pixels": scores["pixel_accuracy"],
        "mean_iou": scores["mean_iou"],
        "people_found": found,
    }


def as_rows(scores: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    return [[name, *map(percent, own.values())] for name, own in scores.items()]


def render_agreement(
    models: Mapping[str, Predictor],
    scores: Mapping[str, Any],
    dataset: Dataset,
    names: Sequence[str],
) -> bytes:
    val, pictures = dataset.split("val"), []
    for entry, name in list(zip(val, names, strict=True))[:: -(-len(val) // 6)]:
        example = entry.load()
        views = [
            example.image,
            *(model.label(example.image).overlay() for model in models.values()),
        ]
        strip = np.hstack([*views, overlay(example.image, example.label, dataset.labels)])
        pictures.append(
            page.picture(
                resize_image(strip, max(1, 1600 * len(strip) // strip.shape[1]), 1600), name
            )
        )
    intro = "The frame, the model before and after, and the teacher, which is black where unsure."
    parts = [
        page.tag(
            "p", f"{len(dataset.splits['train'])} frames were taught, and {len(val)} held out."
        ),
        page.table(HEADER, as_rows(scores)),
        page.tag("p", NOTE, class_="note"),
        page.section("Held-out frames", intro, page.legend(dataset.labels), *pictures),
    ]
    return page.document("Adaptation to your footage", parts)
