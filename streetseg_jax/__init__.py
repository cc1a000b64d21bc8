"""Label every pixel of a street scene, and do not miss the people in it."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from streetseg_jax.errors import UserError
from streetseg_jax.runtime import silence_dependencies

if TYPE_CHECKING:
    from streetseg_jax.data.dataset import Dataset
    from streetseg_jax.inference.options import Options
    from streetseg_jax.inference.predictor import Predictor

__version__ = "0.3.0"
__all__ = ["Dataset", "Options", "UserError", "load"]
_HOMES = {"Dataset": "data.dataset", "Options": "inference.options"}

silence_dependencies()


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command line starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def load(path: str | os.PathLike[str] | None = None, **options: Any) -> Predictor:
    """Open a run directory, an exported file or "accurate"; with no path, the bundled model.

    `options` are the fields of `Options`, such as `height`, `miss_rate`, `flip` and `trust`.
    """
    from streetseg_jax.inference.options import Options
    from streetseg_jax.loading import load_model

    return load_model(path, Options(**options))
