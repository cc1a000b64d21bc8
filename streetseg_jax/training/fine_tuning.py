"""Start a run from another model's weights, matching classes by name."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from streetseg_jax.arrays import Arrays
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.mapping import ClassMapping, Covers
from streetseg_jax.errors import UserError
from streetseg_jax.models.alexnet import widened
from streetseg_jax.settings import DenseSettings, Settings
from streetseg_jax.storage.card import StoredModel

_NETWORK_KEYS = (
    "network network_args encoder encoder_args backbone block width grids dilations".split()
)


def adopt_network(settings: Settings, source: Settings, given: Collection[str]) -> Settings:
    """`settings` with the source's network, unless the user has chosen one."""
    if not (isinstance(settings, DenseSettings) and isinstance(source, DenseSettings)):
        return settings
    if {settings.method, source.method} != {"sfn"} or {f"model.{k}" for k in _NETWORK_KEYS} & {
        *given
    }:
        return settings
    model = dataclasses.replace(
        settings.model, **{k: getattr(source.model, k) for k in _NETWORK_KEYS}
    )
    augment = settings.augment
    if model.network == "guided":  # nothing can be pasted into its crops
        unasked = {"paste_share", "mix_share"} - {key.removeprefix("augment.") for key in given}
        augment = dataclasses.replace(augment, **{k: getattr(source.augment, k) for k in unasked})
    return dataclasses.replace(settings, model=model, augment=augment)


def class_axes(fresh: Arrays, other: Arrays) -> dict[str, int]:
    """Which variables run over the classes, and along what: those that change with their number."""
    grown = {name: np.not_equal(a.shape, other[name].shape) for name, a in fresh.items()}
    return {name: int(axes.argmax()) for name, axes in grown.items() if axes.sum() == 1}


def transfer(
    source: StoredModel,
    fresh: Arrays,
    labels: LabelSpace,
    covers: Covers,
    path: str,
    axes: Mapping[str, int],
) -> Arrays:
    """`fresh` with the source's values. Classes that the source lacks keep their fresh weights.

    `axes` has, for each variable that runs over the classes, the axis that does.
    """
    if source.onnx is not None:
        raise UserError(
            f"{path} is an ONNX file, whose batch norm is folded away, so it cannot be trained on. "
            "Give --init the run directory or a native export."
        )
    old = source.card.labels
    matched = {i: same[0] for i, same in ClassMapping.between(old, labels, covers).same.items()}
    weights, known = {}, widened(source.weights, fresh)
    for name, array in fresh.items():
        stored, axis = known.get(name), axes.get(name)
        if stored is not None and axis is not None:
            merged = array.swapaxes(axis, 0).copy()
            if merged.shape[1:] == stored.swapaxes(axis, 0).shape[1:]:
                merged[list(matched)] = stored.swapaxes(axis, 0)[list(matched.values())]
                stored = merged.swapaxes(axis, 0).copy()
        if stored is None or stored.shape != array.shape:
            if axis is None and "classifier" not in name:
                raise UserError(
                    f"{path} is another network than this config's: its {name} is "
                    f"{'absent' if stored is None else stored.shape}, not {array.shape}. "
                    "Leave the network out of the config, or use the source's: "
                    f"{source.card.config.model}."
                )
            stored = array
        weights[name] = stored
    kept = [labels.names[i] for i in matched]
    new = [name for name in labels.names if name not in kept]
    print(f"From {path}: kept {', '.join(kept) or 'no class'}; new: {', '.join(new) or 'none'}.")
    return weights
