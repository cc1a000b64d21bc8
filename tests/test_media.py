"""Still images and video."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from streetseg_jax import UserError
from streetseg_jax.data.media import images
from tests.helpers import save, scene, streetseg


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "CMYK", "1"])
def test_every_mode_reads_as_rgb(tmp_path, mode):
    path = tmp_path / ("a.tif" if mode == "CMYK" else "a.png")
    image = Image.fromarray(scene(0).image).convert(mode)
    image.save(path)
    np.testing.assert_array_equal(images.read_image(path), np.asarray(image.convert("RGB")))


def test_16_bits_are_scaled_and_not_clipped(tmp_path):
    grey = scene(0).image[..., 0]
    path = save(tmp_path / "a.png", grey.astype(np.uint16) * 257)
    np.testing.assert_array_equal(images.read_image(path)[..., 1], grey)


@pytest.mark.parametrize("turn", range(1, 9))
def test_photos_and_masks_turn_alike(tmp_path, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    path = save(tmp_path / "a.png", scene(0).image, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    np.testing.assert_array_equal(images.read_image(path), upright)
    np.testing.assert_array_equal(images.turn_upright(scene(0).image, turn), upright)


def test_an_image_past_the_limit_is_refused(tmp_path):
    Image.new("1", (8001, 8000)).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="64,000,000"):
        images.read_image(tmp_path / "a.png")


def write_clip(path, times, rotation=0):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 25)
        stream.codec_context.width, stream.codec_context.height = 65, 49
        stream.set_display_rotation(rotation)
        for time in times:
            frame = av.VideoFrame.from_ndarray(scene(0, 49, 65).image, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize(("rotation", "shape"), [(0, (50, 66)), (90, (66, 50))])
def test_a_video_keeps_its_frames_timing_and_rotation(sfn_run, tmp_path, rotation, shape):
    times = [0, 1, 2, 5, 6, 11]
    write_clip(tmp_path / "clip.mp4", times, rotation)
    arguments = "--model", sfn_run, "--out", tmp_path / "out", "--objects"
    assert streetseg("predict", tmp_path / "clip.mp4", *arguments) == 0
    with av.open(tmp_path / "out/clip.mp4") as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx([time / 25 for time in times])
    assert {(frame.height, frame.width, frame.rotation) for frame in frames} == {(*shape, 0)}
    assert len((tmp_path / "out/objects/clip.jsonl").read_text().splitlines()) == len(times)


def test_a_video_is_never_replaced_and_a_broken_one_is_named(sfn_run, tmp_path, refused):
    clip = tmp_path / "clip.mp4"
    write_clip(clip, range(3))
    content = clip.read_bytes()
    assert "clip.mp4" in refused("predict", clip, "--model", sfn_run, "--out", tmp_path)
    assert clip.read_bytes() == content
    clip.write_bytes(content[:900])
    assert "clip.mp4" in refused("predict", clip, "--model", sfn_run, "--out", tmp_path / "out")
    assert not (tmp_path / "out/clip.mp4").exists()
