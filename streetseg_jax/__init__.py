"""Label every pixel of a street scene, and do not miss the people in it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from streetseg_jax.errors import UserError
from streetseg_jax.runtime import silence_dependencies

if TYPE_CHECKING:
    from streetseg_jax.methods.predictor import Predictor

__version__ = "0.2.0"
__all__ = ["UserError", "load"]

silence_dependencies()


def load(path: str | os.PathLike[str] | None = None, **options: Any) -> Predictor:
    """Open a run directory or an exported file; with no path, the bundled model.

    `options` are the fields of `streetseg_jax.methods.options.Options`, such as `height`,
    `checkpoint`, `rule`, `flip`, `scales`, `window` and `calibrated`.
    """
    from streetseg_jax.methods.loading import load_model
    from streetseg_jax.methods.options import Options

    return load_model(path, Options(**options))
