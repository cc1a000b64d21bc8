"""Training metrics, as JSON lines and as TensorBoard events."""

import json
import os
import time
from pathlib import Path

from tensorboardX import SummaryWriter


class MetricsWriter:
    """Appends rows. On opening, it drops what was written after the checkpoint being resumed."""

    def __init__(self, path: Path, keep_bytes: int, step: int) -> None:
        self._rows = path.open("ab", buffering=0)
        self._rows.truncate(min(keep_bytes, path.stat().st_size))
        self._events = SummaryWriter(
            str(path.parent.absolute() / "tensorboard"),
            purge_step=step + 1,
            flush_secs=10,
            filename_suffix=f".{time.time_ns()}",
        )

    def write(self, step: int, values: dict[str, float]) -> None:
        self._rows.write(json.dumps({"step": step} | values).encode() + b"\n")
        for tag, value in values.items():
            self._events.add_scalar(tag, value, step)

    def sync(self) -> int:
        """Put the rows on disk, and return their length in bytes."""
        self._events.flush()
        os.fsync(self._rows.fileno())
        return os.fstat(self._rows.fileno()).st_size

    def close(self) -> None:
        self._rows.close()
        self._events.close()
