"""The frames that `adapt` has picked, kept in its run directory so that the run can resume."""

import dataclasses
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from streetseg_jax.data.audit import thumbnail_of
from streetseg_jax.data.dataset import Dataset
from streetseg_jax.data.footage import Footage
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.media.images import encode, resize_image
from streetseg_jax.data.splits import held_out
from streetseg_jax.errors import UserError
from streetseg_jax.files import json_bytes, read_json, write_durably
from streetseg_jax.inference.frames import working_size
from streetseg_jax.progress import progress
from streetseg_jax.teaching.picking import Candidate, best_first
from streetseg_jax.teaching.sets import Teacher
from streetseg_jax.threads import ahead
from streetseg_jax.typed import build

_FEWEST, _MOST = 8, 5000
_HELD_OUT = 40  # at most


@dataclasses.dataclass(frozen=True)
class Selection:
    asked: dict[str, object]  # the command that made it
    train: list[str]  # files
    val: list[str]
    names: dict[str, str]  # each file's frame
    training_minutes: float = 0.0


class FrameStore:
    def __init__(self, workdir: Path) -> None:
        self._folder = workdir / ".footage"
        self._record = self._folder / "selection.json"

    def selection(self) -> Selection | None:
        return (
            build(Selection, read_json(self._record), str(self._record))
            if self._record.exists()
            else None
        )

    def save(self, selection: Selection) -> None:
        write_durably(self._record, json_bytes(dataclasses.asdict(selection)))
        for path in self._folder.glob("*.jpg"):
            if path.name not in selection.names:
                path.unlink()

    def dataset(self, teacher: Teacher, selection: Selection) -> Dataset:
        """Model-labelled, from the teacher's cache wherever it has seen a frame."""
        splits = {
            name: self._photos(teacher, getattr(selection, name)).splits["train"]
            for name in ("train", "val")
        }
        return teacher.taught(
            dataclasses.replace(self._photos(teacher, []), splits=splits), ["train", "val"]
        )

    def _photos(self, teacher: Teacher, files: Sequence[str]) -> Dataset:
        return teacher.photos("footage", [self._folder / file for file in files])

    def select(self, footage: Footage, teacher: Teacher, height: int, seconds: float) -> Selection:
        """Varied frames, labelled for as long as `seconds` allows. Clips' ends are held out."""
        deadline, wanted = time.perf_counter() + seconds, int(min(max(4 * seconds, _FEWEST), _MOST))
        shutil.rmtree(self._folder, ignore_errors=True)
        photos = sum(not item.is_video for item in footage.inputs)
        frames = footage.frames(footage.stride_for(wanted), max(1, photos // wanted))
        candidates, names = [], {}
        for index, (_, name, rgb) in enumerate(progress(frames, "Reading", None, "frame")):
            if len(rgb) > 1.5 * height:  # as large as the largest zoom of training needs
                rgb = resize_image(rgb, *working_size(rgb.shape, round(1.5 * height)))
            file = f"{index:06d}.jpg"
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / file).write_bytes(encode(rgb, "JPEG", quality=95))
            names[file] = name
            candidates.append(Candidate(1.0, thumbnail_of(rgb), file))
        val = held_out(names.values())
        sides = (
            [c for c in candidates if (names[c.content] in val) == is_val]
            for is_val in (False, True)
        )
        queues = [
            [c.content for c in best_first(side, most)]
            for side, most in zip(sides, (wanted, _HELD_OUT), strict=True)
        ]
        if not all(queues):
            footage.report()
            raise UserError("The footage has too few frames to hold some out. Give two or more.")
        # One held-out frame follows each six others, so that any start of the queue has both.
        order = [
            f
            for _, f in sorted(
                (n * step, f)
                for q, step in zip(queues, (1, 6), strict=True)
                for n, f in enumerate(q)
            )
        ]
        dataset = self._photos(teacher, order)
        mapping = ClassMapping.between(dataset.labels, dataset.labels)
        made = ahead(
            lambda entry: teacher.label(entry, mapping), dataset.splits["train"], workers=2
        )
        done = 0
        for done, _ in enumerate(progress(made, "Teacher", len(order), "frame"), 1):
            if done >= _FEWEST and time.perf_counter() > deadline:
                break
        made.close()
        kept = {file: names[file] for file in order[:done]}
        train, held = (sorted(kept.keys() & {*queue}) for queue in queues)
        return Selection({}, train, held, kept)
