"""A folder of predictions that describes itself, and never mixes old files with new."""

import collections
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from streetseg_jax.data.footage import Input
from streetseg_jax.data.formats.tables import CLASSES_FILE, class_table_bytes, read_class_table
from streetseg_jax.errors import UserError
from streetseg_jax.files import OutputFolder, PathLike
from streetseg_jax.inference.predictor import Predictor

_PER_INPUT = "labels", "overlays", "probabilities", "objects"


def _input_of(file: str, notes: Mapping[str, str]) -> str | None:
    """The name of the input that a file is for. Release 0.2.0 kept no notes, so the path tells."""
    folder, _, rest = file.partition("/")
    stem = rest if folder in _PER_INPUT else file if file.endswith(".mp4") else None
    return notes.get("input") or (stem and stem.rpartition(".")[0])


class PredictionFolder:
    def __init__(
        self, root: PathLike, model: Predictor, values: Sequence[int] | None, every: int
    ) -> None:
        """`values` are what the label images store for the classes, if not their ids."""
        self.folder, self._model, self._values = OutputFolder(root), model, values
        made = model.card.identity, model.options.scoring(), model.bias, model.labels, values
        self._stamp, self._every = hashlib.sha256(repr(made).encode()).hexdigest()[:16], every
        self._earlier = collections.defaultdict(list)
        for file, notes in self.folder.notes.items():
            if (name := _input_of(file, notes)) and (self.folder.root / file).exists():
                self._earlier[name].append(file)

    def notes(self, item: Input) -> dict[str, str]:
        kind = f"video, every {self._every}" if item.is_video else "photo"
        return {
            "input": item.name,
            "source": str(item.path),
            "digest": item.digest(),
            "kind": kind,
            "model": self._stamp,
        }

    def claim(self, inputs: Sequence[Input], files: Sequence[str], overwrite: bool) -> None:
        """Refuse, before any work, what would lose or mix files. Then state the classes."""
        folder, names = self.folder, {item.name: item for item in inputs}
        folder.reserve(files, sources=[item.path for item in inputs])
        stale = []
        for name, earlier in self._earlier.items():
            notes, item = folder.notes[earlier[0]], names.get(name)
            if item is None:
                is_other = notes.get("model", self._stamp) != self._stamp
                stale += earlier if is_other else []
                what = f"is another model's, and {name} is not among these inputs"
            else:
                is_other = (
                    notes.get("source", str(item.path)) != str(item.path)
                    and notes["digest"] != item.digest()
                )
                what = f"is for {notes.get('source')}, not for {item.path}"
                folder.reserve(earlier)
            if is_other and not overwrite:
                raise UserError(
                    f"{folder.root / earlier[0]} {what}. Choose another --out, or pass "
                    "--overwrite to replace it."
                )
        folder.reserve(stale)
        self._state_classes()
        for file in stale:
            folder.remove(file)

    def _state_classes(self) -> None:
        path, labels = self.folder.root / CLASSES_FILE, self._model.labels
        if path.is_file() and not self.folder.wrote(CLASSES_FILE):  # the user's may say the same
            rows = enumerate(read_class_table(path))
            theirs = {place if row.value is None else row.value: row.name for place, row in rows}
            if theirs == dict(zip(self._values or range(len(labels)), labels.names, strict=True)):
                return
        self.folder.write(CLASSES_FILE, class_table_bytes(labels, self._values))

    def drop_outdated(self, notes: Mapping[str, str]) -> None:
        """Once an input's new files are written, its files from another photo or model go."""
        for file in self._earlier.get(notes["input"], ()):
            if any(self.folder.notes[file].get(k) != notes[k] for k in ("digest", "model", "kind")):
                self.folder.remove(file)

    @property
    def root(self) -> Path:
        return self.folder.root
