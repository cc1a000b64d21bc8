"""From a dense config to its Flax module, and to the weights that it imports."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from streetseg_jax import outside
from streetseg_jax.arrays import FROZEN, Arrays
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError
from streetseg_jax.models import pretrained
from streetseg_jax.models.alexnet import FullyConvolutionalAlexNet
from streetseg_jax.models.encoders import find_encoder
from streetseg_jax.models.graph_classifier import ClassGraph
from streetseg_jax.models.guided import GuidedNetwork
from streetseg_jax.models.sfn import ErfPspNet, SwiftFactorizedNetwork, TaperedNetwork
from streetseg_jax.models.variables import flat, shapes_of
from streetseg_jax.settings import DenseModel, Keywords


def _module(name: str, keywords: Keywords, key: str, **fields: object) -> nn.Module:
    """The user's module, from its class, a function that makes it, or an instance."""
    target: Any = outside.resolve(name)
    make: Any = target.clone if isinstance(target, nn.Module) else target
    try:
        module = make(**keywords, **fields)
    except TypeError as error:
        needs = "".join(f" It needs a field `{field}`." for field in fields)
        raise UserError(f"Cannot make {name} from config.{key}: {error}.{needs}") from error
    if not isinstance(module, nn.Module):
        raise UserError(f"{name} is not a Flax Linen module.")
    return module


def make_encoder(name: str, keywords: Keywords | None = None) -> nn.Module:
    if outside.is_outside(name):
        return _module(name, keywords or {}, "model.encoder_args")
    return outside.bind(find_encoder(name).make, keywords or {}, "model.encoder_args")()


def class_graph(model: DenseModel, labels: LabelSpace) -> ClassGraph | None:
    """The user's graph, or one in which a class reads from its own importance group and below."""
    if model.classifier == "convolution":
        return None
    if not model.graph:
        groups = labels.required_groups()
        return tuple(tuple(float(other <= own) for other in groups) for own in groups)
    if {len(model.graph), *map(len, model.graph)} != {len(labels)}:
        raise UserError(f"config.model.graph must be {len(labels)} rows of as many weights.")
    return model.graph


def make_network(model: DenseModel, labels: LabelSpace) -> nn.Module:
    classes = len(labels)
    if outside.is_outside(model.network):
        return _module(model.network, model.network_args, "model.network_args", classes=classes)
    if model.network == "fcn":
        return FullyConvolutionalAlexNet(classes, model.stride, model.width, model.aligned)
    graph = class_graph(model, labels)
    if model.network == "erf_pspnet":
        return ErfPspNet(classes, graph)
    encoder = make_encoder(model.encoder, model.encoder_args)
    if model.network == "guided":
        return GuidedNetwork(classes, encoder, model.width, graph)
    if model.network == "tapered":
        return TaperedNetwork(classes, encoder, model.width, model.grids, graph)
    return SwiftFactorizedNetwork(
        classes,
        encoder,
        model.block,
        model.width,
        model.grids,
        model.dilations,
        graph,
        model.aligned,
    )


def network_for_count(model: DenseModel, classes: int) -> nn.Module:
    """The network for any classes of that number."""
    model = dataclasses.replace(model, graph=((1.0,) * classes,) * classes)
    return make_network(model, LabelSpace.from_names(map(str, range(classes))))


def check_network(model: DenseModel) -> None:
    """Refuse unknown encoders, and outside code that cannot be made."""
    network_for_count(model, 2)
    if model.network == "guided" and not hasattr(make_encoder(model.backbone), "patches"):
        raise UserError(f"config.model.backbone must be a DINOv2, not {model.backbone}.")


def frozen_source(model: DenseModel) -> tuple[str, str] | None:
    """The encoder whose weights may be frozen, and where they come from."""
    if model.network == "guided":
        return model.backbone, "none" if model.weights == "none" else "imagenet"
    has_encoder = "encoder" not in model.ignored() and not outside.is_outside(model.encoder)
    return (model.encoder, model.weights) if has_encoder else None


def frozen_weights(model: DenseModel, assets: Arrays, seed: int) -> Arrays:
    """The collection `frozen`: from the assets, or else as a new run gets it."""
    if kept := {k: v for k, v in assets.items() if k.startswith(f"{FROZEN}/")}:
        return kept
    if (source := frozen_source(model)) is None:
        return {}
    encoder, frame = make_encoder(source[0]), np.zeros((1, 32, 32, 3), np.float32)
    if not getattr(encoder, "has_frozen_weights", False):
        return {}
    if source[1] == "none":
        fresh = flat(jax.jit(encoder.init)(jax.random.key(seed), frame))
        return pretrained.within_encoder(fresh)
    return pretrained.import_encoder(*source, pretrained.within_encoder(shapes_of(encoder, frame)))
