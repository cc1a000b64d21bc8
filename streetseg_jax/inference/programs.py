"""Keep traced and compiled programs on disk, so that a command's first frame comes sooner."""

import contextlib
import hashlib
from collections.abc import Callable

from streetseg_jax.files import write_durably
from streetseg_jax.runtime import cache_dir


def kept(kind: str, key: bytes, make: Callable[[], bytes], most: int) -> bytes:
    """What `make` gave for this key before, if that is whole and one of the `most` newest."""
    path = cache_dir(kind) / hashlib.sha256(key).hexdigest()[:32]
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[32:]).digest() == stored[:32]:
            return content
    content = make()
    with contextlib.suppress(OSError):  # a read-only home costs only time
        write_durably(path, hashlib.sha256(content).digest() + content)
        for old in sorted(path.parent.glob("[!.]*"), key=lambda p: p.stat().st_mtime)[:-most]:
            old.unlink()
    return content
