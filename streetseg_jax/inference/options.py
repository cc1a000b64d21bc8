"""Choices that are made when a model is opened, with no retraining."""

import dataclasses
import typing
from collections.abc import Sequence
from typing import Any

from streetseg_jax.errors import UserError, unknown
from streetseg_jax.settings import MAX_HEIGHT, EdgeWeight, Predict, Spread
from streetseg_jax.storage.card import Calibration, Card
from streetseg_jax.typed import build

CHOICES = {
    "precision": ("auto", "float32", "bfloat16", "int8"),
    "engine": ("auto", "jax", "onnxruntime", "openvino"),
    "rule": ("bayes", "ml"),
    "spread": typing.get_args(Spread),
    "edge_weight": typing.get_args(EdgeWeight),
    "retrieval": ("deep", "handcrafted"),
}


def chosen(options: Predict | Options) -> dict[str, Any]:
    """The fields that are not None."""
    return {k: v for k, v in dataclasses.asdict(options).items() if v is not None}


@dataclasses.dataclass(frozen=True)
class Options:
    """None means the model's own setting: its calibration's if it has one, else its config's."""

    checkpoint: str | int = "latest"  # or "best", or a step
    trust: bool = False  # whether to run outside code that the model names
    precision: str = "auto"  # or "float32", "bfloat16" or "int8"
    engine: str = "auto"  # or "jax", "onnxruntime" or "openvino"
    miss_rate: float | None = None  # a target, met through the calibration's curve
    calibrated: bool = True  # whether to use the model's calibration
    bias: float | None = None  # on the protected classes' logits, instead of a calibration
    protect: Sequence[str] | None = None  # class names
    spread: str | None = None  # where a bias acts: "focused", "near" or "everywhere"
    height: int | None = None  # the network's working height
    rule: str | None = None  # "bayes", or "ml" for maximum likelihood
    softening: float | None = None  # the ml rule's prior becomes (1 - a) + a * prior
    flip: bool | None = None  # average with the mirrored frame
    scales: Sequence[float] | None = None  # average over these multiples of the height
    window: int | None = None  # slide a square of this side over the frame
    mrf_lambda: float | None = None
    neighbours: int | None = None  # k, the number of retrieved images
    edge_weight: str | None = None
    retrieval: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise unknown(name, getattr(self, name), choices)
        ranges = {
            "height": (8, MAX_HEIGHT),
            "window": (32, MAX_HEIGHT),
            "softening": (0, 1),
            "bias": (-100, 100),
            "miss_rate": (0, 1),
            "mrf_lambda": (0, 1e6),
            "neighbours": (1, 10**9),
        }
        for name, (low, high) in ranges.items():
            if getattr(self, name) is not None and not low <= getattr(self, name) <= high:
                raise UserError(f"{name} must be from {low} to {high}, not {getattr(self, name)}.")
        if self.scales is not None and not (
            self.scales and all(0.1 <= s <= 4 for s in self.scales)
        ):
            raise UserError(f"scales must be from 0.1 to 4, not {self.scales}.")

    def scoring(self) -> Predict:
        """The options that change the scores, and so belong to a calibration."""
        names = {field.name for field in dataclasses.fields(Predict)} - {"bias"}
        return build(Predict, {k: v for k, v in chosen(self).items() if k in names}, "options")

    def plainest(self, is_onnx: bool) -> Options:
        """With the engine and precision that every machine has for such a model."""
        if is_onnx:
            return dataclasses.replace(self, engine="onnxruntime", precision="auto")
        return dataclasses.replace(self, engine="jax", precision="float32")

    def resolve(self, card: Card, defaults: Predict) -> Options:
        """With the model's own settings filled in. Refuses what its calibration does not cover.

        `defaults` are the method's, and None where an option does not apply to it.
        """
        own: dict[str, Any] = chosen(defaults) | {"spread": "focused"}
        for name in chosen(self.scoring()).keys() - own.keys():
            raise UserError(
                f"'{name}' does not apply to a model of the {card.config.method} method."
            )
        own |= {k: v for k, v in chosen(card.config.predict).items() if v != "auto"}
        own |= {"protect": card.labels.protected_names, "window": own.get("window") or None}
        calibration = self._calibration(card)
        if calibration:
            bias = _bias_for(calibration, self.miss_rate)
            own |= chosen(calibration.options) | {"bias": bias, "protect": calibration.protected}
        own |= chosen(self) | {"calibrated": calibration is not None}
        resolved = Options(**own)
        if calibration:
            used = chosen(resolved.scoring()) | {"checkpoint": card.step, "bias": resolved.bias}
            made = chosen(calibration.options) | {"checkpoint": calibration.step, "bias": bias}
            used["protect"] = card.labels.protecting(resolved.protect or []).protected_names
            made["protect"] = card.labels.protecting(calibration.protected).protected_names
            for name in used:
                if used[name] != made.get(name):
                    raise UserError(
                        f"The model was calibrated with {name} {made.get(name)}, not {used[name]}. "
                        "Run `streetseg calibrate` with these options, or pass --uncalibrated "
                        "(calibrated=False in Python) and no miss rate."
                    )
        return resolved

    def _calibration(self, card: Card) -> Calibration | None:
        """The one that acts."""
        calibration = card.calibration if self.calibrated else None
        if self.miss_rate is None:
            return None if calibration and calibration.on_request else calibration
        if calibration is None or self.bias is not None:
            raise UserError(
                "--miss-rate needs a calibrated model, and neither --bias nor --uncalibrated. "
                "`streetseg calibrate` calibrates one."
            )
        return calibration


def _bias_for(calibration: Calibration, miss_rate: float | None) -> float:
    """That of the highest calibrated target which is not above `miss_rate`."""
    if miss_rate is None:
        return calibration.bias
    points = sorted([*calibration.curve, (calibration.miss_rate, calibration.bias)])
    if met := [bias for target, bias in points if target <= miss_rate + 1e-9]:
        return met[-1]
    raise UserError(
        f"The calibration on {calibration.data} reaches down to a miss rate of {points[0][0]:g}, "
        f"not {miss_rate:g}. Run `streetseg calibrate` for that rate, on enough frames."
    )
