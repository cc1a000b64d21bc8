"""The CamVid download, tensorflow-datasets, `inspect` and the frame cache."""

import functools
import http.server
import json
import sys
import tarfile
import threading

import numpy as np
import pytest

from streetseg_jax import UserError
from streetseg_jax.data import download
from streetseg_jax.data.augment.crops import CropSampler
from streetseg_jax.data.dataset import Computed
from streetseg_jax.data.sources import open_data
from streetseg_jax.data.survey import FrameCache, survey
from streetseg_jax.settings import Augmentation
from tests.helpers import save, scene, streetseg, write_scenes


def test_camvid_is_downloaded_once_and_checked(tmp_path, monkeypatch):
    folder = tmp_path / "source/CamVid"
    save(folder / "train/a.png", scene(0).image)
    save(folder / "trainannot/a.png", scene(0).label)
    with tarfile.open(tmp_path / "camvid.tar.gz", "w:gz") as archive:
        archive.add(folder.parent, "Tutorial")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("STREETSEG_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("STREETSEG_CAMVID_URL", f"{address}/gone")
        with pytest.raises(UserError, match="Cannot download"):
            open_data("camvid")
        monkeypatch.setenv("STREETSEG_CAMVID_URL", f"{address}/camvid.tar.gz")
        with pytest.raises(UserError, match="checksum"):
            open_data("camvid")
        download.fetch_camvid(download.pixel_checksum(folder))
        server.shutdown()
    np.testing.assert_array_equal(
        open_data("camvid").split("train")[0].load().label, scene(0).label
    )


def test_the_checksum_is_the_real_camvid(real_data):
    assert download.pixel_checksum(real_data / "camvid") == download.CAMVID_PIXELS_SHA256


def sampler_of(dataset, seed=0, megabytes=10):
    frames = FrameCache(dataset.split("train"), megabytes)
    augmentation = Augmentation(0.75, 1.4, True, 1.0, 0.5, 0.5, 0.5, 0.5, 0.5, 0.2)
    found = survey(frames, dataset.labels)
    return CropSampler(frames, found, dataset.labels, 48, 32, augmentation, seed)


def test_tfds_gives_the_same_batches_as_the_folder(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(UserError, match="downloads/manual/street_scenes"):
        open_data("tfds:street_scenes")
    (tmp_path / "downloads/manual").mkdir(parents=True)
    (tmp_path / "downloads/manual/street_scenes").symlink_to(scenes)
    records, folder = open_data("tfds:street_scenes"), open_data(scenes)
    assert records.labels == folder.labels and "tensorflow" not in sys.modules
    ours, theirs = sampler_of(records), sampler_of(folder)
    assert ours.survey.fingerprint == theirs.survey.fingerprint
    for position in range(30):
        np.testing.assert_equal(ours(position), theirs(position))
    with pytest.raises(UserError, match="no prepared data set"):
        open_data("tfds:absent")


def test_a_sample_depends_only_on_the_seed_and_its_position(scenes):
    dataset = open_data(scenes)
    first, uncached, other = (sampler_of(dataset, *a) for a in ((0, 10), (0, 0), (1, 10)))
    samples = [first(position) for position in range(40)]
    for position in reversed(range(40)):
        np.testing.assert_equal(uncached(position), samples[position])
        assert (other(position)["image"] != samples[position]["image"]).any()


def test_the_frame_cache_keeps_only_its_budget():
    loads = []

    def load(seed):
        loads.append(seed)
        return scene(seed)

    entries = [Computed(str(seed), functools.partial(load, seed)) for seed in range(5)]
    cache = FrameCache(entries, 2.5 * 48 * 64 * 4 / 2**20)
    assert [cache[i % 5].name for i in range(10)] == [f"scene_{i % 5}" for i in range(10)]
    assert loads == [0, 1, 2, 3, 4, 2, 3, 4]


def test_inspect_remarks_on_duplicates_and_absent_classes(tmp_path, capsys):
    write_scenes(tmp_path, train=3, val=2)
    save(tmp_path / "images/val/f1000.png", scene(0).image)
    save(tmp_path / "images/val/f1001.png", scene(1).image // 2)
    with (tmp_path / "classes.csv").open("a") as table:
        table.write("11,<b>tram</b>\n")
    assert streetseg("inspect", tmp_path, "--json", "--out", tmp_path / "out") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["splits"] == {"train": 3, "val": 2} and found["classes"][0] == "sky"
    for remark in ("f1000 = f0", "f1001 ~ f1", "<b>tram</b>"):
        assert remark in " ".join(found["remarks"])
    assert "<b>tram" not in (tmp_path / "out/inspect.html").read_text()


def test_inspect_lists_every_fault_at_once(tmp_path, refused):
    write_scenes(tmp_path, train=8)
    images, masks = tmp_path / "images/train", tmp_path / "masks/train"
    (masks / "f0.png").unlink()
    (images / "f1.png").unlink()
    (images / "f2.png").write_bytes(b"no picture")
    save(masks / "f3.png", scene(3).label[:20])
    save(masks / "f4.png", scene(4).label + 30)
    save(masks / "f5.png", scene(5).label, format="JPEG")
    message = refused("inspect", tmp_path)
    assert all(f"f{i}.png" in message for i in range(2, 6)) and "4 fault" in message
    remarks = " ".join(open_data(tmp_path).remarks)
    assert "f0.png" in remarks and "f1.png" in remarks
