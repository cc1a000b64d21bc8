"""What a stored model says about itself. Run directories and exported files share it."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal

from streetseg_jax.arrays import Arrays
from streetseg_jax.config import Request
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError
from streetseg_jax.settings import Predict, Settings, build_settings
from streetseg_jax.storage.migrations import FORMAT, migrate
from streetseg_jax.typed import Count, PositiveCount, build


@dataclasses.dataclass(frozen=True)
class Plan:
    """The values that the config left to the data and the time budget."""

    height: PositiveCount
    crop: Count
    batch: Count
    steps: Count
    # Where a time budget changed `steps`: the step that it did so after, and the number until then.
    earlier: tuple[tuple[Count, Count], ...] = ()
    precision: Literal["float32", "bfloat16"] | None = None  # of training; format 1 has none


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
    options: Predict  # height, rule and the other options that change the scores
    curve: tuple[tuple[float, float], ...] = ()  # rising targets, each with its bias
    on_request: bool = False  # it acts only when a miss rate is asked for
    engines: tuple[str, ...] = ()  # those of a coarser precision in which it also holds


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    fingerprint: str


@dataclasses.dataclass(frozen=True)
class Start:
    """How a run was started."""

    minutes: float | None = None
    init: str | None = None
    teacher: str | None = None
    request: Request | None = None  # format 1 has none
    versions: Mapping[str, str] = dataclasses.field(default_factory=dict)
    hardware: Mapping[str, object] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Card:
    config: Settings
    labels: LabelSpace
    plan: Plan
    data: Source
    trained_on: list[str]  # digests of frames, those of an --init model included
    started: Start
    step: int = 0  # of the weights that were opened or exported
    calibration: Calibration | None = None

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT} | dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: Any, source: object) -> Card:
        if isinstance(fields, dict) and isinstance(n := fields.get("format"), int) and n > FORMAT:
            raise UserError(f"{source} was written by a newer streetseg-jax. Upgrade to open it.")
        try:
            fields = migrate(fields)
            return build(cls, fields | {"config": build_settings(fields["config"])}, "card")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            reason = error if isinstance(error, UserError) else repr(error)
            raise UserError(
                f"{source} is not a streetseg model, or is damaged: {reason}"
            ) from error

    @property
    def identity(self) -> str:
        """The same for a model and its exports, whatever their options and calibration."""
        config = dataclasses.replace(self.config, predict=Predict())
        parts = [*map(dataclasses.asdict, (config, self.plan, self.data, self.started)), self.step]
        text = json.dumps([parts, self.labels.names, self.trained_on], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """All that prediction needs."""

    card: Card
    weights: Arrays  # the network's variables; empty for an ONNX file, whose graph holds them
    assets: Arrays  # location priors, int8 ranges, the retrieval bank, frozen weights of no hub
    onnx: bytes | None = None  # the network alone, where the model is an ONNX file
    onnx_size: tuple[int, int] | None = None  # the height and width of a fixed-size file's input

    @property
    def may_round(self) -> bool:
        """Whether a coarser precision may be used unasked. Weights from format 1 keep their own."""
        return bool(self.card.plan.precision) or any(k.startswith("ranges/") for k in self.assets)
