"""`predict`: label images, folders and videos."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence

import numpy as np

from streetseg_jax.data import known
from streetseg_jax.data.codec import MaskCodec
from streetseg_jax.data.footage import Input, find_footage
from streetseg_jax.data.media import images
from streetseg_jax.data.media.video import Frame, read_video
from streetseg_jax.data.media.video_writer import write_video
from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike, json_bytes
from streetseg_jax.inference import streaming
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.outputs import PredictionFolder
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.inference.results import Result
from streetseg_jax.loading import load_model
from streetseg_jax.progress import progress
from streetseg_jax.runtime import cores, frames_in_flight
from streetseg_jax.threads import ahead


@dataclasses.dataclass(frozen=True)
class _Writer:
    model: Predictor
    out: PredictionFolder
    codec: MaskCodec
    probabilities: bool
    objects: bool
    labels: bool  # for each frame of a video
    every: int

    def files(self, item: Input) -> dict[str, str]:
        kinds = {"objects": "jsonl" if item.is_video else "json"} if self.objects else {}
        if not item.is_video:
            kinds |= {"labels": "png", "overlays": "jpg"}
            kinds |= {"probabilities": "npy"} if self.probabilities else {}
        files = {kind: f"{kind}/{item.name}.{suffix}" for kind, suffix in kinds.items()}
        return files | ({"video": f"{item.name}.mp4"} if item.is_video else {})

    def photo(self, item: Input, notes: dict[str, str]) -> str:
        result, files = streaming.photo_result(self.model.label, item.path), self.files(item)
        folder = self.out.folder
        if self.probabilities:
            with folder.writing(files["probabilities"], notes) as temporary:
                np.save(temporary, result.probabilities())
        folder.write(files["labels"], self.codec.encode(result.labels), notes)
        folder.write(files["overlays"], images.encode(result.overlay(), "JPEG"), notes)
        if self.objects:
            folder.write(files["objects"], json_bytes(result.objects), notes)
        return ""

    def video(self, item: Input, notes: dict[str, str]) -> str:
        """Returns what was damaged in it."""
        folder = self.out.folder

        def draw(pair: tuple[Frame, Result]) -> tuple[Frame, Result]:
            frame, result = pair
            if self.labels:
                name = f"labels/{item.name}/{frame.index:06d}.png"
                folder.write(name, self.codec.encode(result.labels), notes)
            return dataclasses.replace(frame, rgb=result.overlay()), result

        with contextlib.ExitStack() as stack:
            video = stack.enter_context(read_video(item.path))
            paths = {
                k: stack.enter_context(folder.writing(f, notes))
                for k, f in self.files(item).items()
            }
            append = stack.enter_context(write_video(paths["video"], video))
            rows = stack.enter_context(paths["objects"].open("w")) if self.objects else None
            results = streaming.video_results(self.model.label, video, self.every)
            stack.enter_context(contextlib.closing(results))
            drawn = stack.enter_context(contextlib.closing(ahead(draw, results, workers=1)))
            total = video.count and -(-video.count // self.every)
            for frame, result in progress(drawn, item.path.name, total, "frame"):
                append(frame)
                if rows:
                    row = {
                        "frame": frame.index,
                        "seconds": result.seconds,
                        "objects": result.objects,
                    }
                    print(json.dumps(row), file=rows)
        return video.damage


def predict(
    inputs: Sequence[PathLike],
    out: PathLike,
    model: PathLike | None = None,
    options: Options | None = None,
    probabilities: bool = False,
    objects: bool = False,
    label_ids: bool = False,
    labels: bool = False,
    every: int = 1,
    overwrite: bool = False,
) -> None:
    """Write labels and overlays. Broken files are reported together, after the rest are done."""
    streaming.check_every(every)
    footage, predictor = find_footage(inputs), load_model(model, options)
    photos, videos = ([i for i in footage.inputs if i.is_video == kind] for kind in (False, True))
    if label_ids and predictor.class_names != known.CITYSCAPES.names:
        raise UserError("--label-ids needs a model with Cityscapes' 19 classes.")
    if probabilities and videos:
        raise UserError("--probabilities is for images. For a video, use model.stream in Python.")
    values = known.CITYSCAPES_LABEL_IDS if label_ids else None
    folder, codec = (
        PredictionFolder(out, predictor, values, every),
        MaskCodec.of(predictor.labels, values),
    )
    writer = _Writer(predictor, folder, codec, probabilities, objects, labels, every)
    targets = [file for item in footage.inputs for file in writer.files(item).values()]
    folder.claim(footage.inputs, targets, overwrite)

    def attempt(item: Input) -> bool:
        notes = folder.notes(item)
        try:
            damage = (writer.video if item.is_video else writer.photo)(item, notes)
        except UserError as error:
            footage.failures.append(str(error))
            return False
        footage.failures.extend(filter(None, [damage]))
        folder.drop_outdated(notes)
        return True

    attempts = ahead(attempt, photos, max(frames_in_flight(), min(cores(), 16)))
    done = sum(progress(attempts, "Images", len(photos), "image", len(photos) < 2))
    if done := done + sum(map(attempt, videos)):
        print(f"Labelled {done} of {len(footage.inputs)} file(s) into {folder.root}")
        print(f"Engine: {predictor.engine}")
    footage.report()
