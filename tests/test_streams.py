"""`stream`, tracks, and video as people have it."""

import json
import os
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import streetseg_jax
from streetseg_jax.data.media.video import read_video
from streetseg_jax.recall.neighbours import split_neighbours
from streetseg_jax.recall.objects import components
from streetseg_jax.recall.tracking import Tracker
from tests.helpers import save, scene, streetseg


def write_video(path, frames, form=None, first=0, prepare=lambda stream: None, **options):
    with av.open(str(path), "w", form, options) as container:
        stream = container.add_stream("libx264", 25, {"g": "10", "bf": "0", "crf": "10"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        prepare(stream)
        for time, rgb in enumerate(frames, first):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def drifting(count):
    return [np.roll(scene(0).image, step // 2, 1) for step in range(count)]


def read(path):
    with read_video(path) as video:
        return [frame.rgb for frame in video.frames()], video


@pytest.fixture(scope="module")
def model(sfn_run):
    return streetseg_jax.load(sfn_run, bias=2)


def test_every_source_gives_the_same_labels(model, tmp_path):
    frames = read(write_video(tmp_path / "clip.mp4", drifting(6)))[0]
    for index, rgb in enumerate(frames):
        save(tmp_path / f"photos/{index}.png", rgb)
    expected = model.predict(frames)
    for source in (
        tmp_path / "clip.mp4",
        tmp_path / "photos",
        iter(frames),
        map(Image.fromarray, frames),
    ):
        results = list(model.stream(source))
        np.testing.assert_array_equal([result.labels for result in results], expected)
        found = results[3].objects
        assert [{k: v for k, v in o.items() if k != "track"} for o in found] == model.objects(
            frames[3]
        )
        assert found and all(("track" in o) == (source != tmp_path / "photos") for o in found)
        assert (
            results[3].overlay().shape == (48, 64, 3) and results[3].probabilities().shape[2] == 11
        )
    assert [result.index for result in model.stream(tmp_path / "clip.mp4", every=4)] == [0, 4]
    for photo in (tmp_path / "photos/0.png", Image.fromarray(frames[0]).convert("RGBA")):
        np.testing.assert_array_equal(model.predict(photo), expected[0])
        np.testing.assert_array_equal(next(model.stream(photo)).labels, expected[0])


def ids_of_five_walkers(seed):
    rng, tracker, ids = np.random.default_rng(seed), Tracker(), [[] for _ in range(5)]
    heights, speeds = rng.uniform(25, 90, 5), rng.uniform(-3, 3, 5)
    starts = np.column_stack([rng.uniform(0, 600, 5), 150 + heights / 2])
    for step in range(120):
        corners = starts + np.outer(speeds * step, [1, 0]) + rng.normal(0, 0.7, (5, 2))
        boxes = np.column_stack([corners, corners + np.outer(heights, [0.35, 1])])
        seen = [
            i for i in range(5) if not 20 + 15 * i <= step < 26 + 15 * i and rng.random() > 0.05
        ]
        for person, number in zip(seen, tracker.update(boxes[seen].tolist()), strict=True):
            ids[person].append(number)
    return ids


def test_people_keep_their_ids_through_gaps_and_crossings():
    ids = [own for seed in range(20) for own in ids_of_five_walkers(seed)]
    assert sum(np.bincount(own).max() for own in ids) / sum(map(len, ids)) > 0.98


def test_neighbours_are_split_and_a_striding_person_is_not():
    person = np.zeros((40, 14), bool)
    person[:7, 4:10] = person[7:24] = person[24:, :4] = person[24:, 10:] = True
    for count in (1, 2, 3):
        (blob,) = components(np.hstack([person] * count))
        parts = split_neighbours(blob, 50)
        assert [part.area for part in parts] == pytest.approx([person.sum()] * count, 0.1)


def test_frame_labels_every_nth_frame_and_any_suffix(sfn_run, tmp_path, capsys):
    import pillow_heif

    (tmp_path / "in/sub").mkdir(parents=True)
    for name, form in {"a.ts": "mpegts", "b.h264": "h264", "sub/c.dat": "mp4"}.items():
        write_video(tmp_path / "in" / name, drifting(7), form)
    pillow_heif.from_pillow(Image.fromarray(scene(0).image)).save(tmp_path / "in/d.heic")
    (tmp_path / "in/sub/run.json").write_text("{}")
    arguments = "--model", sfn_run, "--out", tmp_path / "out", "--labels", "--every", 3, "--objects"
    assert streetseg("predict", tmp_path / "in", *arguments) == 0
    output = capsys.readouterr().out
    assert "Labelled 4 of 4" in output and "run.json" in output
    for name in ("a", "b", "sub/c"):
        assert sorted(os.listdir(tmp_path / "out/labels" / name)) == [
            f"00000{i}.png" for i in (0, 3, 6)
        ]
        rows = (tmp_path / f"out/objects/{name}.jsonl").read_text().splitlines()
        assert [json.loads(row)["frame"] for row in rows] == [0, 3, 6]


def test_an_edit_list_is_not_damage(tmp_path):
    frames, video = read(write_video(tmp_path / "trimmed.mp4", drifting(50), first=-40))
    assert len(frames) == 10 and not video.damage


def test_damage_is_reported_and_the_rest_is_kept(sfn_run, tmp_path, refused):
    clip = write_video(tmp_path / "clip.mp4", drifting(40), movflags="faststart")
    with av.open(clip) as container:
        places = [packet.pos for packet in container.demux()]
    content = bytearray(clip.read_bytes())
    (tmp_path / "short.mp4").write_bytes(content[: places[25]])
    content[places[15] : places[15] + 8] = b"\xff" * 8
    clip.write_bytes(content)
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    message = refused("predict", tmp_path, "--model", sfn_run, "--out", tmp_path / "out")
    assert all(
        text in message for text in ("damaged frame", "cut short at 1.0", "empty.mp4", "loop.jpg")
    )
    assert [len(read(tmp_path / f"out/{name}.mp4")[0]) for name in ("clip", "short")] == [39, 25]


def test_untagged_hd_is_bt709_and_output_is_tagged(sfn_run, tmp_path):
    with av.open(tmp_path / "hd.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=1280, height=720)
        planes = np.repeat(np.uint8([63, 102, 240]), [1280 * 720, 640 * 360, 640 * 360])  # its red
        container.mux(
            stream.encode(av.VideoFrame.from_ndarray(planes.reshape(-1, 1280), "yuv420p"))
        )
        container.mux(stream.encode())
    np.testing.assert_allclose(read(tmp_path / "hd.mp4")[0][0][9, 9], [255, 0, 0], atol=4)
    assert (
        streetseg("predict", tmp_path / "hd.mp4", "--model", sfn_run, "--out", tmp_path / "o") == 0
    )
    with av.open(tmp_path / "o/hd.mp4") as container:
        assert next(container.decode()).colorspace == 1
    expected = next(streetseg_jax.load(sfn_run).stream(tmp_path / "hd.mp4")).overlay()
    assert np.median(np.abs(read(tmp_path / "o/hd.mp4")[0][0] - expected.astype(int)).max(-1)) < 5


@pytest.mark.parametrize(("transfer", "white"), [(16, 148), (18, 191)])
def test_hdr_is_tone_mapped(tmp_path, transfer, white):
    def tag(stream):
        stream.codec_context.color_trc = transfer

    path = write_video(tmp_path / "hdr.mp4", [np.full((48, 64, 3), white, np.uint8)], prepare=tag)
    assert 220 < read(path)[0][0].mean() < 235  # paper white, with room above it


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_display_matrix_is_followed(tmp_path, degrees, mirrored):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    (rgb,), video = read(write_video(tmp_path / "a.mp4", drifting(1), prepare=turn))
    expected = np.rot90(scene(0).image, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(rgb - expected.astype(int)).mean() < 10
    assert float(video.pixel_aspect) == pytest.approx(3 / 4 if degrees % 180 else 4 / 3)
