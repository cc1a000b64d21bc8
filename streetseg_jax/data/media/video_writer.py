"""H.264 files that keep another video's timing."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax.data.media.colour import BT709
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.data.media.video import Frame, Video

_LIMITED_RANGE = 1


@contextlib.contextmanager
def write_video(path: Path, like: Video) -> Iterator[Callable[[Frame], None]]:
    """A function that appends a frame, at the frame's own time. The file is tagged as BT.709."""
    import av

    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        # With these two tools, the fastest preset makes files as small as the next one does.
        options = {"preset": "ultrafast", "crf": "22", "x264-params": "cabac=1:deblock=1"}
        converter = av.video.reformatter.VideoReformatter()
        stream = container.add_stream("libx264", like.rate, options)
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base, stream.time_base = "yuv420p", like.time_base, like.time_base
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range = _LIMITED_RANGE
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
            picture = converter.reformat(
                av.VideoFrame.from_ndarray(rgb, "rgb24"),
                format="yuv420p",
                dst_colorspace="ITU709",
                dst_color_range=_LIMITED_RANGE,
                threads=1,
            )
            picture.pts, picture.time_base = frame.time, like.time_base
            durations[frame.time] = frame.duration
            mux(picture)

        yield append
        mux(None)
