"""What a stored model says about itself. Run directories and exported files share it."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError

FORMAT = 1
# Config keys that older cards of this format lack, with the values that they were trained under.
_LATER_KEYS = {
    "sfn": {"augment": {"mix_share": 0.0, "camera_share": 0.0, "countryside_share": 0.0}}
}
Arrays = dict[str, np.ndarray]  # by path, such as params/encoder/conv1/kernel


@dataclasses.dataclass(frozen=True)
class Plan:
    """The values that the config left to the data and the time budget."""

    height: int
    crop: int
    batch: int
    steps: int


@dataclasses.dataclass(frozen=True)
class Calibration:
    """An operating point, and all that it depends on."""

    protected: list[str]
    miss_rate: float  # the target
    bias: float
    measured_miss_rate: float  # on the calibration frames
    frames: list[str]  # their digests
    data: str
    allows_for_shift: bool
    step: int
    options: dict[str, Any]  # height, rule and the other options that change the scores


@dataclasses.dataclass(frozen=True)
class Card:
    config: dict[str, Any]
    labels: LabelSpace
    plan: Plan
    data: dict[str, str]  # name and fingerprint
    trained_on: list[str]  # digests of frames, those of an --init model included
    started: dict[str, Any]  # minutes, init, versions and hardware
    step: int = 0  # of the weights that were opened or exported
    calibration: Calibration | None = None

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT} | dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: Any, source: object) -> Card:
        try:
            fields = dict(fields)
            if fields.pop("format") > FORMAT:
                raise UserError(
                    f"{source} was written by a newer streetseg-jax. Upgrade to open it."
                )
            calibration = fields["calibration"] and Calibration(**fields["calibration"])
            labels, plan = LabelSpace.from_json(fields["labels"]), Plan(**fields["plan"])
            config = fields["config"] = dict(fields["config"])
            for section, values in _LATER_KEYS.get(config["method"], {}).items():
                config[section] = values | config[section]
            return cls(**fields | {"labels": labels, "plan": plan, "calibration": calibration})
        except UserError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{source} is not a streetseg model, or is damaged: {error!r}"
            ) from error


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """All that prediction needs."""

    card: Card
    weights: Arrays  # the network's variables; empty for an ONNX file, whose graph holds them
    assets: Arrays  # location priors, or the retrieval bank
    onnx: bytes | None = None  # the network alone, where the model is an ONNX file
