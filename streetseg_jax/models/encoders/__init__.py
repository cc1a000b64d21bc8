"""Encoders, which return feature maps from fine to coarse.

Each file here lists its encoders in a dictionary `ENCODERS`, so a new one needs no other edit.
"""

import functools
import importlib
import pkgutil

from streetseg_jax.errors import unknown
from streetseg_jax.models.encoders.base import Encoder


@functools.cache
def packaged() -> dict[str, Encoder]:
    names = (module.name for module in pkgutil.iter_modules(__path__))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return {k: v for module in modules for k, v in getattr(module, "ENCODERS", {}).items()}


def find_encoder(name: str) -> Encoder:
    if name not in packaged():
        raise unknown("encoder", name, [*packaged(), "module:name"])
    return packaged()[name]
