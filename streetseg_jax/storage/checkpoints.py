"""Checkpoints: the only use of Orbax.

`checkpoints/<step>/` holds the items `weights` and `optimizer`, and `record.json` with their
checksums. The folder gets its name only when all three are written.
"""

import contextlib
import dataclasses
import logging
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax.arrays import Arrays
from streetseg_jax.errors import UserError
from streetseg_jax.files import json_bytes, read_json, write_durably

_DOT = "~dot~"  # in a variable's own name; Orbax's keys use dots for the slashes


@dataclasses.dataclass(frozen=True)
class Record:
    step: int
    metrics_bytes: int  # the length of metrics.jsonl at this step
    seconds: float  # of training so far
    score: float | None  # on val, where it was measured
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)


def _checksum(arrays: Arrays) -> int:
    value = 0
    for name in sorted(arrays):
        value = zlib.crc32(np.ascontiguousarray(arrays[name]).data, value)
    return value


@contextlib.contextmanager
def _orbax(folder: Path) -> Iterator[tuple[Any, Path]]:
    """A checkpointer for this process alone, and a path to `folder` that Orbax can handle."""
    import jax
    import orbax.checkpoint as ocp

    logging.getLogger("absl").setLevel(logging.CRITICAL)
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)
    with contextlib.ExitStack() as stack:
        path = folder.absolute()
        if any(character in str(path) for character in "[]*?#%|@"):  # read as a pattern or a URL
            link = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "link"
            link.symlink_to(path, target_is_directory=True)
            path = link
        yield stack.enter_context(ocp.Checkpointer(handler, multiprocessing_options=alone)), path


class Checkpoints:
    """Keeps the latest two checkpoints and the best one on val.

    Orbax's CheckpointManager finds the best by metrics in its own files, which format 1 lacks, and
    would keep a damaged step that the run has fallen back from. So the retention is ours.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        paths = self.folder.iterdir() if self.folder.is_dir() else []
        return sorted(int(path.name) for path in paths if path.name.isdecimal())

    def record(self, step: int) -> Record:
        return Record(**read_json(self.folder / str(step) / "record.json"))

    def best(self) -> int | None:
        scores = {}
        for step in self.steps():
            with contextlib.suppress(UserError, TypeError):
                if (score := self.record(step).score) is not None:
                    scores[step] = score
        return max(scores, key=lambda step: (scores[step], step), default=None)

    def save(self, record: Record, items: dict[str, Arrays]) -> None:
        partial = self.folder / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            size = sum(array.nbytes for arrays in items.values() for array in arrays.values())
            if shutil.disk_usage(partial).free < size:
                raise OSError(f"the disk has no room for {size / 1e6:.0f} MB")
            with _orbax(partial) as (checkpointer, path):
                for item, arrays in items.items():
                    checkpointer.save(
                        path / item,
                        {k.replace(".", _DOT).replace("/", "."): v for k, v in arrays.items()},
                    )
            checksums = {item: _checksum(arrays) for item, arrays in items.items()}
            fields = dataclasses.asdict(record) | {"checksums": checksums}
            write_durably(partial / "record.json", json_bytes(fields))
            self._remove(record.step)  # a damaged one that the run fell back from
            partial.rename(self.folder / str(record.step))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            shutil.rmtree(partial, ignore_errors=True)
            raise UserError(
                f"Cannot save step {record.step} in {self.folder}: {str(error)[:200]}. Earlier "
                "checkpoints are intact. Free some space and run the same command to resume."
            ) from error
        for step in self.steps():
            if step > record.step:
                self._remove(step)
        for step in set(self.steps()[:-2]) - {self.best()}:
            self._remove(step)

    def _remove(self, step: int) -> None:
        """Rename first, so that a kill never leaves half a checkpoint under a step's name."""
        doomed = self.folder / "removed"
        shutil.rmtree(doomed, ignore_errors=True)
        with contextlib.suppress(FileNotFoundError):
            (self.folder / str(step)).rename(doomed)
            shutil.rmtree(doomed)

    def restore(self, step: int, items: Sequence[str]) -> tuple[Record, dict[str, Arrays]]:
        try:
            record, restored = self.record(step), {}
            with _orbax(self.folder / str(step)) as (checkpointer, path):
                for item in items:
                    arrays = checkpointer.restore(path / item)
                    restored[item] = {
                        k.replace(".", "/").replace(_DOT, "."): np.asarray(v)
                        for k, v in arrays.items()
                    }
                    if _checksum(restored[item]) != record.checksums[item]:
                        raise ValueError(f"the checksum of its {item} does not match")
        except Exception as error:  # Orbax raises many kinds, plain Exception among them
            reason = str(error).partition("\n")[0][:160]
            raise UserError(f"Checkpoint {self.folder / str(step)} is damaged: {reason}") from error
        return record, restored

    def restore_latest(self, items: Sequence[str]) -> tuple[Record, dict[str, Arrays]]:
        """The latest checkpoint that is intact."""
        steps = self.steps()
        if not steps:
            raise UserError(f"{self.folder.parent} has no checkpoint yet. Train it first.")
        for step, earlier in zip(steps[:0:-1], steps[-2::-1], strict=True):
            try:
                return self.restore(step, items)
            except UserError as error:
                print(f"{error}. Falling back to step {earlier}.", file=sys.stderr)
        return self.restore(steps[0], items)
