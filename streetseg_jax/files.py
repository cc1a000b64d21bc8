"""Writing files without losing any: atomic replacement, and folders that know their own files."""

import contextlib
import csv
import io
import json
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from streetseg_jax.errors import UserError

PathLike = str | os.PathLike[str]
LEDGER = ".streetseg-files"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}-{threading.get_native_id()}.partial{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_durably(path: Path, content: bytes) -> None:
    """Replace a file so that a crash leaves either the old or the new one."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"


def read_text(path: Path, limit: int = 128 * 2**20) -> str:
    """A user's UTF-8 file of up to `limit` bytes."""
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{path} is past the limit of {limit // 2**20} MB for such a file.")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def csv_bytes(rows: Iterable[Sequence[Any]]) -> bytes:
    """CSV in which text that a spreadsheet would run as a formula stays text."""

    def as_text(cell: Any) -> Any:
        runs = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + cell if runs else cell

    text = io.StringIO()
    csv.writer(text).writerows([as_text(cell) for cell in row] for row in rows)
    return text.getvalue().encode("utf-8", "replace")


class OutputFolder:
    """A folder in which only files that this program wrote, and nobody changed, are replaced.

    A hidden ledger lists each written file with its size, and with notes on where it came from.
    """

    def __init__(self, root: PathLike) -> None:
        self.root = Path(root)
        if self.root.exists() and not self.root.is_dir():
            raise UserError(f"{self.root} is a file. Give --out a folder.")
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}
        self.notes: dict[str, dict[str, str]] = {}
        ledger = self.root / LEDGER
        for line in ledger.read_bytes().splitlines() if ledger.exists() else []:
            with contextlib.suppress(ValueError, TypeError):  # a line cut short by a crash
                self._record(*json.loads(line))

    def _record(self, name: str, size: int | None, notes: dict[str, str] | None = None) -> None:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            return
        if size is None:
            self._sizes.pop(name, None)
            self.notes.pop(name, None)
        else:
            self._sizes[name], self.notes[name] = size, notes or {}

    def _log(self, name: str, size: int | None, notes: dict[str, str] | None = None) -> None:
        with self._lock, (self.root / LEDGER).open("a") as ledger:
            ledger.write(json.dumps([name, size, *[notes] * bool(notes)]) + "\n")
            self._record(name, size, notes)

    def remove(self, name: str) -> None:
        """Delete a file that was written here and is unchanged."""
        if self.wrote(name):
            (self.root / name).unlink()
            self._log(name, None)

    def wrote(self, name: str) -> bool:
        path = self.root / name
        return path.is_file() and self._sizes.get(name) == path.stat().st_size

    def reserve(self, names: Iterable[str], sources: Iterable[Path] = ()) -> None:
        """Refuse, before any work is done, to replace somebody's file or one of the `sources`."""
        inputs = set(map(os.path.realpath, sources))
        for name in names:
            if inputs and os.path.realpath(self.root / name) in inputs:
                raise UserError(f"{self.root / name} is an input. Choose another --out.")
            if os.path.lexists(self.root / name) and not self.wrote(name):
                raise UserError(
                    f"{self.root / name} exists and streetseg did not write it. "
                    "Choose another --out, or move that file."
                )

    @contextlib.contextmanager
    def writing(self, name: str, notes: dict[str, str] | None = None) -> Iterator[Path]:
        """A temporary path that becomes `name` if the block succeeds."""
        self.reserve([name])
        with replacing(self.root / name) as temporary:
            yield temporary
            self._log(name, temporary.stat().st_size, notes)

    def write(self, name: str, content: bytes, notes: dict[str, str] | None = None) -> Path:
        with self.writing(name, notes) as temporary:
            temporary.write_bytes(content)
        return self.root / name
