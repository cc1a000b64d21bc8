"""What every method provides, so that one loop, predictor and evaluator serve them all."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Protocol

from streetseg_jax.arrays import Arrays
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.inference.options import Options
from streetseg_jax.models.graph import Node
from streetseg_jax.runtime import has_bfloat16, on_accelerator
from streetseg_jax.settings import Predict, Train
from streetseg_jax.storage.card import Plan, StoredModel

if TYPE_CHECKING:
    from streetseg_jax.data.dataset import Split
    from streetseg_jax.data.training_data import TrainingData
    from streetseg_jax.evaluation.report.page import Html
    from streetseg_jax.inference.choice import Choice, Select
    from streetseg_jax.inference.predictor import Predictor, Scorer
    from streetseg_jax.training.step import Task


class Method(Protocol):
    """A method with its settings."""

    def describe(self, init: str | None = None) -> str: ...

    def check(self) -> None:
        """Refuse, before any data is read, what the settings alone cannot show to be wrong."""

    def plan(self, data: TrainingData, minutes: float | None) -> Plan: ...

    def initial_weights(self, labels: LabelSpace, plan: Plan) -> Arrays: ...

    def weight_shapes(self, classes: int, plan: Plan) -> Arrays:
        """Stand-ins for `initial_weights` with this many classes."""

    def imported_weights(self, fresh: Arrays) -> Arrays: ...

    @property
    def imports_weights(self) -> bool: ...

    def make_assets(self, data: TrainingData, inherited: Arrays) -> Arrays:
        """`inherited` are the assets of the model that is fine-tuned."""

    def make_task(self, data: TrainingData, plan: Plan, assets: Arrays) -> Task: ...

    def own_options(self, plan: Plan) -> Predict:
        """The defaults of the options that apply to it. The others are None."""

    def make_scorer(
        self, model: StoredModel, options: Options, select: Select
    ) -> tuple[Scorer, Choice]:
        """`select` narrows the engines that could run the model to those that may."""

    def record_graph(self, model: StoredModel, merge_kernels: bool = False) -> Node:
        """The network as plain operations, or a UserError that says why it has no such form."""

    @property
    def size_multiple(self) -> int:
        """What the sides of the network's frame are rounded to."""

    def figures(self, model: Predictor, split: Split) -> list[Html]:
        """Report sections that show the model's own parts."""


def training_precision(train: Train, plan: Plan | None = None) -> Literal["float32", "bfloat16"]:
    """A begun run's own, so that it resumes alike on any machine; else what is fastest here."""
    if plan and plan.precision:
        return plan.precision
    if train.precision != "auto":
        return train.precision
    is_half = on_accelerator() if plan else has_bfloat16()  # format 1 had none on a CPU
    return "bfloat16" if is_half else "float32"


def divisible_batch(train: Train, wanted: int) -> int:
    """The config's batch, or the first size from `wanted` on that the devices can share."""
    import jax

    unit = jax.device_count() * train.accumulate
    return train.batch or -(-wanted // unit) * unit
