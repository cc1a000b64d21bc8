"""Models that released versions wrote still open, and label as they did."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import streetseg_jax
from streetseg_jax.config import differences, load_config
from streetseg_jax.storage.run_directory import RunDirectory
from tests.helpers import TINY_SFN

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("name", ["sfn", "sfn.streetseg", "sfn.onnx", "scnn.streetseg"])
def test_format_1(name):
    folder = FIXTURES / "format-1"
    model = streetseg_jax.load(folder / name)
    labels = model.predict(np.asarray(Image.open(folder / "scene.png")))
    assert (labels == np.asarray(Image.open(folder / f"{name.split('.')[0]}.png"))).mean() > 0.99
    assert model.class_names[9] == "pedestrian" and (model.bias is not None) == name.startswith(
        "sfn"
    )


def test_a_format_1_run_keeps_its_optimizer():
    run = RunDirectory(FIXTURES / "format-1/sfn")
    record, items = run.checkpoints.restore_latest(["weights", "optimizer"])
    assert record.step == run.card().plan.steps and items["optimizer"]


def test_a_format_1_run_matches_the_command_that_started_it():
    started = TINY_SFN | {"train.steps": 200, "train.checkpoint_every": 200}
    stored = RunDirectory(FIXTURES / "format-1/sfn").card().config
    assert differences(stored, load_config("sfn", started)).settings == []


def test_a_newer_format_is_refused(tmp_path):
    card = shutil.copytree(FIXTURES / "format-1/sfn", tmp_path / "run") / "run.json"
    card.write_text(card.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(streetseg_jax.UserError, match="newer"):
        streetseg_jax.load(card.parent)
