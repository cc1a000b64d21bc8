"""Methods whose network labels every pixel: the SFN and its relatives, FCNs and the user's own.

Flax is imported only where a network is built, which an ONNX file avoids.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from streetseg_jax.arrays import FROZEN, Arrays
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError
from streetseg_jax.inference import recorded
from streetseg_jax.inference.choice import Choice, Select
from streetseg_jax.inference.engines import EXACT, HALF, jax_engines
from streetseg_jax.inference.frames import Network, frame_scorer
from streetseg_jax.inference.options import Options
from streetseg_jax.kernels.products import map_dtype
from streetseg_jax.methods.base import divisible_batch, training_precision
from streetseg_jax.models.graph import Node
from streetseg_jax.outside import is_outside
from streetseg_jax.runtime import cores
from streetseg_jax.settings import MAX_HEIGHT, DenseSettings, Predict
from streetseg_jax.storage.card import Plan, StoredModel

if TYPE_CHECKING:
    from streetseg_jax.data.dataset import Split
    from streetseg_jax.data.training_data import TrainingData
    from streetseg_jax.evaluation.report.page import Html
    from streetseg_jax.inference.predictor import Predictor, Scorer
    from streetseg_jax.methods.patches import PatchFeatures
    from streetseg_jax.training.step import Task

_PAPER_BATCH = 12
# data set: epochs, and the crop as a share of the height
_RECIPES = {"camvid": (400, 448 / 720), "cityscapes": (200, 768 / 1024)}
_OTHER_DATA_SAMPLES = 400 * 367  # as many as CamVid's recipe sees


@dataclasses.dataclass(frozen=True)
class DenseMethod:
    settings: DenseSettings

    def describe(self, init: str | None = None) -> str:
        model, loss = self.settings.model, self.settings.loss.kind
        start = "fine-tuned" if init else "pretrained" if self.imports_weights else "from scratch"
        encoder = f"{model.encoder} {start}"
        network = {
            "fcn": f"FCN-{model.stride}s on AlexNet, {start}",
            "erf_pspnet": "ERF-PSPNet",
            "tapered": f"tapered SFN, {encoder}, {model.width} wide",
            "guided": f"guided network, {model.backbone} frozen, {encoder}, {model.width} wide",
            "sfn": f"SFN, {encoder}, {model.block} blocks {model.width} wide",
        }.get(model.network, model.network)
        head = ", graph classifier" if model.classifier == "graph" else ""
        return network + head + (f", loss {loss}" if is_outside(loss) else "")

    def check(self) -> None:
        from streetseg_jax.methods.dense_loss import bound_loss
        from streetseg_jax.methods.networks import check_network

        check_network(self.settings.model)
        bound_loss(self.settings.loss)

    def plan(self, data: TrainingData, minutes: float | None) -> Plan:
        """The paper's recipe for the data. A short budget on a CPU gets smaller batches."""
        settings = self.settings
        height = settings.data.height or min(max(data.survey.median_height, 8), MAX_HEIGHT)
        epochs, share = _RECIPES.get(data.kind, (0, 0.6))
        crop, batch = max(32, round(share * height / 32) * 32), _PAPER_BATCH
        if minutes and jax.default_backend() == "cpu" and minutes * cores() < 600:
            batch = 4 if minutes * cores() < 200 else 8
            crop = min(crop if height > 400 else round(0.71 * height / 32) * 32, 384) or 32
            crop = min(crop, 192) if minutes * cores() < 16 else crop
        batch = divisible_batch(settings.train, batch)
        samples = epochs * len(data.frames) or _OTHER_DATA_SAMPLES
        steps = settings.train.steps or -(-samples // batch)
        precision = training_precision(settings.train)
        return Plan(height, settings.data.crop or crop, batch, steps, precision=precision)

    def _probe(self, plan: Plan) -> list[np.ndarray]:
        """Inputs to initialise with. Ours take any size; the user's get that of training."""
        from streetseg_jax.methods.networks import make_encoder

        model = self.settings.model
        side = plan.crop if is_outside(model.network) or is_outside(model.encoder) else 32
        inputs: list[np.ndarray] = [np.zeros((1, side, side, 3), np.float32)]
        if model.network == "guided":
            inputs.append(np.zeros((1, 2, 2, 2 * make_encoder(model.backbone).width), np.float16))
        return inputs

    def initial_weights(self, labels: LabelSpace, plan: Plan) -> Arrays:
        from streetseg_jax.methods.networks import make_network
        from streetseg_jax.models.variables import initialize

        network = make_network(self.settings.model, labels)
        return initialize(network, self.settings.seed, *self._probe(plan))

    def weight_shapes(self, classes: int, plan: Plan) -> Arrays:
        from streetseg_jax.methods.networks import network_for_count
        from streetseg_jax.models.variables import shapes_of

        return shapes_of(network_for_count(self.settings.model, classes), *self._probe(plan))

    @property
    def imports_weights(self) -> bool:
        model = self.settings.model
        unpublished = is_outside(model.encoder) and model.weights == "imagenet"
        return model.weights != "none" and "weights" not in model.ignored() and not unpublished

    def imported_weights(self, fresh: Arrays) -> Arrays:
        from streetseg_jax.methods.networks import make_encoder
        from streetseg_jax.models.pretrained import import_encoder

        model = self.settings.model
        if not self.imports_weights or (
            model.network != "fcn"
            and hasattr(make_encoder(model.encoder, model.encoder_args), "has_frozen_weights")
        ):
            return {}
        return import_encoder(model.encoder, model.weights, fresh)

    def make_assets(self, data: TrainingData, inherited: Arrays) -> Arrays:
        from streetseg_jax.methods.dense_loss import class_weights
        from streetseg_jax.methods.networks import frozen_source, frozen_weights
        from streetseg_jax.recall.rules import location_priors

        survey = data.survey
        aspect = float(np.median(survey.sizes[:, 1] / survey.sizes[:, 0]))
        assets = {
            "priors": location_priors(survey.location_counts, len(data.frames), aspect),
            "class_weights": np.asarray(
                class_weights(self.settings.loss, survey.shares), np.float32
            ),
        }
        source = frozen_source(self.settings.model)
        if inherited:
            assets |= {k: v for k, v in inherited.items() if k.startswith(FROZEN)}
        elif source and source[1] != "imagenet":  # those of the hub are fetched again
            assets |= frozen_weights(self.settings.model, {}, self.settings.seed)
        return assets

    def _frozen(self, assets: Arrays, precision: str) -> Arrays:
        """In bfloat16, with their kernels in that."""
        from streetseg_jax.methods.networks import frozen_weights

        weights = frozen_weights(self.settings.model, assets, self.settings.seed)
        is_half = precision == "bfloat16"
        return {
            name: array.astype(jax.numpy.bfloat16) if is_half and name.endswith("kernel") else array
            for name, array in weights.items()
            if name.startswith(FROZEN)
        }

    def _patches(self, frozen: Arrays) -> PatchFeatures:
        from streetseg_jax.methods.patches import PatchFeatures

        return PatchFeatures(self.settings.model.backbone, frozen)

    def make_task(self, data: TrainingData, plan: Plan, assets: Arrays) -> Task:
        from streetseg_jax.data.augment.crops import CropSampler
        from streetseg_jax.methods.dense_loss import make_loss
        from streetseg_jax.methods.networks import make_network
        from streetseg_jax.training.step import Task

        settings, precision = self.settings, training_precision(self.settings.train, plan)
        frozen = self._frozen(assets, precision)
        shape = data.labels, plan.height, plan.crop, settings.augment, settings.seed
        samplers = [CropSampler(part.frames, part.survey, *shape) for part in data.parts]
        if settings.model.network == "guided":
            patches, frozen = self._patches(frozen), {}
            for sampler in samplers:
                sampler.guide = patches.guide(sampler)
        loss = make_loss(settings.loss, data.labels, data.survey.shares, map_dtype(precision))
        network = make_network(settings.model, data.labels)
        return Task(network, loss, data.mixed(samplers, settings.seed), frozen, precision)

    def own_options(self, plan: Plan) -> Predict:
        return Predict(
            height=plan.height, rule="bayes", softening=1.0, flip=False, scales=(1.0,), window=0
        )

    @property
    def size_multiple(self) -> int:
        """The logits' stride, so that they span the frame exactly."""
        model = self.settings.model
        if not model.aligned or is_outside(model.network):
            return 1
        return {"fcn": model.stride, "erf_pspnet": 8}.get(model.network, 4)

    def record_graph(self, model: StoredModel, merge_kernels: bool = False) -> Node:
        from streetseg_jax.inference.folding import fold
        from streetseg_jax.methods.networks import make_network
        from streetseg_jax.models.variables import nested

        network = make_network(self.settings.model, model.card.labels)
        if not getattr(network, "recordable", False):
            raise UserError(
                f"This network ({self.describe()}) has no recorded graph, which ONNX needs: only "
                "those built from streetseg_jax.models.ops have one. Export it natively, as in "
                "--out model.streetseg."
            )
        source = Node("input", (), 3, merge_kernels=merge_kernels)
        output: Any = network.apply(nested(model.weights), source)
        return fold(output)

    def _network(
        self, model: StoredModel, options: Options, select: Select
    ) -> tuple[Network, Choice]:
        height = options.window or options.height or 0
        if model.onnx is not None:
            choice = Choice(select(recorded.file_engines(model)))
            return recorded.file_network(model, choice, height), choice
        from streetseg_jax.inference.plain import PlainNetwork
        from streetseg_jax.methods.networks import frozen_source, make_network

        network = make_network(self.settings.model, model.card.labels)
        if getattr(network, "recordable", False):
            graph = self.record_graph(model)
            engines = select(recorded.graph_engines(graph, model))
            is_plain = EXACT in engines and HALF not in engines and recorded.is_small(graph, height)
            choice = Choice([EXACT] if is_plain else engines)
            merged = functools.partial(self.record_graph, model, merge_kernels=True)
            return recorded.graph_network(graph, merged, model, choice, height), choice
        choice = Choice(select(jax_engines(frozen_source(self.settings.model) is not None)))
        precision = choice.engine.precision
        frozen, dtype = self._frozen(model.assets, precision), map_dtype(precision)
        if self.settings.model.network == "guided":
            return PlainNetwork(network, model.weights, dtype, self._patches(frozen)), choice
        return PlainNetwork(network, model.weights | frozen, dtype), choice

    def make_scorer(
        self, model: StoredModel, options: Options, select: Select
    ) -> tuple[Scorer, Choice]:
        network, choice = self._network(model, options, select)
        return frame_scorer(network, options, self.size_multiple), choice

    def figures(self, model: Predictor, split: Split) -> list[Html]:
        from streetseg_jax.methods import figures

        found = [figures.priors(model)] if model.options.rule == "ml" else []
        if self.settings.model.classifier == "graph" and model.stored.weights:
            found.append(figures.class_vectors(model, self.settings.model))
        return found
