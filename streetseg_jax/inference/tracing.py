"""Keep traced programs on disk. XLA's cache saves the compilation, but not a second of tracing."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from streetseg_jax.inference.programs import kept


@functools.cache
def _sources() -> bytes:
    """A digest of this package, so that changed code is traced again."""
    paths = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def jit_once(function: Callable[..., Any], identity: object, *arguments: Any) -> Callable[..., Any]:
    """`jax.jit(function)` for arguments shaped like these. `identity` is all else that it reads."""
    shapes = jax.tree.map(lambda array: (array.shape, str(array.dtype)), arguments)
    settings = [jax.config.values[f"jax_{n}"] for n in ("default_matmul_precision", "enable_x64")]
    key = repr((identity, shapes, jax.__version__, jax.default_backend(), settings))

    def trace() -> bytes:
        return bytes(jax.export.export(jax.jit(function))(*arguments).serialize())

    content = kept("traced", _sources() + key.encode(), trace, most=256)
    return jax.jit(jax.export.deserialize(bytearray(content)).call)
