"""Training metrics, as JSON lines and as TensorBoard events."""

import json
import os
import struct
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c


class MetricsWriter:
    """Appends rows. On opening, it drops what was written after the checkpoint being resumed."""

    def __init__(self, path: Path, keep_bytes: int, step: int) -> None:
        self._rows = path.open("ab", buffering=0)
        self._rows.truncate(min(keep_bytes, path.stat().st_size))
        folder = path.parent / "tensorboard"
        folder.mkdir(exist_ok=True)
        self._events = (folder / f"events.out.tfevents.{time.time_ns()}").open("wb", buffering=0)
        self._event(file_version="brain.Event:2")
        self._event(step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def _event(self, **fields: Any) -> None:
        body = Event(wall_time=time.time(), **fields).SerializeToString()
        parts = struct.pack("<Q", len(body)), body
        self._events.write(b"".join(p + struct.pack("<I", masked_crc32c(p)) for p in parts))

    def write(self, step: int, values: dict[str, float]) -> None:
        self._rows.write(json.dumps({"step": step} | values).encode() + b"\n")
        scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self._event(step=step, summary={"value": scalars})

    def sync(self) -> int:
        """Put the rows on disk, and return their length in bytes."""
        os.fsync(self._rows.fileno())
        return os.fstat(self._rows.fileno()).st_size

    def close(self) -> None:
        self._rows.close()
        self._events.close()
