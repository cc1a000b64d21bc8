"""Find a stored model and read it, whatever its kind."""

import os
from collections.abc import Collection
from pathlib import Path

from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike
from streetseg_jax.settings import Settings, outside_code
from streetseg_jax.storage import native
from streetseg_jax.storage.card import StoredModel
from streetseg_jax.storage.run_directory import RunDirectory

PACKAGED = {
    name: Path(__file__).parent.parent / "bundled" / f"{name}.streetseg"
    for name in ("bundled", "accurate")
}


def locate(path: PathLike | None) -> Path:
    """None is the bundled model. A file named like a packaged model wins over it."""
    if path is None or (path in PACKAGED and not os.path.exists(path)):
        return PACKAGED[str(path or "bundled")]
    if not os.path.exists(path):
        raise UserError(
            f"There is no model at {path}. Give a run directory, an exported file, "
            f"{' or '.join(PACKAGED)}."
        )
    return Path(path)


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def read_model(path: PathLike | None, checkpoint: str | int = "latest") -> StoredModel:
    """Reading imports nothing that the model names. Pass `check_trust` before running it."""
    location = locate(path)
    if location.is_dir():
        return RunDirectory(location).model(checkpoint)
    if checkpoint != "latest":
        raise UserError(f"{location} holds one set of weights. --checkpoint needs a run directory.")
    if is_onnx(location):
        from streetseg_jax.export import onnx_file

        return onnx_file.read(location)
    return native.read(location)


def check_trust(settings: Settings, source: object, trust: bool, own: Collection[str] = ()) -> None:
    """Refuse stored settings that name outside code, apart from the user's `own`."""
    if (names := outside_code(settings).difference(own)) and not trust:
        raise UserError(
            f"{source} names outside code: {', '.join(sorted(names))}. Opening it runs that code. "
            "If you trust it, pass --trust (trust=True in Python)."
        )
