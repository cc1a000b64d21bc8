"""Methods whose network labels every pixel: the SFN and its relatives, and the FCN baselines.

Flax is imported only where a network is built, which prediction avoids when it can.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from streetseg_jax.card import Arrays, Plan, StoredModel
from streetseg_jax.config import Settings
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError, unknown
from streetseg_jax.methods.base import Scorer, TrainingData, compute_dtype, divisible_batch
from streetseg_jax.methods.options import MAX_HEIGHT, Options
from streetseg_jax.models.graph import Node
from streetseg_jax.runtime import cores

if TYPE_CHECKING:
    import flax.linen as nn

    from streetseg_jax.training.step import Batch, Task

_PAPER_BATCH = 12
# data set: epochs, and the crop as a share of the height
_RECIPES = {"camvid": (400, 448 / 720), "cityscapes": (200, 768 / 1024)}
_OTHER_DATA_SAMPLES = 400 * 367  # as many as CamVid's recipe sees


def describe(config: Settings) -> str:
    model = config["model"]
    start = "from scratch" if model["weights"] == "none" else "pretrained"
    if config["method"] == "fcn":
        return f"FCN-{model['stride']}s on AlexNet, {start}"
    head = ", graph classifier" if model["classifier"] == "graph" else ""
    if model["network"] == "erf_pspnet":
        return f"ERF-PSPNet{head}"
    if model["network"] == "tapered":
        return f"tapered SFN, {model['encoder']} {start}, {model['width']} wide{head}"
    return f"SFN, {model['encoder']} {start}, {model['block']} blocks {model['width']} wide{head}"


def _class_graph(model: Settings, labels: LabelSpace) -> tuple[tuple[float, ...], ...] | None:
    """The user's graph, or one in which a class reads from its own importance group and below."""
    if model["classifier"] not in ("convolution", "graph"):
        raise unknown("classifier", model["classifier"], ["convolution", "graph"])
    if model["classifier"] == "convolution":
        return None
    if not model["graph"]:
        groups = labels.required_groups()
        return tuple(tuple(float(other <= own) for other in groups) for own in groups)
    graph = np.array(model["graph"], object)
    if graph.shape != (len(labels),) * 2 or not all(
        type(x) in (int, float) and x >= 0 for x in graph.flat
    ):
        raise UserError(f"config.model.graph must be {len(labels)} rows of as many weights >= 0.")
    return tuple(map(tuple, graph.tolist()))


def make_network(config: Settings, labels: LabelSpace) -> nn.Module:
    from streetseg_jax.models.alexnet import FullyConvolutionalAlexNet
    from streetseg_jax.models.sfn import ErfPspNet, SwiftFactorizedNetwork, TaperedNetwork

    model = config["model"]
    if config["method"] == "fcn":
        return FullyConvolutionalAlexNet(len(labels), model["stride"], model["width"])
    graph = _class_graph(model, labels)
    if model["network"] == "erf_pspnet":
        return ErfPspNet(len(labels), graph)
    if model["network"] not in ("sfn", "tapered"):
        raise unknown("network", model["network"], ["sfn", "tapered", "erf_pspnet"])
    grids, dilations = tuple(model["grids"]), tuple(model["dilations"])
    if (
        len(dilations) != 3
        or not grids
        or not all(type(n) is int and n > 0 for n in grids + dilations)
    ):
        raise UserError("config.model takes three dilations and one or more grids, all positive.")
    if model["network"] == "tapered":
        return TaperedNetwork(len(labels), model["encoder"], model["width"], grids, graph)
    shape = model["encoder"], model["block"], model["width"], grids, dilations
    return SwiftFactorizedNetwork(len(labels), *shape, graph)


def plan(config: Settings, data: TrainingData, minutes: float | None) -> Plan:
    """The paper's recipe for the data. A short budget on a CPU gets smaller batches."""
    height = config["data"]["height"] or min(max(data.survey.median_height, 8), MAX_HEIGHT)
    Options(height=height)  # checks its range
    epochs, share = _RECIPES.get(data.kind, (0, 0.6))
    crop, batch = max(32, round(share * height / 32) * 32), _PAPER_BATCH
    if minutes and jax.default_backend() == "cpu" and minutes * cores() < 600:
        batch = 4 if minutes * cores() < 200 else 8
        crop = min(crop if height > 400 else round(0.71 * height / 32) * 32, 384) or 32
        crop = min(crop, 192) if minutes * cores() < 16 else crop
    batch = divisible_batch(config, batch)
    samples = epochs * len(data.frames) or _OTHER_DATA_SAMPLES
    steps = config["train"]["steps"] or -(-samples // batch)
    return Plan(height, config["data"]["crop"] or crop, batch, steps)


def initial_weights(config: Settings, labels: LabelSpace) -> Arrays:
    from streetseg_jax.models.variables import initialize

    frame = np.zeros((1, 32, 32, 3), np.float32)
    return initialize(make_network(config, labels), config["seed"], frame)


def imported_weights(config: Settings, fresh: Arrays) -> Arrays:
    from streetseg_jax.models.pretrained import import_encoder

    model = config["model"]
    return import_encoder(model.get("encoder", "alexnet"), model["weights"], fresh)


def make_loss(config: Settings, labels: LabelSpace, shares: np.ndarray) -> Callable[..., jax.Array]:
    """The config's loss, as a function of the network and a batch."""
    from streetseg_jax import losses
    from streetseg_jax.kernels.pooling import resize
    from streetseg_jax.models.layers import AXIS

    settings, dtype = config["loss"], compute_dtype(config)
    if settings["kind"] not in ("cross_entropy", "importance_aware"):
        raise unknown("loss", settings["kind"], ["cross_entropy", "importance_aware"])
    groups = np.array(labels.required_groups()) if settings["kind"] == "importance_aware" else None
    class_weights = losses.paper_class_weights(shares) ** settings["class_weight_power"]

    def loss(network: Callable[..., jax.Array], batch: Batch) -> jax.Array:
        label, weights = batch["label"], batch.get("weights")
        logits = resize(network(batch["image"].astype(dtype)).astype(np.float32), label.shape[1:])
        if groups is None:
            value = losses.cross_entropy(logits, label, class_weights, weights, AXIS)
        else:
            value = losses.importance_aware(logits, label, groups, class_weights, weights, AXIS)
        if settings["dice"]:
            value += settings["dice"] * losses.dice(logits, label, AXIS)
        return value

    return loss


def make_task(config: Settings, data: TrainingData, plan: Plan) -> Task:
    from streetseg_jax.data.crops import Augmentation, CropSampler
    from streetseg_jax.training.step import Task

    augmentation = Augmentation(**config["augment"])
    sampler = CropSampler(
        data.frames, data.survey, data.labels, plan.height, plan.crop, augmentation, config["seed"]
    )
    loss = make_loss(config, data.labels, data.survey.shares)
    return Task(make_network(config, data.labels), loss, sampler)


def make_assets(config: Settings, data: TrainingData) -> Arrays:
    from streetseg_jax.recall.rules import location_priors

    return {"priors": location_priors(data.survey.location_counts, len(data.frames))}


def record_graph(model: StoredModel, merge_kernels: bool) -> Node:
    """The network as a graph of plain operations, with batch norm folded away."""
    from streetseg_jax.deploy.folding import fold
    from streetseg_jax.models.variables import nested

    network = make_network(model.card.config, model.card.labels)
    source = Node("input", (), 3, merge_kernels=merge_kernels)
    output: Any = network.apply(nested(model.weights), source)
    return fold(output)


def make_scorer(model: StoredModel, options: Options) -> Scorer:
    from streetseg_jax.deploy.frames import Network, frame_scorer

    network: Network
    if model.onnx is not None:
        from streetseg_jax.deploy.onnx_runtime import OnnxNetwork

        network = OnnxNetwork(model.onnx)
    else:
        from streetseg_jax.deploy.executor import GraphExecutor
        from streetseg_jax.kernels.convolution import tuned_for

        dtype = compute_dtype(model.card.config, training=False)
        network = GraphExecutor(record_graph(model, tuned_for(dtype)), dtype)
    assert options.height and options.scales
    return frame_scorer(network, options.height, options.scales, bool(options.flip), options.window)
