"""What every method provides, so that one loop, predictor and evaluator serve them all."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from streetseg_jax.card import Arrays, Plan, StoredModel
from streetseg_jax.config import Settings
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import unknown
from streetseg_jax.methods.options import Options

if TYPE_CHECKING:
    from streetseg_jax.data.survey import FrameCache, Survey
    from streetseg_jax.training.step import Task

# uint8[H,W,3] at any size, to float32[h,w,classes] logits that span the whole frame
Scorer = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class TrainingData:
    kind: str  # which data set's recipe applies
    labels: LabelSpace
    frames: FrameCache
    survey: Survey


class Method(Protocol):
    """The functions of a method's module."""

    def plan(self, config: Settings, data: TrainingData, minutes: float | None) -> Plan: ...

    def initial_weights(self, config: Settings, labels: LabelSpace) -> Arrays: ...

    def imported_weights(self, config: Settings, fresh: Arrays) -> Arrays: ...

    def make_task(self, config: Settings, data: TrainingData, plan: Plan) -> Task: ...

    def make_assets(self, config: Settings, data: TrainingData) -> Arrays: ...

    def make_scorer(self, model: StoredModel, options: Options) -> Scorer: ...

    def describe(self, config: Settings) -> str: ...


def method_of(config: Settings) -> Method:
    module = "superpixel" if config["method"] == "scnn" else "dense"
    return cast(Method, importlib.import_module(f"streetseg_jax.methods.{module}"))


def compute_dtype(config: Settings, training: bool = True) -> Any:
    """bfloat16 on accelerators and float32 on the CPU, unless the config says which.

    Prediction on a CPU is always float32, wherever the model was trained.
    """
    import jax

    name = config["train"]["precision"]
    if name not in ("auto", "float32", "bfloat16"):
        raise unknown("precision", name, ["auto", "float32", "bfloat16"])
    if jax.default_backend() == "cpu" and (name == "auto" or not training):
        name = "float32"
    return jax.numpy.dtype("bfloat16" if name == "auto" else name)


def divisible_batch(config: Settings, wanted: int) -> int:
    """The config's batch, or the first size from `wanted` on that the devices can share."""
    import jax

    unit = jax.device_count() * config["train"]["accumulate"]
    return config["train"]["batch"] or -(-wanted // unit) * unit
