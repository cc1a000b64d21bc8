"""Several devices, several hosts, and accumulated parts."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

from streetseg_jax import losses
from streetseg_jax.models.layers import AXIS, BatchNorm, Conv
from streetseg_jax.storage.models import read_model
from streetseg_jax.training import parallel
from streetseg_jax.training.step import Task, TrainState, gradients
from tests.helpers import (
    TINY_SFN,
    assert_close,
    finish,
    flags,
    metric_rows,
    read_json,
    spawn,
    streetseg,
    wait_for_step,
)


def test_four_devices_give_one_devices_loss_and_gradients():
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    command, root = [sys.executable, "-m", "tests.devices_check"], Path(__file__).parent.parent
    errors = json.loads(subprocess.check_output(command, env=environment, cwd=root))
    assert max(errors.values()) < 1e-4, errors


def test_accumulated_parts_with_frozen_batch_norm_equal_the_whole_batch():
    network, rng = nn.Sequential([Conv(4), BatchNorm(), Conv(3)]), np.random.default_rng(0)
    images, labels = rng.random((4, 5, 5, 3), np.float32), rng.integers(0, 3, (4, 5, 5))
    task = Task(
        network, lambda f, b: losses.cross_entropy(f(b["image"]), b["label"], axis_name=AXIS), dict
    )
    weights = network.init(jax.random.key(0), images)
    state = TrainState(weights.pop("params"), weights, ())
    step = parallel.on_all_devices(lambda s, b: gradients(task, s, b, jax.random.key(0), True))

    def run(parts):
        def sample(position):
            return {"image": images[position], "label": labels[position]}

        return parallel.to_host(step(state, parallel.local_batch(sample, 0, 4, parts)))

    assert_close(run(2), run(1), 1e-5)
    assert_close(run(2)[2], state.collections, 0)


def two_hosts(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2
    return [spawn(*arguments, *cluster, "--process-id", i, devices=2) for i in (0, 1)]


def test_two_hosts_equal_four_devices_survive_a_kill_and_resume_on_one(scenes, tmp_path):
    def command(name):
        settings = TINY_SFN | {"train.steps": 10, "optimizer.kind": "sgd"}
        settings |= {"optimizer.learning_rate": 1e-4}
        return "train", "--data", scenes, "--workdir", tmp_path / name, *flags(settings)

    first, second = two_hosts(*command("hosts"))
    wait_for_step(tmp_path / "hosts", 5, first)
    second.kill()
    second.communicate()
    finish(spawn(*command("devices"), devices=4))
    first.communicate(timeout=120)
    assert first.returncode
    outputs = [finish(process) for process in two_hosts(*command("hosts"))]
    assert "Resuming from step" in outputs[0] and "Resuming" not in outputs[1]

    hosts, devices = tmp_path / "hosts", tmp_path / "devices"
    np.testing.assert_allclose(metric_rows(hosts), metric_rows(devices), 1e-4)
    weights = read_model(hosts).weights
    for name, array in read_model(devices).weights.items():
        np.testing.assert_allclose(weights[name], array, atol=1e-4)
    ours, theirs = (
        np.array(read_json(run / "eval/metrics.json")["confusion"]) for run in (hosts, devices)
    )
    assert (ours.sum(1) == theirs.sum(1)).all() and np.abs(ours - theirs).sum() <= 1e-3 * ours.sum()

    expected = metric_rows(devices)
    shutil.rmtree(devices / "checkpoints/10")
    assert streetseg(*command("devices")) == 0
    assert metric_rows(devices)[-1] == pytest.approx(expected[-1], rel=1e-4)
