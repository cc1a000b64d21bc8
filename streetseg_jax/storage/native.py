"""The native model file: safetensors, with the card as metadata."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from streetseg_jax.arrays import Arrays
from streetseg_jax.errors import UserError
from streetseg_jax.storage.card import Card, StoredModel

_KEY = "streetseg"
_SMALL = 4096  # kernels up to this size stay float32: they take no room


def shrink(weights: Arrays, precision: str) -> Arrays:
    """Large kernels as float16, or as int8 with a `:scale` for each output channel."""
    stored = dict(weights)
    for name, array in weights.items():
        if (
            array.ndim < 2
            or array.size <= _SMALL
            or precision == "float32"
            or array.dtype != np.float32
        ):
            continue
        if precision == "float16":
            stored[name] = array.astype(np.float16)
        else:
            scale = np.maximum(np.abs(array).reshape(-1, array.shape[-1]).max(0), 1e-30) / 127
            stored |= {name: np.rint(array / scale).astype(np.int8), f"{name}:scale": scale}
    return stored


def _widen(stored: Arrays) -> Arrays:
    return {
        name: array * stored[f"{name}:scale"]
        if f"{name}:scale" in stored
        else array.astype(np.float32 if array.dtype == np.float16 else array.dtype, copy=False)
        for name, array in stored.items()
        if not name.endswith(":scale")
    }


def to_bytes(card: Card, weights: Arrays, assets: Arrays) -> bytes:
    """`weights` may have been shrunk."""
    tensors = {f"weights/{name}": array for name, array in weights.items()}
    tensors |= {f"assets/{name}": array for name, array in assets.items()}
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    return safetensors.numpy.save(tensors, {_KEY: json.dumps(card.to_json())})


def read_stored(path: Path) -> tuple[Card, Arrays, Arrays]:
    """The card, the weights as they are stored, and the assets."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            card = Card.from_json(json.loads((file.metadata() or {}).get(_KEY, "{}")), path)
            groups: dict[str, Arrays] = {"weights": {}, "assets": {}}
            for key in file.keys():  # noqa: SIM118 (it is no dictionary)
                group, _, name = key.partition("/")
                groups[group][name] = file.get_tensor(key)
    except (OSError, KeyError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} is not a streetseg model, or is damaged: {error}") from error
    return card, groups["weights"], groups["assets"]


def read(path: Path) -> StoredModel:
    card, weights, assets = read_stored(path)
    return StoredModel(card, _widen(weights), assets)
