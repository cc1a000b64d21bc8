"""`predict`, `load` and `benchmark`."""

import json
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pytest
from PIL import Image

import streetseg_jax
from tests.helpers import save, scene, streetseg


@pytest.fixture(scope="module")
def model(sfn_run):
    return streetseg_jax.load(sfn_run)


@pytest.mark.parametrize("size", [(1, 1), (3, 5000), (301, 7), (97, 131)])
def test_any_size_works(model, size):
    labels = model.predict(np.zeros((*size, 3), np.uint8))
    assert labels.shape == size and labels.dtype == np.uint8 and labels.max() < 11


def test_a_frame_is_scaled_to_the_working_height(model):
    large = scene(2000, 480, 640)
    assert (model.predict(large.image) == large.label).mean() > 0.7


def test_batches_and_wrong_arrays(model):
    frames = np.stack([scene(i).image for i in range(3)])
    np.testing.assert_array_equal(model.predict(frames), [model.predict(f) for f in frames])
    with pytest.raises(streetseg_jax.UserError, match="uint8 RGB"):
        model.predict(frames[0] / 255)


def test_many_sizes_share_one_compilation(model, caplog):
    model.predict(np.zeros((100, 110, 3), np.uint8))
    with jax.log_compiles():
        for width in range(221, 260, 4):
            model.predict(np.zeros((width - 30, width, 3), np.uint8))
    assert "Compiling" not in caplog.text


def test_folders_are_kept_and_namesakes_do_not_collide(sfn_run, model, tmp_path):
    names = "a/x.png", "a/x.bmp", "a/deep/x.png", "b/x.png"
    for seed, name in enumerate(names):
        save(tmp_path / name, scene(seed).image)
    out = tmp_path / "out"
    assert (
        streetseg("predict", tmp_path / "a", tmp_path / "b", "--model", sfn_run, "--out", out) == 0
    )
    written = [Image.open(path) for path in (out / "labels").rglob("*.png")]
    assert {image.mode for image in written} == {"P"} and (out / "overlays/deep/x.jpg").exists()
    expected = [model.predict(scene(seed).image).tobytes() for seed in range(4)]
    assert sorted(image.tobytes() for image in written) == sorted(expected)


def test_a_broken_file_is_reported_after_the_rest(sfn_run, tmp_path, refused):
    save(tmp_path / "in/good.jpg", scene(0).image)
    (tmp_path / "in/bad.jpg").write_bytes(b"")
    assert "bad.jpg" in refused("predict", tmp_path / "in", "--model", sfn_run, "--out", tmp_path)
    assert (tmp_path / "labels/good.png").exists()


def test_only_its_own_files_are_replaced(sfn_run, tmp_path, refused):
    save(tmp_path / "images/a.png", scene(0).image)
    mask = save(tmp_path / "labels/a.png", scene(0).label)
    content, command = mask.read_bytes(), ("predict", tmp_path / "images", "--model", sfn_run)
    assert "did not write it" in refused(*command, "--out", tmp_path)
    assert mask.read_bytes() == content
    assert [streetseg(*command, "--out", tmp_path / "images") for _ in range(2)] == [0, 0]
    assert len(list((tmp_path / "images").rglob("*.png"))) == 2


def test_host_code_imports_without_jax():
    modules = "cli data.folders data.footage evaluation.report.single recall.calibration"
    modules += " superpixels.retrieval"
    imports = "".join(f"import streetseg_jax.{name}; " for name in modules.split())
    check = "import sys; sys.exit(bool({'jax', 'torch', 'tensorflow'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", imports + check], check=False).returncode == 0


def test_benchmark_reports_its_stages(scnn_run, capsys):
    arguments = "--model", scnn_run, "--size", "64x48", "--repeats", 1, "--batch", 2, "--json"
    assert streetseg("benchmark", *arguments) == 0
    result = json.loads(capsys.readouterr().out)
    assert {"SLIC", "network", "retrieval", "MRF"} < set(result["latency_ms"])
    assert result["network_size"] == "256x256" and result["hardware"]["cpu"]


def test_a_folder_never_mixes_or_loses_outputs(sfn_run, scnn_run, tmp_path, refused):
    for seed, name in enumerate(("day1/a", "day1/b", "day2/a", "day3/c")):
        save(tmp_path / f"{name}.png", scene(seed).image)
    out = tmp_path / "out"

    def command(day, model=sfn_run):
        return "predict", tmp_path / day, "--model", model, "--out", out

    assert streetseg(*command("day1"), "--objects") == streetseg(*command("day1")) == 0
    first = (out / "labels/a.png").read_bytes()
    assert "--overwrite" in refused(*command("day2"))
    assert "another model's" in refused(*command("day3", scnn_run))
    assert (out / "labels/a.png").read_bytes() == first and (out / "objects/a.json").exists()
    assert streetseg(*command("day2"), "--overwrite") == 0
    assert (out / "labels/a.png").read_bytes() != first
    assert [path.name for path in (out / "objects").iterdir()] == ["b.json"]
    assert streetseg(*command("day1"), "--overwrite") == streetseg(*command("day1", scnn_run)) == 0
    assert not list((out / "objects").iterdir())
    assert (out / "classes.csv").read_text().startswith("id,name,r,g,b\n0,sky,")


def test_a_damaged_trace_is_made_again(sfn_run, model, tmp_path, monkeypatch):
    monkeypatch.setenv("STREETSEG_CACHE", str(tmp_path))
    for _ in range(2):
        np.testing.assert_array_equal(
            streetseg_jax.load(sfn_run).predict(scene(0).image), model.predict(scene(0).image)
        )
        for path in (tmp_path / "traced").iterdir():
            path.write_bytes(path.read_bytes()[:500])


def test_a_forked_child_is_refused_and_does_not_hang(model, monkeypatch):
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(streetseg_jax.UserError, match="spawn"):
        model.predict(scene(0).image)


def test_probabilities_need_little_more_room_than_their_own(model):
    rgb = scene(0, 600, 800).image
    model.predict(rgb)
    tracemalloc.start()
    size = model.probabilities(rgb).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * size
