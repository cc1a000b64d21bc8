"""Results for a photo, a folder, a video or any iterable of frames."""

import contextlib
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from streetseg_jax.data.footage import find_footage
from streetseg_jax.data.media import images
from streetseg_jax.data.media.video import Frame, Video, read_video
from streetseg_jax.errors import UserError
from streetseg_jax.inference.results import Result
from streetseg_jax.recall.tracking import Tracker
from streetseg_jax.runtime import frames_in_flight
from streetseg_jax.threads import ahead

Labeller = Callable[[np.ndarray], Result]


def as_rgb(frame: Any) -> np.ndarray:
    """uint8[H,W,3] from such an array, a path or a PIL image of any mode."""
    if isinstance(frame, str | os.PathLike):
        return images.read_image(Path(frame))
    if isinstance(frame, Image.Image):
        images.check_size(frame.height, frame.width, "The image")
        return images.to_rgb(frame, "The image")[0]
    rgb = np.asarray(frame)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[-1] != 3:
        raise UserError(f"Expected uint8 RGB of shape [H,W,3], not {rgb.dtype}{list(rgb.shape)}.")
    images.check_size(rgb.shape[0], rgb.shape[1], "The frame")
    return rgb


def check_every(every: int) -> None:
    if every < 1:
        raise UserError(f"--every must be 1 or more, not {every}.")


def _track(tracker: Tracker, result: Result) -> Result:
    numbers = tracker.update([item["box"] for item in result.objects])
    for item, number in zip(result.objects, numbers, strict=True):
        item["track"] = number
    return result


def video_results(label: Labeller, video: Video, every: int) -> Generator[tuple[Frame, Result]]:
    """Decoding and labelling overlap. Only the tracker needs the frames in order."""

    def work(frame: Frame) -> tuple[Frame, Result]:
        seconds = float(frame.time * video.time_base)
        result = dataclasses.replace(
            label(frame.rgb), path=video.path, index=frame.index, seconds=seconds
        )
        _ = result.objects
        return frame, result

    tracker = Tracker()
    with contextlib.closing(ahead(work, video.frames(every), frames_in_flight())) as results:
        yield from ((frame, _track(tracker, result)) for frame, result in results)


def photo_result(label: Labeller, path: Path) -> Result:
    return dataclasses.replace(label(images.read_image(path)), path=path)


def _of_files(label: Labeller, source: Path, every: int) -> Iterator[Result]:
    """Broken files are raised together at the end, and a damaged stretch is a warning."""
    footage = find_footage([source])

    def attempt(path: Path) -> Result | None:
        try:
            return photo_result(label, path)
        except UserError as error:
            footage.failures.append(str(error))
            return None

    for is_video, items in itertools.groupby(footage.inputs, lambda item: item.is_video):
        if not is_video:
            yield from filter(
                None, ahead(attempt, (item.path for item in items), frames_in_flight())
            )
        for item in items if is_video else ():
            try:
                with read_video(item.path) as video:
                    yield from (result for _, result in video_results(label, video, every))
                if video.damage:
                    warnings.warn(video.damage, stacklevel=2)
            except UserError as error:
                footage.failures.append(str(error))
    footage.report()


def _of_frames(label: Labeller, frames: Iterable[Any], every: int) -> Iterator[Result]:
    """Nothing is read ahead, so a live camera's result is for its latest frame."""
    track = functools.partial(_track, Tracker())
    for index, frame in itertools.islice(enumerate(frames), 0, None, every):
        rgb = as_rgb(frame).copy()  # a camera may use its buffer again
        yield track(dataclasses.replace(label(rgb), index=index))


def stream(label: Labeller, source: Any, every: int) -> Iterator[Result]:
    check_every(every)
    if isinstance(source, str | os.PathLike):
        return _of_files(label, Path(source), every)
    if isinstance(source, Image.Image) or getattr(source, "ndim", 4) != 4:
        return iter([label(as_rgb(source))])
    return _of_frames(label, source, every)
