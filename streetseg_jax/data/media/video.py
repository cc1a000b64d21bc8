"""Videos, read frame by frame through PyAV."""

import contextlib
import dataclasses
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax.data.media.colour import to_rgb
from streetseg_jax.data.media.images import check_size, turn_upright
from streetseg_jax.errors import UserError

# FFmpeg would draw text files and follow playlists.
_NOT_VIDEOS = {"tty", "bin", "xbin", "adf", "idf", "hls", "dash", "concat", "sdp", "imf"}


@dataclasses.dataclass(frozen=True)
class Frame:
    rgb: np.ndarray  # upright
    index: int
    time: int  # in the stream's time base
    duration: int


def _orientation(frame: Any) -> int:
    """The display matrix as an EXIF orientation."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    is_swapped = abs(b) > abs(a)
    mirrored = (c < 0, b < 0) if is_swapped else (a < 0, d < 0)
    return (
        4 * is_swapped
        + [(False, False), (True, False), (True, True), (False, True)].index(mirrored)
        + 1
    )


class Video:
    def __init__(self, path: Path, container: Any) -> None:
        if not container.streams.video or _NOT_VIDEOS & {*container.format.name.split(",")}:
            raise UserError(f"{path} has no video stream.")
        self.path, self._container, self._stream = path, container, container.streams.best("video")
        stream = self._stream
        self.rate: Any = stream.average_rate or stream.guessed_rate or Fraction(25)
        self.time_base: Any = stream.time_base
        self.pixel_aspect: Any = (
            stream.sample_aspect_ratio
        )  # of the upright frames, once one is read
        self._tick = max(1, round(1 / self.rate / self.time_base))
        seconds = (stream.duration or 0) * self.time_base or (container.duration or 0) / 1e6
        self.count: int | None = round(float(seconds * self.rate)) or stream.frames or None
        self._damaged: list[float] = []  # seconds
        self._end: float | None = None  # where a file that is cut short ends

    @property
    def damage(self) -> str:
        """What could not be read, or ""."""
        parts = [f"is cut short at {self._end:.1f} s"] if self._end is not None else []
        if times := self._damaged:
            parts.append(
                f"has {len(times)} damaged frame(s), from {min(times):.1f} to {max(times):.1f} s"
            )
        return f"The video {self.path} {' and '.join(parts)}. The rest was read." if parts else ""

    def _decoded(self, keys_only: bool) -> Iterator[Any]:
        from av import FFmpegError

        time = 0.0
        try:
            for packet in self._container.demux(self._stream):
                time = time if packet.pts is None else float(packet.pts * self.time_base)
                try:
                    frames = (
                        packet.decode()
                        if packet.is_keyframe or not (keys_only and packet.size)
                        else []
                    )
                except FFmpegError:
                    frames = []
                    self._damaged.append(time)
                self._damaged += [time for frame in frames if frame.is_corrupt]
                yield from frames
        except FFmpegError, OSError:
            self._end = time

    def frames(self, every: int = 1, roughly: bool = False) -> Iterator[Frame]:
        """Every Nth frame. `roughly` lets it take key frames alone, where N is large enough."""
        from av.video.reformatter import VideoReformatter

        keys_only, stream = roughly and every > 2 * self.rate, self._stream
        converter = VideoReformatter()
        start, last, index, due = stream.start_time or 0, None, -1, 0
        for frame in self._decoded(keys_only):
            time, duration = frame.pts, frame.duration or self._tick
            if time is None or (last is not None and time <= last):
                time = 0 if last is None else last + self._tick
            last, index = time, round((time - start) / self._tick) if keys_only else index + 1
            if index >= due:
                check_size(frame.height, frame.width, self.path)
                turn, due = _orientation(frame), due + every
                if turn >= 5 and stream.sample_aspect_ratio:
                    self.pixel_aspect = 1 / stream.sample_aspect_ratio
                rgb = turn_upright(to_rgb(frame, converter), turn)
                yield Frame(rgb, index, time, duration * every)
        if last is None:
            raise UserError(f"The video {self.path} has no frame that can be read.")
        is_short = stream.duration and last + duration + 3 * self._tick < start + stream.duration
        if is_short and not keys_only and index + 1 < stream.frames:
            self._end = float((last - start) * self.time_base)


@contextlib.contextmanager
def read_video(path: Path) -> Iterator[Video]:
    import av

    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            container = stack.enter_context(av.open(file, options={"protocol_whitelist": "file"}))
        except (av.FFmpegError, OSError) as error:
            is_empty = path.is_file() and not path.stat().st_size
            reason = "it is empty" if is_empty else error.strerror
            raise UserError(f"Cannot read the video {path}: {reason}.") from error
        yield Video(path, container)
