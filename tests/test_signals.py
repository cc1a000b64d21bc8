"""A run that is killed or stopped resumes to the same weights."""

import random
import signal
import time

import numpy as np
import pytest

from streetseg_jax.storage.models import read_model
from tests.helpers import (
    TINY_SCNN,
    TINY_SFN,
    finish,
    flags,
    metric_rows,
    spawn,
    streetseg,
    wait_for_step,
)


@pytest.mark.parametrize(
    ("config", "settings", "signals"),
    [
        ("sfn", TINY_SFN | {"train.steps": 200, "train.validations": 2}, ["SIGKILL", "SIGINT"]),
        ("scnn", TINY_SCNN, ["SIGTERM", "SIGKILL"]),
    ],
)
def test_resuming_is_bit_for_bit(config, settings, signals, scenes, tmp_path, request):
    whole, run, rng = request.getfixturevalue(f"{config}_run"), tmp_path / "run", random.Random(0)
    command = "--config", config, "--data", scenes, "--workdir", run, *flags(settings)
    interval = settings["train.steps"] // 8
    for saves, name in zip((2, 5), signals, strict=True):
        process = spawn(*command)
        wait_for_step(run, saves * interval, process)  # a save follows this row
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(signal.Signals[name])
        if name == "SIGKILL":
            finish(process, -signal.SIGKILL)
            assert read_model(run).card.step >= (saves - 1) * interval
        else:
            assert "Stopped and saved" in finish(process, 128 + signal.Signals[name])
            assert read_model(run).card.step == len(metric_rows(run))
    assert streetseg(*command) == 0
    assert metric_rows(run) == metric_rows(whole)
    np.testing.assert_equal(read_model(run).weights, read_model(whole).weights)
