"""The train step, the `train` verb, and what it refuses."""

import dataclasses
import itertools
import json
import shutil
import struct
import types

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import streetseg_jax
from streetseg_jax import config
from streetseg_jax.commands import train as train_command
from streetseg_jax.config import ConfigFile, load_config, split_spec
from streetseg_jax.inference.executor import GraphExecutor
from streetseg_jax.methods import method_of
from streetseg_jax.storage.card import Plan
from streetseg_jax.storage.models import read_model
from streetseg_jax.storage.run_directory import RunDirectory
from streetseg_jax.sweeps.trials import expand
from streetseg_jax.training import loop, optimizers, schedule
from streetseg_jax.training.trainer import Trainer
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
    assert card["plan"] == {
        "height": 48,
        "crop": 48,
        "batch": 4,
        "steps": 200,
        "earlier": [],
        "precision": "float32",
    }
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
        (["--config.predict.rule=mle"], "Did you mean 'ml'"),
        (["--config.augment.rare_share=2"], "from 0 to 1"),
        (["--config", "sfn:tapered"], "ignores config.model.block"),
        (["--config.model.dilations=(2,4,8)"], "ignores config.model.dilations"),
        (["--config.model.encoder_args.rank=4"], "encoder_args"),
        (["--config.loss.args.gamma=2"], "loss.args"),
        (["--config.data.args.size=2"], "data.args"),
    ],
)
def test_bad_settings_are_refused(scenes, tmp_path, refused, arguments, cause):
    assert cause in refused(*command(scenes, tmp_path / "run"), *arguments)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["sfn", "scnn", "fcn"])
def test_every_preset_and_sweep_loads(name):
    module = ConfigFile.read(split_spec(name)[0])
    assert all(load_config(f"{name}:{preset}").settings.method == name for preset in module.presets)
    assert all(len(expand(name, sweep, {}, False)) > 1 for sweep in module.sweeps)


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


@pytest.mark.parametrize("factor", [0.5, 2.0])
@pytest.mark.parametrize("change_at", [0.02, 0.5, 0.85])
def test_a_budget_is_kept_when_the_machine_changes_speed(factor, change_at):
    budget, plan, step, seconds = schedule.Budget(600), Plan(8, 8, 1, 1140), 0, 0.0
    while step < plan.steps:
        step, seconds = step + 1, seconds + 0.5 * (factor if seconds > 600 * change_at else 1)
        if (steps := budget.steps_that_fit(plan, step, seconds)) != plan.steps:
            plan = schedule.with_length(plan, step, steps)
    assert 0.92 < seconds / 600 < 1.05 and len(plan.earlier) < 30
    settings = load_config("sfn").settings.optimizer
    rates = np.array([schedule.learning_rate(settings, plan, n) for n in range(plan.steps)])
    assert (np.diff(rates[40:]) / rates.max() > -0.03).all() and (np.diff(rates[40:]) <= 0).all()
    assert rates[-1] == pytest.approx(settings.learning_rate * settings.final_rate)
    assert sum(schedule.validates(plan, 4, n + 1) for n in range(plan.steps)) == 4


def test_a_resume_replays_the_changes_of_length(scenes, tmp_path, monkeypatch, capsys):
    settings = {key: value for key, value in TINY_SFN.items() if key != "train.steps"}
    settings["train.checkpoint_every"], clock = 20, itertools.count(0, 0.1)
    measure = Trainer.seconds_per_step
    monkeypatch.setattr(Trainer, "seconds_per_step", lambda *a, **k: measure(*a, **k) and 0.05)
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(perf_counter=lambda: next(clock)))
    run = train_command.train("sfn", scenes, tmp_path / "run", 0.06, overrides=settings)
    plan, rows = read_json(run / "run.json")["plan"], metric_rows(run)
    assert plan["earlier"][0][1] == 68 and 33 <= plan["steps"] == len(rows) <= 39
    shutil.rmtree(run / "checkpoints")
    train_command.train("sfn", scenes, run, 0.06, overrides=settings)
    assert "Resuming from step 0" in capsys.readouterr().out and metric_rows(run) == rows


def test_a_minimal_config_keeps_the_presets(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config(): return ConfigDict({'method': 'sfn', 'train': {'batch': 2}})"
    )
    train = load_config(f"{path}:resnet34", generated=True).settings.train
    assert (train.batch, train.steps) == (2, 240)
    assert len(expand(str(path), "table1", {}, False)) == 12


def test_a_run_resumes_after_defaults_and_presets_change(
    sfn_copy, scenes, tmp_path, monkeypatch, capsys
):
    folder = shutil.copytree(config.packaged_folder(), tmp_path / "configs")
    (folder / "sfn.py").write_text(
        (folder / "sfn.py").read_text().replace('"dice": 3.0', '"dice": 1.0')
    )
    monkeypatch.setattr(config, "packaged_folder", lambda: folder)
    rows = metric_rows(sfn_copy)
    shutil.rmtree(sfn_copy / "checkpoints/200")
    assert streetseg(*command(scenes, sfn_copy, train__steps=200, train__validations=2)) == 0
    assert "Resuming from step 175" in capsys.readouterr().out and metric_rows(sfn_copy) == rows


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
    assert "another network" in refused(*start, *other, "--config", "sfn:paper,early_merge")
    assert streetseg(*start, "--workdir", tmp_path / "tuned") == 0
    assert read_model(tmp_path / "tuned").card.config.model.encoder == "tiny"
    shutil.rmtree(sfn_copy)  # resuming does not need the source
    assert streetseg(*start, "--workdir", tmp_path / "tuned") == 0
    assert "Resuming from step 12" in capsys.readouterr().out


def test_the_default_optimizer_learns_in_bfloat16(scenes, tmp_path):
    changes = {"train__precision": "bfloat16", "optimizer__kind": "muon", "model__width": 32}
    changes |= {"model__block": "early_merge", "train__steps": 48}
    assert streetseg(*command(scenes, tmp_path, **changes)) == 0
    losses = [loss for _, loss in metric_rows(tmp_path)]
    assert losses[-1] < 0.8 * losses[0]
    stored, rgb = read_model(tmp_path), scene(0).image
    assert stored.card.plan.precision == "bfloat16"
    graph = method_of(stored.card.config).record_graph(stored)
    assert_close(GraphExecutor(graph, "bfloat16")(rgb), GraphExecutor(graph)(rgb), 0.05)


def test_more_training_drops_the_calibration(sfn_copy, scenes):
    shutil.rmtree(sfn_copy / "checkpoints/200")
    assert streetseg("calibrate", "--model", sfn_copy, "--data", scenes, "--miss-rate", 0.3) == 0
    assert streetseg(*command(scenes, sfn_copy, train__steps=200, train__validations=2)) == 0
    assert streetseg_jax.load(sfn_copy).bias is None


def test_muon_flattens_the_singular_values():
    kernel = np.random.default_rng(0).normal(size=(3, 3, 8, 16)) * np.geomspace(1, 30, 16)
    values = np.linalg.svd(optimizers.orthogonalize(np.float32(kernel)).reshape(72, 16))[1]
    assert 0.6 < values.min() / 72**0.5 < values.max() / 72**0.5 < 1.25


def first_updates(imported=True, width=32, **changes):
    kernel = np.random.default_rng(0).standard_normal((32, width), np.float32)
    settings = dataclasses.replace(load_config("sfn").settings.optimizer, weight_decay=0, **changes)
    optimizer, params = (
        optimizers.make_optimizer(settings, imported),
        {"encoder": kernel, "new": kernel},
    )
    updates = optimizer.update(params, optimizer.init(params), params)[0]
    assert all(np.vdot(update, kernel) < 0 for update in updates.values())
    return updates


@pytest.mark.parametrize("kind", ["adamw", "adam", "sgd"])
def test_imported_layers_move_at_their_share_of_the_rate(kind):
    updates = first_updates(kind=kind, pretrained_rate=0.25)
    np.testing.assert_allclose(updates["encoder"], 0.25 * updates["new"], 1e-6)


@pytest.mark.parametrize(("rate", "width"), [(0.25, 32), (1.0, 32), (0.25, 320)])
def test_muon_takes_the_new_layers_whatever_their_width_and_the_rate(rate, width):
    updates = first_updates(width=width, pretrained_rate=rate)
    np.testing.assert_allclose(np.abs(updates["encoder"]), rate, 1e-2)  # Adam's first step
    assert np.abs(updates["new"]).std() > 0.1


def test_the_first_kernel_has_its_own_share_and_muon_can_take_every_hidden_one():
    rng, settings = np.random.default_rng(0), load_config("fcn:distilled").settings.optimizer
    first, hidden = (rng.standard_normal(shape, np.float32) for shape in ((3, 8), (32, 320)))
    params = {"encoder": {"conv1": {"kernel": first}, "conv3": {"kernel": hidden}}}
    optimizer = optimizers.make_optimizer(dataclasses.replace(settings, weight_decay=0), False)
    updates = optimizer.update(params, optimizer.init(params), params)[0]["encoder"]
    np.testing.assert_allclose(np.abs(updates["conv1"]["kernel"]), 1 / 64, 1e-2)
    assert np.abs(updates["conv3"]["kernel"]).std() > 0.1


def test_schedules():
    settings = load_config("sfn").settings.optimizer
    settings = dataclasses.replace(settings, learning_rate=2.0, warmup=0.099, final_rate=0.1)
    plan = Plan(8, 8, 1, 101)
    cosine = [schedule.learning_rate(settings, plan, step) for step in (0, 50, 100)]
    assert cosine == pytest.approx([0.2, 1.1, 0.2], 1e-3)
    drops = dataclasses.replace(settings, drop_every=10)
    assert schedule.learning_rate(drops, plan, 25) == pytest.approx(0.02)
