"""`predict`: label images, folders and videos."""

import collections
import contextlib
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streetseg_jax.data import images, known, video
from streetseg_jax.data.pairing import walk
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.rendering import overlay
from streetseg_jax.files import OutputFolder, PathLike, json_bytes
from streetseg_jax.methods.loading import load_model
from streetseg_jax.methods.options import Options
from streetseg_jax.methods.predictor import Predictor, full_probabilities
from streetseg_jax.progress import progress
from streetseg_jax.threads import ahead


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in video.VIDEO_SUFFIXES


def name_inputs(inputs: Sequence[PathLike]) -> dict[str, Path]:
    """Each input file by the name of its outputs: its path below its folder, less the suffix."""
    suffixes = images.image_suffixes() | video.VIDEO_SUFFIXES
    found: dict[Path, str] = {}
    for given in map(Path, inputs):
        if not given.exists():
            raise UserError(f"There is no file or folder {given}.")
        files = (
            [p for p in walk(given) if p.suffix.lower() in suffixes] if given.is_dir() else [given]
        )
        if not files:
            raise UserError(f"{given} holds no image or video.")
        for path in files:
            relative = path.relative_to(given) if given.is_dir() else Path(path.name)
            found.setdefault(Path(os.path.abspath(path)), relative.with_suffix("").as_posix())
    # Namesakes get the folders that tell them apart, then their suffix, then a number.
    namesakes = collections.defaultdict(list)
    for path, name in found.items():
        namesakes[name.casefold(), _is_video(path)].append(path)
    named: dict[str, Path] = {}
    taken = {key[0] for key, paths in namesakes.items() if len(paths) == 1}
    for paths in namesakes.values():
        for path in paths:
            name = found[path]
            if len(paths) > 1:
                if len({p.parent for p in paths}) > 1:
                    name = path.relative_to(os.path.commonpath(paths)).with_suffix("").as_posix()
                if sum(p.parent == path.parent for p in paths) > 1:
                    name += "_" + path.suffix[1:]
            while name in named or (len(paths) > 1 and name.casefold() in taken):
                name += "_"
            taken.add(name.casefold())
            named[name] = path
    return named


@dataclasses.dataclass(frozen=True)
class _Writer:
    model: Predictor
    out: OutputFolder
    probabilities: bool
    objects: bool
    label_ids: bool

    def files(self, name: str, path: Path) -> dict[str, str]:
        if _is_video(path):
            return {"video": f"{name}.mp4"} | (
                {"objects": f"objects/{name}.jsonl"} if self.objects else {}
            )
        kinds = {"labels": "png", "overlays": "jpg"}
        kinds |= {"probabilities": "npy"} if self.probabilities else {}
        kinds |= {"objects": "json"} if self.objects else {}
        return {kind: f"{kind}/{name}.{suffix}" for kind, suffix in kinds.items()}

    def image(self, name: str, path: Path) -> None:
        model, files, rgb = self.model, self.files(name, path), images.read_image(path)
        logits = model.logits(rgb)
        labels = model.decide(logits, rgb.shape)
        if self.label_ids:
            png = images.encode(np.array(known.CITYSCAPES_LABEL_IDS, np.uint8).take(labels), "PNG")
        else:
            png = images.encode(labels, "PNG", model.labels.palette)
        self.out.write(files["labels"], png)
        self.out.write(files["overlays"], images.encode(overlay(rgb, labels, model.labels), "JPEG"))
        if self.probabilities:
            with self.out.writing(files["probabilities"]) as temporary:
                np.save(temporary, full_probabilities(logits, rgb.shape))
        if self.objects:
            self.out.write(files["objects"], json_bytes(model.describe_objects(logits, labels)))

    def video(self, name: str, path: Path) -> None:
        model, files = self.model, self.files(name, path)

        def draw(frame: video.Frame) -> tuple[video.Frame, list]:
            logits = model.logits(frame.rgb)
            labels = model.decide(logits, frame.rgb.shape)
            found = model.describe_objects(logits, labels) if self.objects else []
            return dataclasses.replace(frame, rgb=overlay(frame.rgb, labels, model.labels)), found

        with contextlib.ExitStack() as stack:
            source = stack.enter_context(video.read_video(path))
            paths = {kind: stack.enter_context(self.out.writing(f)) for kind, f in files.items()}
            append = stack.enter_context(video.write_video(paths["video"], source))
            rows = stack.enter_context(paths["objects"].open("w")) if self.objects else None
            drawn = stack.enter_context(contextlib.closing(ahead(draw, source.frames, workers=2)))
            for index, (frame, found) in enumerate(
                progress(drawn, path.name, source.count, "frame")
            ):
                append(frame)
                if rows:
                    seconds = float(frame.time * source.time_base)
                    print(
                        json.dumps({"frame": index, "seconds": seconds, "objects": found}),
                        file=rows,
                    )


def predict(
    inputs: Sequence[PathLike],
    out: PathLike,
    model: PathLike | None = None,
    options: Options | None = None,
    probabilities: bool = False,
    objects: bool = False,
    label_ids: bool = False,
) -> None:
    """Write labels and overlays. Broken files are reported together, after the rest are done."""
    named = name_inputs(inputs)
    writer = _Writer(
        load_model(model, options), OutputFolder(out), probabilities, objects, label_ids
    )
    if label_ids and writer.model.class_names != known.CITYSCAPES.names:
        raise UserError("--label-ids needs a model with Cityscapes' 19 classes.")
    if probabilities and any(map(_is_video, named.values())):
        raise UserError(
            "--probabilities is for images. For a video, call model.probabilities in Python."
        )
    targets = [file for name, path in named.items() for file in writer.files(name, path).values()]
    writer.out.reserve(targets, sources=named.values())

    def attempt(name: str) -> str | None:
        try:
            (writer.video if _is_video(named[name]) else writer.image)(name, named[name])
        except UserError as error:
            return str(error)
        return None

    stills = [name for name, path in named.items() if not _is_video(path)]
    outcomes = list(
        progress(ahead(attempt, stills), "Images", len(stills), "image", len(stills) < 2)
    )
    outcomes += [attempt(name) for name, path in named.items() if _is_video(path)]
    failures = [outcome for outcome in outcomes if outcome]
    if len(failures) < len(named):
        print(
            f"Labelled {len(named) - len(failures)} of {len(named)} file(s) into {writer.out.root}"
        )
    if failures:
        raise UserError("\n".join(failures))
