"""Videos, streamed frame by frame through PyAV."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax.data.images import check_size, resize_image
from streetseg_jax.errors import UserError

VIDEO_SUFFIXES = {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv"}


@dataclasses.dataclass(frozen=True)
class Frame:
    rgb: np.ndarray  # upright
    time: int  # in the stream's time base
    duration: int


@dataclasses.dataclass(frozen=True)
class Video:
    frames: Iterator[Frame]
    count: int | None  # where the file states it
    rate: Any  # these three are rationals, of a type that depends on PyAV's version
    time_base: Any
    pixel_aspect: Any


@contextlib.contextmanager
def read_video(path: Path) -> Iterator[Video]:
    import av

    def frames(container: Any, stream: Any, tick: int) -> Iterator[Frame]:
        last, count, decoded = None, stream.frames, 0
        for packet in container.demux(stream):
            decoded += packet.size > 0
            for frame in packet.decode():
                check_size(frame.height, frame.width, path)
                time = frame.pts
                if time is None or (last is not None and time <= last):
                    time = 0 if last is None else last + tick
                rgb = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield Frame(np.ascontiguousarray(rgb), time, frame.duration or tick)
                last = time
        if last is None or (decoded < count and "mp4" in container.format.name):
            raise UserError(
                f"The video {path} is cut short: {decoded} of {count} frames are there."
            )

    try:
        with (
            path.open("rb") as file,
            av.open(file, options={"protocol_whitelist": "file"}) as container,
        ):
            if not container.streams.video:
                raise UserError(f"{path} has no video stream.")
            stream = container.streams.video[0]
            rate = stream.average_rate or stream.guessed_rate or Fraction(25)
            tick = max(1, round(1 / rate / stream.time_base))
            source = frames(container, stream, tick)
            yield Video(
                source, stream.frames or None, rate, stream.time_base, stream.sample_aspect_ratio
            )
    except av.FFmpegError as error:
        raise UserError(f"Cannot read the video {path}: {error.strerror}.") from error


@contextlib.contextmanager
def write_video(path: Path, like: Video) -> Iterator[Callable[[Frame], None]]:
    """A function that appends a frame to an H.264 file, at the frame's own time."""
    import av

    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        options = {"preset": "superfast", "crf": "23", "bf": "0"}
        stream = container.add_stream("libx264", like.rate, options)
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base, stream.time_base = "yuv420p", like.time_base, like.time_base
        size: list[int] = []
        durations: dict[int | None, int] = {}

        def mux(picture: Any) -> None:
            for packet in stream.encode(picture):
                packet.duration = durations.pop(packet.pts, 0)
                container.mux(packet)

        def append(frame: Frame) -> None:
            if not size:
                size.extend(frame.rgb.shape[:2])
                codec.height, codec.width = (n + n % 2 for n in size)  # H.264 needs even sides
                if like.pixel_aspect:
                    codec.sample_aspect_ratio = like.pixel_aspect
            rgb = resize_image(frame.rgb, *size)
            if size[0] % 2 or size[1] % 2:
                rgb = np.pad(rgb, [(0, size[0] % 2), (0, size[1] % 2), (0, 0)], "edge")
            picture = av.VideoFrame.from_ndarray(rgb, "rgb24")
            picture.pts, picture.time_base = frame.time, like.time_base
            durations[frame.time] = frame.duration
            mux(picture)

        yield append
        mux(None)
