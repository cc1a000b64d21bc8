"""Choices that are made when a model is opened, with no retraining."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from streetseg_jax.card import Card
from streetseg_jax.errors import UserError, unknown

MAX_HEIGHT = 2160
_CHOICES = {
    "rule": ("bayes", "ml"),
    "spread": ("near", "everywhere"),
    "edge_weight": ("literal", "decreasing", "hard"),
    "retrieval": ("deep", "handcrafted"),
}
_SUPERPIXEL_ONLY = "mrf_lambda", "neighbours", "edge_weight", "retrieval"
_DENSE_ONLY = "height", "rule", "softening", "flip", "scales", "window"


def scene_weights_of(config: dict[str, Any]) -> str:
    """Where a superpixel model's deep retrieval features come from, or "none"."""
    model = config["model"]
    return model["scene_weights"] or (model["weights"] if model["form"] == "compact" else "none")


@dataclasses.dataclass(frozen=True)
class Options:
    """None means the model's own setting: its calibration's if it has one, else its config's."""

    checkpoint: str | int = "latest"  # or "best", or a step
    calibrated: bool = True  # whether to use the model's calibration
    bias: float | None = None  # on the protected classes' logits, instead of a calibration
    protect: Sequence[str] | None = None  # class names
    spread: str | None = None  # where a bias acts: "near" confident pixels, or "everywhere"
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
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise unknown(name, getattr(self, name), choices)
        ranges = {
            "height": (8, MAX_HEIGHT),
            "window": (32, MAX_HEIGHT),
            "softening": (0, 1),
            "bias": (-100, 100),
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

    def scoring(self) -> dict[str, Any]:
        """The options that change the scores, and so belong to a calibration."""
        values = {name: getattr(self, name) for name in ("spread", *_DENSE_ONLY, *_SUPERPIXEL_ONLY)}
        values["scales"] = self.scales and [float(scale) for scale in self.scales]
        return {name: value for name, value in values.items() if value is not None}

    def resolve(self, card: Card) -> "Options":
        """With the model's own settings filled in. Refuses what its calibration does not cover."""
        is_dense = card.config["method"] != "scnn"
        for name in _SUPERPIXEL_ONLY if is_dense else _DENSE_ONLY:
            if getattr(self, name) is not None:
                raise UserError(
                    f"'{name}' does not apply to a model of the {card.config['method']} method."
                )
        own: dict[str, Any] = {"spread": "near", "protect": card.labels.protected_names}
        if is_dense:
            own |= {"height": card.plan.height, "flip": False, "scales": [1.0]}
        own |= card.config["predict"]
        if own.get("retrieval") == "auto":
            own["retrieval"] = "handcrafted" if scene_weights_of(card.config) == "none" else "deep"
        calibration = card.calibration if self.calibrated else None
        if calibration:
            own |= calibration.options | {
                "bias": calibration.bias,
                "protect": calibration.protected,
            }
        given = {k: v for k, v in dataclasses.asdict(self).items() if v is not None}
        own |= given | {"calibrated": calibration is not None}
        resolved = Options(**own)
        if calibration:
            used = resolved.scoring() | {"checkpoint": card.step, "bias": resolved.bias}
            made = calibration.options | {"checkpoint": calibration.step, "bias": calibration.bias}
            used["protect"] = card.labels.protecting(resolved.protect or []).protected
            made["protect"] = card.labels.protecting(calibration.protected).protected
            for name in used:
                if used[name] != made.get(name):
                    raise UserError(
                        f"The model was calibrated with {name} {made.get(name)}, not {used[name]}. "
                        "Run `streetseg calibrate` with these options, or pass --uncalibrated "
                        "(calibrated=False in Python)."
                    )
        return resolved
