"""The train step, the `train` verb, and what it refuses."""

import json
import shutil
import struct

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import streetseg_jax
from streetseg_jax.commands import train as train_command
from streetseg_jax.config import load_config, read_config_file, split_spec
from streetseg_jax.deploy.executor import GraphExecutor
from streetseg_jax.methods.dense import record_graph
from streetseg_jax.methods.loading import read_model
from streetseg_jax.sweeps.trials import expand
from streetseg_jax.training import optimizers
from streetseg_jax.training.loop import Trainer
from streetseg_jax.training.run_directory import RunDirectory
from tests.helpers import (
    TINY_SFN,
    assert_close,
    flags,
    metric_rows,
    read_json,
    save,
    scene,
    streetseg,
)


def command(scenes, run, **changes):
    settings = TINY_SFN | {key.replace("__", "."): value for key, value in changes.items()}
    return "train", "--config", "sfn", "--data", scenes, "--workdir", run, *flags(settings)


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


def test_a_run_records_itself(sfn_run):
    rows, card = metric_rows(sfn_run), read_json(sfn_run / "run.json")
    assert [step for step, _ in rows] == list(range(1, 201)) and rows[-1][1] < rows[0][1] / 2
    assert card["plan"] == {"height": 48, "crop": 48, "batch": 4, "steps": 200}
    assert card["started"]["versions"]["jax"] == jax.__version__ and card["data"]["fingerprint"]
    content, losses = next((sfn_run / "tensorboard").iterdir()).read_bytes(), []
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        losses += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "loss"]
    assert losses == rows
    scores = [json.loads(line) for line in (sfn_run / "metrics.jsonl").read_text().splitlines()]
    best = max(scores, key=lambda row: row.get("val_mean_iou", 0))["step"]
    assert streetseg_jax.load(sfn_run, checkpoint="best").card.step == best


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: shutil.rmtree(data), "no folder"),
        (lambda data: (data / "images/train/f3.png").write_bytes(b"x"), "f3.png"),
        (lambda data: save(data / "masks/val/f1001.png", scene(0).label + 20), "f1001.png"),
        (lambda data: save(data / "masks/train/f5.png", scene(0).label[1:]), "64x47"),
    ],
)
def test_bad_data_is_refused_before_training(data, tmp_path, refused, spoil, cause):
    spoil(data)
    assert cause in refused(*command(data, tmp_path / "run"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--config.train.stpes=3"], "Did you mean 'train.steps'"),
        (["--config.train.steps=many"], "train.steps"),
        (["--config", "sfn:papr"], "Did you mean 'paper'"),
        (["--config.train.accumulate=3"], "3 or 6"),
        (["--config.loss.kind=focal"], "cross_entropy"),
        (["--minutes", 0], "positive"),
    ],
)
def test_bad_settings_are_refused(scenes, tmp_path, refused, arguments, cause):
    assert cause in refused(*command(scenes, tmp_path / "run"), *arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["sfn", "scnn", "fcn"])
def test_every_preset_and_sweep_loads(name):
    module = read_config_file(split_spec(name)[0])
    assert all(load_config(f"{name}:{preset}").method == name for preset in module["PRESETS"])
    assert all(len(expand(name, sweep, {}, False)) > 1 for sweep in module["SWEEPS"])


def test_an_existing_run_is_never_damaged(sfn_copy, data, refused):
    same = command(data, sfn_copy, train__steps=200, train__validations=2)
    card = (sfn_copy / "run.json").read_bytes()
    assert "seed: 0 -> 1" in refused(*same, "--config.seed=1")
    with RunDirectory(sfn_copy).locked():
        assert "Another process" in refused(*same)
    assert "holds files but no run" in refused(*command(data, data))
    save(data / "masks/train/f0.png", scene(1).label)
    assert "data fingerprint" in refused(*same)
    assert (sfn_copy / "run.json").read_bytes() == card and len(metric_rows(sfn_copy)) == 200


def test_a_damaged_checkpoint_falls_back_and_the_run_ends_the_same(
    sfn_run, scenes, tmp_path, capsys
):
    run = shutil.copytree(sfn_run, tmp_path / "läufe [1]" / "a b")
    largest = max((run / "checkpoints/200/weights").rglob("*"), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    assert streetseg(*command(scenes, run, train__steps=200, train__validations=2)) == 0
    output = capsys.readouterr()
    assert "Falling back to step 175" in output.err and "Resuming from step 175" in output.out
    assert metric_rows(run) == metric_rows(sfn_run)
    np.testing.assert_equal(read_model(run).weights, read_model(sfn_run).weights)


@pytest.mark.parametrize("fault", ["not finite", "no room"])
def test_a_fault_stops_the_run_and_keeps_the_last_checkpoint(
    scenes, tmp_path, refused, monkeypatch, fault
):
    step, usage = Trainer.step, shutil.disk_usage(tmp_path)

    def faulty(self, state, batch, number, rate, stop):
        if number == 2 and fault == "no room":
            monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10))
        return step(
            self,
            state,
            batch,
            number,
            np.nan if (number, fault) == (2, "not finite") else rate,
            stop,
        )

    monkeypatch.setattr(Trainer, "step", faulty)
    assert fault in refused(*command(scenes, tmp_path / "run"))
    assert read_model(tmp_path / "run").card.step == 2


def test_minutes_become_steps_that_a_resumed_run_keeps(scenes, tmp_path, monkeypatch, capsys):
    settings = {key: value for key, value in TINY_SFN.items() if key != "train.steps"}
    measure = Trainer.seconds_per_step
    for seconds in (2.0, 1.0):
        monkeypatch.setattr(
            Trainer, "seconds_per_step", lambda *a, s=seconds, **k: measure(*a, **k) and s
        )
        run = train_command.train("sfn", scenes, tmp_path / "run", 0.1, overrides=settings)
        assert read_json(run / "run.json")["plan"]["steps"] == len(metric_rows(run)) == 2
    assert "Resuming from step 2" in capsys.readouterr().out


def test_fine_tuning_matches_classes_by_name(sfn_run, data, tmp_path, refused):
    table = (data / "classes.csv").read_text()
    changed = table.replace("0,sky", "0,Person").replace("9,pedestrian", "9,tram")
    (data / "classes.csv").write_text(changed)
    still = {"train__steps": 1, "optimizer__learning_rate": 1e-9}
    assert streetseg(*command(data, tmp_path / "run", **still), "--init", sfn_run) == 0
    old, new = (
        read_model(p).weights["params/classifier/kernel"] for p in (sfn_run, tmp_path / "run")
    )
    np.testing.assert_allclose(new[..., [0, 1, 10]], old[..., [9, 1, 10]], atol=1e-6)
    assert np.abs(new[..., 9, None] - old).max((0, 1, 2)).min() > 0.01


def test_fine_tuning_takes_the_sources_network(sfn_copy, scenes, tmp_path, refused, capsys):
    settings = {key: value for key, value in TINY_SFN.items() if not key.startswith("model.")}
    start = "train", "--data", scenes, "--init", sfn_copy, *flags(settings)
    other = "--config", "sfn:tapered", "--workdir", tmp_path / "other"
    assert "another network" in refused(*start, *other)
    assert streetseg(*start, "--workdir", tmp_path / "tuned") == 0
    assert read_model(tmp_path / "tuned").card.config["model"]["encoder"] == "tiny"
    shutil.rmtree(sfn_copy)  # resuming does not need the source
    assert streetseg(*start, "--workdir", tmp_path / "tuned") == 0
    assert "Resuming from step 12" in capsys.readouterr().out


def test_the_default_optimizer_learns_in_bfloat16_with_xlas_convolutions(scenes, tmp_path):
    changes = {"train__precision": "bfloat16", "optimizer__kind": "muon", "model__width": 32}
    changes |= {"model__block": "early_merge", "train__steps": 48}
    assert streetseg(*command(scenes, tmp_path, **changes)) == 0
    losses = [loss for _, loss in metric_rows(tmp_path)]
    assert losses[-1] < 0.8 * losses[0]
    stored, rgb = read_model(tmp_path), scene(0).image
    graph = record_graph(stored, merge_kernels=False)
    assert_close(GraphExecutor(graph, jax.numpy.bfloat16)(rgb), GraphExecutor(graph)(rgb), 0.05)


def test_more_training_drops_the_calibration(sfn_copy, scenes):
    shutil.rmtree(sfn_copy / "checkpoints/200")
    assert streetseg("calibrate", "--model", sfn_copy, "--data", scenes, "--miss-rate", 0.3) == 0
    assert streetseg(*command(scenes, sfn_copy, train__steps=200, train__validations=2)) == 0
    assert streetseg_jax.load(sfn_copy).bias is None


def test_muon_flattens_the_singular_values():
    kernel = np.random.default_rng(0).normal(size=(3, 3, 8, 16)) * np.geomspace(1, 30, 16)
    values = np.linalg.svd(optimizers.orthogonalize(np.float32(kernel)).reshape(72, 16))[1]
    assert 0.6 < values.min() / 72**0.5 < values.max() / 72**0.5 < 1.25


@pytest.mark.parametrize("kind", ["muon", "adamw", "adam", "sgd"])
def test_imported_layers_move_at_their_share_of_the_rate(kind):
    params = {"imported": np.ones((4, 4), np.float32), "new": np.ones((4, 4), np.float32)}
    optimizer = optimizers.make_optimizer(kind, 0.0, {"imported": 0.25, "new": 1.0})
    updates = optimizer.update(params, optimizer.init(params), params)[0]
    assert (updates["new"] < 0).all()
    np.testing.assert_allclose(updates["imported"], 0.25 * updates["new"], 1e-6)


def test_schedules():
    cosine = [optimizers.learning_rate(s, 101, 2.0, 0.099, 0.1, 0) for s in (0, 50, 100)]
    assert cosine == pytest.approx([0.2, 1.1, 0.2], 1e-3)
    assert optimizers.learning_rate(25, 100, 1.0, 0, 0, 10) == pytest.approx(0.01)
