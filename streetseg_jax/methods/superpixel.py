"""The superpixel CNN as a method: its network, training set, loss and retrieval bank."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np

from streetseg_jax import losses
from streetseg_jax.arrays import Arrays
from streetseg_jax.data.dataset import Split
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.training_data import Part, TrainingData
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.report.page import Html
from streetseg_jax.inference.choice import Choice, Select
from streetseg_jax.inference.engines import jax_engines
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.kernels.products import map_dtype
from streetseg_jax.methods import figures
from streetseg_jax.methods.base import divisible_batch, training_precision
from streetseg_jax.methods.networks import make_encoder
from streetseg_jax.methods.scene_features import scene_assets, scene_describer
from streetseg_jax.methods.superpixel_scorer import SuperpixelScorer
from streetseg_jax.models.graph import Node
from streetseg_jax.models.layers import AXIS
from streetseg_jax.models.pretrained import import_encoder
from streetseg_jax.models.superpixel_cnn import (
    AlexNetSuperpixelCNN,
    CompactSuperpixelCNN,
    MaskedSuperpixelCNN,
)
from streetseg_jax.models.variables import initialize, shapes_of
from streetseg_jax.runtime import on_accelerator
from streetseg_jax.settings import Predict, SuperpixelSettings
from streetseg_jax.storage.card import Plan, StoredModel
from streetseg_jax.superpixels import tiers
from streetseg_jax.superpixels.retrieval import build_bank
from streetseg_jax.superpixels.sampling import SuperpixelSampler, SuperpixelSet
from streetseg_jax.superpixels.segments import SIZE, SegmentCache
from streetseg_jax.training.step import Batch, Network, Task

_COMPACT_FRAMES = 24_000  # seen in a full run
_MASKED_STEPS = 20_000
_PAPER_STEPS, _PAPER_SUPERPIXELS = 60_000, 256


def _probe() -> list[np.ndarray]:
    frame, picks = np.zeros((1, SIZE, SIZE, 3), np.float32), np.zeros((1, 1, 2), np.int32)
    return [frame, np.zeros((1, 1, SIZE, SIZE), np.uint16), picks, picks]


@dataclasses.dataclass(frozen=True)
class SuperpixelMethod:
    settings: SuperpixelSettings
    size_multiple: int = 1

    @property
    def _is_compact(self) -> bool:
        return self.settings.model.form == "compact"

    @property
    def imports_weights(self) -> bool:
        return self.settings.model.weights != "none" and self.settings.model.form != "masked"

    def describe(self, init: str | None = None) -> str:
        model, kind = self.settings.model, self.settings.augment.kind
        form = {
            "compact": f"compact form on {model.encoder}",
            "masked": "masked form",
            "alexnet": "the paper's AlexNet form",
        }[model.form]
        start = "fine-tuned" if init else "pretrained" if self.imports_weights else "from scratch"
        priors = "" if model.priors else ", without location priors"
        return f"Superpixel CNN, {form}, {start}{priors}, augmentation: {kind}"

    def check(self) -> None:
        if not getattr(make_encoder(self.settings.model.encoder), "recordable", False):
            raise UserError("The superpixel method takes a ResNet or MobileNet as its encoder.")

    def _network(self, classes: int) -> nn.Module:
        """Its last class is void."""
        model, classes = self.settings.model, classes + 1
        if self._is_compact:
            encoder = make_encoder(model.encoder)
            return CompactSuperpixelCNN(classes, encoder, model.width, model.priors)
        if model.form == "masked":
            shake = self.settings.augment.shake
            return MaskedSuperpixelCNN(classes, model.width, model.priors, shake)
        return AlexNetSuperpixelCNN(classes, model.width, model.priors, not on_accelerator())

    def plan(self, data: TrainingData, minutes: float | None) -> Plan:
        """A batch counts frames, each of which supplies `augment.per_frame` superpixels."""
        train, on_cpu, model = self.settings.train, not on_accelerator(), self.settings.model
        if self._is_compact and not model.priors:  # not in `check`: runs that have begun resume
            raise UserError(
                "The compact form sees the whole frame, so it always knows a superpixel's place. "
                "To train without location priors, use --config scnn:masked,no_priors."
            )
        if self._is_compact:
            batch = divisible_batch(train, 4 if on_cpu else 16)
            steps = _COMPACT_FRAMES // batch
        else:
            is_masked = model.form == "masked"
            superpixels = 16 if minutes and on_cpu and not is_masked else _PAPER_SUPERPIXELS
            batch = divisible_batch(train, -(-superpixels // self.settings.augment.per_frame))
            steps = _MASKED_STEPS if is_masked else _PAPER_STEPS
        return Plan(SIZE, SIZE, batch, train.steps or steps, precision=training_precision(train))

    def initial_weights(self, labels: LabelSpace, plan: Plan) -> Arrays:
        return initialize(self._network(len(labels)), self.settings.seed, *_probe())

    def weight_shapes(self, classes: int, plan: Plan) -> Arrays:
        return shapes_of(self._network(classes), *_probe())

    def imported_weights(self, fresh: Arrays) -> Arrays:
        model = self.settings.model
        encoder = model.encoder if self._is_compact else "alexnet"
        return import_encoder(encoder, model.weights, fresh) if self.imports_weights else {}

    def _superpixels(self, data: TrainingData, part: TrainingData | Part) -> SuperpixelSet:
        settings = self.settings
        views = tiers.views(settings.augment.kind, settings.superpixels.count)
        majority = tiers.majority_classes(data.labels, data.survey.shares, settings.data.majority)
        cache = SegmentCache(settings.superpixels.compactness, settings.superpixels.smallest)
        room = settings.data.cache_mb * len(part.frames) / len(data.frames)
        return SuperpixelSet(part.frames, part.survey, views, majority, cache, room)

    def make_task(self, data: TrainingData, plan: Plan, assets: Arrays) -> Task:
        settings, augment = self.settings, self.settings.augment
        sets = [self._superpixels(data, part) for part in data.parts]
        drawing = augment.per_frame, self._is_compact, augment.jitter, settings.seed
        samplers = [SuperpixelSampler(superpixels, *drawing) for superpixels in sets]
        precision = training_precision(settings.train, plan)
        counts, dtype = assets["histograms"][1], map_dtype(precision)
        weights = losses.paper_class_weights(counts / counts.sum())
        weights **= settings.loss.class_weight_power
        weights[-1] = weights.min()  # void is rare, but never worth a stronger vote

        def loss(network: Network, batch: Batch) -> jax.Array:
            others = (batch[key] for key in ("segments", "picks", "draws"))
            logits = network(batch["image"].astype(dtype), *others)
            if "known" in batch:
                known = jax.numpy.pad(batch["known"], [(0, 0), (0, 1)], constant_values=True)
                logits = losses.within_known(logits, known, data.labels.background)
            return losses.cross_entropy(logits, batch["label"], weights, axis_name=AXIS)

        sample = data.mixed(samplers, settings.seed)
        return Task(self._network(len(data.labels)), loss, sample, precision=precision)

    def make_assets(self, data: TrainingData, inherited: Arrays) -> Arrays:
        model = self.settings.model
        superpixels, scene = self._superpixels(data, data), scene_assets(model)
        bank = build_bank(superpixels, scene_describer(model, scene), self.settings.seed)
        return bank | scene | {"histograms": superpixels.histograms()}

    def own_options(self, plan: Plan) -> Predict:
        is_deep = self.settings.model.scene_source != "none"
        return Predict(
            mrf_lambda=0.0,
            neighbours=1,
            edge_weight="decreasing",
            retrieval="deep" if is_deep else "handcrafted",
        )

    def make_scorer(
        self, model: StoredModel, options: Options, select: Select
    ) -> tuple[SuperpixelScorer, Choice]:
        # The compact form pays for its encoder at each call, so nearly every frame should take one.
        count = self.settings.superpixels.count
        chunk = count * 9 // 8 + 8 if self._is_compact else min(72, count)
        network, choice = self._network(len(model.card.labels)), Choice(select(jax_engines()))
        dtype = map_dtype(choice.engine.precision)
        return SuperpixelScorer(network, chunk, dtype, self.settings, model, options), choice

    def record_graph(self, model: StoredModel, merge_kernels: bool = False) -> Node:
        raise UserError(
            "The superpixel method cannot be an ONNX file: SLIC and the graph cut loop on the host "
            "and have no ONNX operators. Export it natively, as in --out model.streetseg."
        )

    def figures(self, model: Predictor, split: Split) -> list[Html]:
        assert isinstance(model.scorer, SuperpixelScorer)
        return [figures.neighbours(model, split, model.scorer.retrieve), figures.tiers(model)]
