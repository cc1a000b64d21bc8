"""Open a model in any of its stored forms."""

import os
from pathlib import Path

from streetseg_jax.card import StoredModel
from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike
from streetseg_jax.methods.options import Options
from streetseg_jax.methods.predictor import Predictor
from streetseg_jax.runtime import cache_compilations

BUNDLED = Path(__file__).parent.parent / "bundled" / "camvid.streetseg"


def locate(path: PathLike | None) -> Path:
    """None, or `bundled` where no such file exists, is the bundled model."""
    if path is None or (path == "bundled" and not os.path.exists(path)):
        return BUNDLED
    if not os.path.exists(path):
        raise UserError(f"There is no model at {path}. Give a run directory or an exported file.")
    return Path(path)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def read_model(path: PathLike | None, checkpoint: str | int = "latest") -> StoredModel:
    location = locate(path)
    if location.is_dir():
        from streetseg_jax.training.run_directory import RunDirectory

        return RunDirectory(location).model(checkpoint)
    if checkpoint != "latest":
        raise UserError(f"{location} holds one set of weights. --checkpoint needs a run directory.")
    if is_onnx(location):
        from streetseg_jax.deploy import onnx_file

        return onnx_file.read(location)
    from streetseg_jax.deploy import native

    return native.read(location)


def load_model(path: PathLike | None, options: Options | None = None) -> Predictor:
    options = options or Options()
    cache_compilations()
    return Predictor(read_model(path, options.checkpoint), options)
