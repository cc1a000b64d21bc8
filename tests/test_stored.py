"""Models that released versions wrote still open, and label as they did."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import streetseg_jax
from tests.helpers import metric_rows, read_json, streetseg

FIXTURES = Path(__file__).parent / "fixtures"


def test_format_2():
    """A native file with a curve that acts on request. The labels are for a miss rate of 0.1."""
    folder = FIXTURES / "format-2"
    assert streetseg_jax.load(folder / "sfn.streetseg").bias is None
    model = streetseg_jax.load(folder / "sfn.streetseg", miss_rate=0.1)
    labels = model.predict(FIXTURES / "format-1/scene.png")
    assert (labels == np.asarray(Image.open(folder / "sfn.png"))).mean() > 0.99


@pytest.mark.parametrize("name", ["sfn", "sfn.streetseg", "sfn.onnx", "scnn.streetseg"])
def test_format_1(name):
    folder = FIXTURES / "format-1"
    model = streetseg_jax.load(folder / name)
    labels = model.predict(np.asarray(Image.open(folder / "scene.png")))
    assert (labels == np.asarray(Image.open(folder / f"{name.split('.')[0]}.png"))).mean() > 0.99
    assert model.class_names[9] == "pedestrian" and (model.bias is not None) == name.startswith(
        "sfn"
    )


def test_a_half_finished_format_1_run_ends_as_it_did_then(scenes, tmp_path, capsys, refused):
    """It was stopped at step 3 of 6. `expected.json` has the command and the last three losses."""
    run = shutil.copytree(FIXTURES / "format-1/half-muon", tmp_path / "run")
    expected = read_json(run / "expected.json")
    command = "train", "--data", scenes, "--workdir", run, *expected["flags"]
    assert "seed" in refused(*command, "--config.seed=1")
    assert streetseg(*command) == 0 and "Resuming from step 3" in capsys.readouterr().out
    assert [loss for _, loss in metric_rows(run)[3:]] == pytest.approx(expected["losses"], 2e-3)


def test_a_newer_format_is_refused(tmp_path):
    card = shutil.copytree(FIXTURES / "format-1/sfn", tmp_path / "run") / "run.json"
    card.write_text(card.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(streetseg_jax.UserError, match="newer"):
        streetseg_jax.load(card.parent)
