"""The superpixel CNN as a method: its network, training set, loss and retrieval bank."""

from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np

from streetseg_jax import losses
from streetseg_jax.card import Arrays, Plan, StoredModel
from streetseg_jax.config import Settings
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError, unknown
from streetseg_jax.methods.base import Scorer, TrainingData, compute_dtype, divisible_batch
from streetseg_jax.methods.options import Options, scene_weights_of
from streetseg_jax.methods.scene_features import scene_assets, scene_describer
from streetseg_jax.methods.superpixel_scorer import SuperpixelScorer
from streetseg_jax.models.layers import AXIS
from streetseg_jax.models.pretrained import import_encoder
from streetseg_jax.models.superpixel_cnn import AlexNetSuperpixelCNN, CompactSuperpixelCNN
from streetseg_jax.models.variables import initialize
from streetseg_jax.superpixels import tiers
from streetseg_jax.superpixels.retrieval import build_bank
from streetseg_jax.superpixels.sampling import SuperpixelSampler, SuperpixelSet
from streetseg_jax.superpixels.segments import MAX_COUNT, SIZE
from streetseg_jax.training.step import Batch, Task

_COMPACT_FRAMES = 24_000  # seen in a full run
_PAPER_STEPS, _PAPER_SUPERPIXELS = 60_000, 256


def _is_compact(config: Settings) -> bool:
    if config["model"]["form"] not in ("compact", "alexnet"):
        raise unknown("form", config["model"]["form"], ["compact", "alexnet"])
    return config["model"]["form"] == "compact"


def describe(config: Settings) -> str:
    model = config["model"]
    form = (
        f"compact form on {model['encoder']}" if _is_compact(config) else "the paper's AlexNet form"
    )
    start = "from scratch" if model["weights"] == "none" else "pretrained"
    priors = "" if model["priors"] else ", without location priors"
    return f"Superpixel CNN, {form}, {start}{priors}, augmentation: {config['augment']['kind']}"


def make_network(config: Settings, labels: LabelSpace) -> nn.Module:
    """Its last class is void."""
    model = config["model"]
    if _is_compact(config):
        return CompactSuperpixelCNN(
            len(labels) + 1, model["encoder"], model["width"], model["priors"]
        )
    return AlexNetSuperpixelCNN(len(labels) + 1, model["width"], model["priors"])


def plan(config: Settings, data: TrainingData, minutes: float | None) -> Plan:
    """A batch counts frames, each of which supplies `augment.per_frame` superpixels."""
    if config["superpixels"]["count"] > MAX_COUNT:
        raise UserError(f"config.superpixels.count is limited to {MAX_COUNT}.")
    if config["predict"]["retrieval"] == "deep" and scene_weights_of(config) == "none":
        raise UserError("Deep retrieval needs weights: set --config.model.scene_weights.")
    on_cpu = jax.default_backend() == "cpu"
    if _is_compact(config):
        batch = divisible_batch(config, 4 if on_cpu else 16)
        steps = _COMPACT_FRAMES // batch
    else:
        superpixels = 16 if minutes and on_cpu else _PAPER_SUPERPIXELS
        batch = divisible_batch(config, -(-superpixels // config["augment"]["per_frame"]))
        steps = _PAPER_STEPS
    return Plan(SIZE, SIZE, batch, config["train"]["steps"] or steps)


def initial_weights(config: Settings, labels: LabelSpace) -> Arrays:
    frame, segments = (
        np.zeros((1, SIZE, SIZE, 3), np.float32),
        np.zeros((1, 1, SIZE, SIZE), np.uint16),
    )
    picks = np.zeros((1, 1, 2), np.int32)
    return initialize(make_network(config, labels), config["seed"], frame, segments, picks, picks)


def imported_weights(config: Settings, fresh: Arrays) -> Arrays:
    model = config["model"]
    return import_encoder(
        model["encoder"] if _is_compact(config) else "alexnet", model["weights"], fresh
    )


def _superpixels(config: Settings, data: TrainingData) -> SuperpixelSet:
    settings = config["superpixels"]
    views = tiers.views(config["augment"]["kind"], settings["count"])
    majority = tiers.majority_classes(data.labels, data.survey.shares, config["data"]["majority"])
    return SuperpixelSet(data.frames, data.survey, views, majority, settings["compactness"])


def make_task(config: Settings, data: TrainingData, plan: Plan) -> Task:
    superpixels, augment, dtype = (
        _superpixels(config, data),
        config["augment"],
        compute_dtype(config),
    )
    sampler = SuperpixelSampler(
        superpixels, augment["per_frame"], _is_compact(config), augment["jitter"], config["seed"]
    )
    counts = superpixels.histograms()[1]
    weights = (
        losses.paper_class_weights(counts / counts.sum()) ** config["loss"]["class_weight_power"]
    )
    weights[-1] = weights.min()  # void is rare, but never worth a stronger vote

    def loss(network: Callable[..., jax.Array], batch: Batch) -> jax.Array:
        logits = network(
            batch["image"].astype(dtype), batch["segments"], batch["picks"], batch["draws"]
        )
        return losses.cross_entropy(logits, batch["label"], weights, axis_name=AXIS)

    return Task(make_network(config, data.labels), loss, sampler)


def make_assets(config: Settings, data: TrainingData) -> Arrays:
    superpixels, scene = _superpixels(config, data), scene_assets(config)
    bank = build_bank(superpixels, scene_describer(config, scene), config["seed"])
    return bank | scene | {"histograms": superpixels.histograms()}


def make_scorer(model: StoredModel, options: Options) -> Scorer:
    config = model.card.config
    # The compact form pays for its encoder at each call, so nearly every frame should take one.
    chunk = config["superpixels"]["count"] * 9 // 8 + 8 if _is_compact(config) else 8
    return SuperpixelScorer(make_network(config, model.card.labels), chunk, model, options)
