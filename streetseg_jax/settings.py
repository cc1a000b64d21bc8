"""A config as typed values. The files in `configs/` explain each key and hold today's defaults.

A default here is what a stored run gets when it lacks the key. So a new key takes the value that
leaves older runs as they were, and needs no other change to stay compatible.
"""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Literal

from streetseg_jax.errors import UserError, unknown
from streetseg_jax.outside import is_outside
from streetseg_jax.typed import (
    Amount,
    Count,
    PositiveAmount,
    PositiveCount,
    Range,
    Share,
    build,
)

MAX_HEIGHT = 2160
Keywords = Mapping[str, object]  # for the user's own code
Spread = Literal["focused", "near", "everywhere"]
EdgeWeight = Literal["literal", "decreasing", "hard"]
Side = Annotated[int, Range(0, MAX_HEIGHT, f"from 0 to {MAX_HEIGHT}")]

# The keys of `model` that each network reads, apart from `network`.
_DECODED = {"encoder", "encoder_args", "weights", "width", "classifier", "graph", "aligned"}
_NETWORK_KEYS = {
    "sfn": _DECODED | {"block", "grids", "dilations"},
    "tapered": _DECODED | {"grids"},
    "guided": _DECODED | {"backbone"},
    "erf_pspnet": {"classifier", "graph", "aligned"},
    "fcn": {"stride", "width", "weights", "aligned"},
}


@dataclasses.dataclass(frozen=True)
class Data:
    height: Side = 0
    crop: Side = 0
    holdout: str = ""
    train_on_val: bool = False
    shares: tuple[PositiveAmount, ...] = ()
    majority: tuple[str, ...] = ()
    groups: tuple[tuple[str, ...], ...] = ()
    protected: tuple[str, ...] = ()
    cache_mb: Amount = dataclasses.field(default=2048, compare=False)
    args: Keywords = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if 0 < self.height < 8:
            raise UserError(f"config.data.height must be 8 or more, not {self.height}.")
        if len(self.groups) not in (0, 3):
            raise UserError("config.data.groups takes three lists of class names, least first.")


@dataclasses.dataclass(frozen=True)
class Optimizer:
    kind: Literal["muon", "adamw", "adam", "sgd"]
    learning_rate: PositiveAmount
    pretrained_rate: Amount
    weight_decay: Amount
    warmup: Share
    final_rate: Share
    drop_every: Count
    muon_layers: Literal["new", "narrow", "all"] = "narrow"
    first_rate: Amount = 1.0


@dataclasses.dataclass(frozen=True)
class Train:
    steps: Count
    batch: Count
    accumulate: PositiveCount
    freeze_batch_norm: bool
    precision: Literal["auto", "float32", "bfloat16"]
    checkpoint_every: Count
    validations: Count


@dataclasses.dataclass(frozen=True)
class Predict:
    """The model's own options. An export stores those that it was made with."""

    spread: Spread | None = None
    bias: float | None = None
    height: PositiveCount | None = None
    rule: Literal["bayes", "ml"] | None = None
    softening: Share | None = None
    flip: bool | None = None
    scales: tuple[PositiveAmount, ...] | None = None
    window: PositiveCount | None = None
    mrf_lambda: Amount | None = None
    neighbours: PositiveCount | None = None
    edge_weight: EdgeWeight | None = None
    retrieval: Literal["auto", "deep", "handcrafted"] | None = None


@dataclasses.dataclass(frozen=True)
class DenseModel:
    weights: str
    width: PositiveCount
    network: str = "fcn"
    network_args: Keywords = dataclasses.field(default_factory=dict)
    encoder: str = "alexnet"
    encoder_args: Keywords = dataclasses.field(default_factory=dict)
    backbone: str = "dinov2_base"
    block: Literal["early_merge", "late_merge", "erf", "swiftnet"] = "early_merge"
    grids: tuple[PositiveCount, ...] = (8, 4, 2, 1)
    dilations: tuple[PositiveCount, PositiveCount, PositiveCount] = (1, 2, 3)
    classifier: Literal["convolution", "graph"] = "convolution"
    graph: tuple[tuple[Amount, ...], ...] = ()
    stride: Literal[8, 32] = 8
    aligned: bool = False

    def __post_init__(self) -> None:
        if self.network not in _NETWORK_KEYS and not is_outside(self.network):
            raise unknown("network", self.network, [*_NETWORK_KEYS, "module:name"])
        if not self.grids:
            raise UserError("config.model.grids takes one or more sizes.")

    def ignored(self) -> set[str]:
        """The keys that have no effect on this network."""
        read = {"network", *_NETWORK_KEYS.get(self.network, ["network_args"])}
        read -= {"dilations"} if self.block != "erf" else set()
        read -= {"graph"} if self.classifier != "graph" else set()
        read |= {"weights"} if self.weights == "none" else set()  # which is true of it
        return {field.name for field in dataclasses.fields(self)} - read


@dataclasses.dataclass(frozen=True)
class Augmentation:
    min_scale: PositiveAmount = 1.0
    max_scale: PositiveAmount = 1.0
    flip: bool = False
    jitter: Amount = 0.0  # strength of brightness, gamma, colour and sharpness changes
    rare_share: Share = 0.0  # of crops, placed on a rare class
    paste_share: Share = 0.0  # of crops, given people cut from other frames
    object_balance: Amount = 0.0  # 1 weighs each protected object equally, 0 each pixel
    mix_share: Share = 0.0  # of crops, with one class's region filled from another frame
    camera_share: Share = 0.0  # of crops, changed as by another camera instead of jittered
    night_share: Share = 0.0  # of crops, darkened as at night instead
    countryside_share: Share = 0.0  # of crops, given hills and grass verges

    def __post_init__(self) -> None:
        if self.min_scale > self.max_scale:
            raise UserError("config.augment.min_scale is above its max_scale.")


@dataclasses.dataclass(frozen=True)
class Loss:
    class_weight_power: Amount
    kind: str = "cross_entropy"
    args: Keywords = dataclasses.field(default_factory=dict)
    dice: Amount = 0.0

    def __post_init__(self) -> None:
        own = "cross_entropy", "importance_aware"
        if self.kind not in own and not is_outside(self.kind):
            raise unknown("loss", self.kind, [*own, "module:name"])


@dataclasses.dataclass(frozen=True)
class SuperpixelModel:
    form: Literal["compact", "masked", "alexnet"]
    encoder: str
    weights: str
    width: PositiveCount
    priors: bool
    scene_weights: str

    def ignored(self) -> set[str]:
        return {"weights"} if self.form == "masked" and self.weights != "none" else set()

    @property
    def scene_source(self) -> str:
        """Where deep retrieval's features come from, or "none"."""
        return self.scene_weights or (self.weights if self.form == "compact" else "none")


@dataclasses.dataclass(frozen=True)
class Superpixels:
    count: Annotated[int, Range(1, 1000, "from 1 to 1000")]
    compactness: PositiveAmount
    smallest: Share = 0.5
    balance: Share = 0.0


@dataclasses.dataclass(frozen=True)
class SuperpixelAugmentation:
    kind: Literal["hierarchical", "flip", "none"]
    per_frame: PositiveCount
    jitter: Amount
    shake: Count = 0


@dataclasses.dataclass(frozen=True)
class _Common:
    method: str
    seed: Count
    data: Data
    loss: Loss
    optimizer: Optimizer
    train: Train
    predict: Predict


@dataclasses.dataclass(frozen=True)
class DenseSettings(_Common):
    model: DenseModel
    augment: Augmentation

    def __post_init__(self) -> None:
        if self.model.network == "guided" and (self.augment.paste_share or self.augment.mix_share):
            raise UserError(
                "The guided network's features are computed once a photo, so nothing can be "
                "pasted in. Set config.augment.paste_share and mix_share to 0."
            )


@dataclasses.dataclass(frozen=True)
class SuperpixelSettings(_Common):
    model: SuperpixelModel
    augment: SuperpixelAugmentation
    superpixels: Superpixels

    def __post_init__(self) -> None:
        if self.predict.retrieval == "deep" and self.model.scene_source == "none":
            raise UserError("Deep retrieval needs weights: set --config.model.scene_weights.")
        if self.augment.shake and self.model.form != "masked":
            raise UserError("config.augment.shake acts on the masked form only.")


Settings = DenseSettings | SuperpixelSettings
METHODS: Mapping[str, type[Settings]] = {
    "sfn": DenseSettings,
    "fcn": DenseSettings,
    "scnn": SuperpixelSettings,
}


def build_settings(values: Mapping[str, object]) -> Settings:
    method = str(values.get("method"))
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    return build(METHODS[method], values, "config")


def outside_code(settings: Settings) -> set[str]:
    """Each `module:name` that the settings would import."""
    names = [settings.model.encoder, settings.loss.kind]
    names += (
        [settings.model.network, settings.model.backbone]
        if isinstance(settings, DenseSettings)
        else []
    )
    return set(filter(is_outside, names))
