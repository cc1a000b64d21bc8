"""What accelerators run, emulated on the CPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import streetseg_jax
from streetseg_jax import UserError, hosts
from streetseg_jax.commands.export import export
from streetseg_jax.inference.batching import Batcher
from streetseg_jax.sweeps.processes import only
from streetseg_jax.training.trainer import Outcome, Trainer
from tests.helpers import TINY_SFN, flags, metric_rows, scene, streetseg

FRAMES = [scene(2000 + i, 97, 161).image for i in range(12)]


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.clear_caches()
    yield
    jax.clear_caches()


def test_prediction_stays_on_the_device_and_exports_pass(sfn_run, tmp_path, request):
    expected = streetseg_jax.load(sfn_run, bias=2).predict(FRAMES)
    request.getfixturevalue("accelerator")
    model = streetseg_jax.load(sfn_run, bias=2)
    assert model.engine == "JAX bfloat16 on an accelerator"
    result = model.label(FRAMES[0])
    assert isinstance(result.scores, jax.Array) and "logits" not in vars(result)
    assert isinstance(result.logits, np.ndarray)
    assert (model.predict(FRAMES) == expected).mean() > 0.98
    assert (model.candidates(result.scores, (97, 161)).labels(2) == result.labels).all()
    export(tmp_path / "m.onnx", sfn_run)
    assert (tmp_path / "m.onnx").exists()


def test_frames_that_wait_share_a_batch():
    calls, busy, go = [], threading.Event(), threading.Event()

    def run(key, items):
        calls.append((key, len(items)))
        busy.set()
        go.wait()
        return [10 * item for item in items]

    batcher = Batcher(run, 8)
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(batcher, "a", 0)]
        busy.wait()
        futures += [pool.submit(batcher, "ab"[n == 7], n) for n in range(1, 8)]
        while len(batcher._waiting) < 7:
            go.wait(0.001)
        go.set()
    assert [future.result() for future in futures] == list(range(0, 80, 10))
    assert sorted(calls) == [("a", 1), ("a", 8), ("b", 1)]


def test_training_starts_a_step_before_it_reads_the_last(
    scenes, tmp_path, accelerator, monkeypatch
):
    events, step, read = [], Trainer.step, Outcome.read

    def stepping(self, state, batch, *others):
        events.append("step" if isinstance(batch["image"], jax.Array) else "not prefetched")
        return step(self, state, batch, *others)

    monkeypatch.setattr(Trainer, "step", stepping)
    monkeypatch.setattr(Outcome, "read", lambda self: events.append("read") or read(self))
    settings = flags(TINY_SFN | {"train.checkpoint_every": 99})
    assert streetseg("train", "--data", scenes, "--workdir", tmp_path, *settings) == 0
    assert events == ["step", *["step", "read"] * 11, "read"]
    rows = metric_rows(tmp_path)
    assert [number for number, _ in rows] == list(range(1, 13)) and rows[-1][1] < rows[0][1]


@pytest.mark.parametrize(
    ("variables", "arguments", "expected"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, (None, None, None), [0, 1, 2, 3]),
        ({"SLURM_STEP_TASKS_PER_NODE": "4,2", "SLURM_LOCALID": "1"}, (None, None, None), [2, 3]),
        (
            {"SLURM_STEP_TASKS_PER_NODE": "2(x2)", "SLURM_GPUS_PER_TASK": "4"},
            [None] * 3,
            [0, 1, 2, 3],
        ),
        ({}, ("127.0.0.1:1", 4, 2), [2]),
        ({}, ("head:1", 4, 2), [0, 1, 2, 3]),
        ({}, ("head:1", 4, 2, ["1", "3"]), [1, 3]),
    ],
)
def test_processes_on_a_host_divide_its_gpus(variables, arguments, expected, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **more: calls.append(more))
    for name, value in (
        variables | {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "SLURM_NODEID": "1"}
    ).items():
        monkeypatch.setenv(name, value)
    hosts.join(*arguments)
    assert calls[0]["local_device_ids"] == expected


def test_a_sweep_counts_within_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    assert [only(device)["CUDA_VISIBLE_DEVICES"] for device in "01"] == ["2", "3"]
    with pytest.raises(UserError, match="2,3"):
        only("2")
