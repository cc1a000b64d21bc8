"""Keep traced programs on disk. XLA's cache saves the compilation, but not a second of tracing."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from streetseg_jax.files import write_durably
from streetseg_jax.runtime import cache_dir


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
    path = cache_dir("traced") / hashlib.sha256(_sources() + key.encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:  # a damaged one is traced again
            return jax.jit(jax.export.deserialize(bytearray(stored[32:])).call)
    exported = jax.export.export(jax.jit(function))(*arguments)
    with contextlib.suppress(OSError):  # a read-only home costs only time
        content = bytes(exported.serialize())
        write_durably(path, hashlib.sha256(content).digest() + content)
    return jax.jit(exported.call)
