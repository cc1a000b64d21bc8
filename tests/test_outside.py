"""The user's own network, encoder, loss and data."""

import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import streetseg_jax
from streetseg_jax import losses
from streetseg_jax.commands.train import train
from streetseg_jax.methods.networks import make_encoder
from streetseg_jax.models.sfn import TaperedNetwork
from streetseg_jax.storage.models import read_model
from tests import outside_code
from tests.helpers import TINY_SFN, flags, metric_rows, read_json, scene, streetseg

PLAIN = {key: value for key, value in TINY_SFN.items() if not key.startswith("model.")}


def test_a_flax_network_trains_resumes_and_opens_only_with_trust(
    scenes, tmp_path, monkeypatch, refused
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    shutil.copy(outside_code.__file__, "my_models.py")
    settings = PLAIN | {"model.network": "my_models:Network", "model.network_args.width": 8}
    settings |= {"loss.kind": "my_models:focal", "loss.args.gamma": 1, "train.steps": 40}
    settings |= {"train.validations": 1, "optimizer.learning_rate": 0.02}
    command, run = ("train", "--data", scenes, "--workdir", "run", *flags(settings)), Path("run")
    assert streetseg(*command) == 0
    rows, weights = metric_rows(run), read_model(run).weights
    assert rows[-1][1] < 0.8 * rows[0][1] and weights["batch_stats/BatchNorm_0/mean"].any()
    shutil.rmtree(run / "checkpoints/40")
    assert streetseg(*command) == 0 and metric_rows(run) == rows
    np.testing.assert_equal(read_model(run).weights, weights)

    export = "export", "--model", run, "--trust", "--out"
    assert "recorded graph" in refused(*export, "m.onnx") and streetseg(*export, "m.streetseg") == 0
    del sys.modules["my_models"]
    for model in (run, "m.streetseg"):
        assert "--trust" in refused("evaluate", "--model", model, "--data", scenes)
        assert "--trust" in refused("train", "--init", model, "--data", scenes, "--workdir", "new")
    assert "my_models" not in sys.modules
    calibrate = "calibrate", "--model", "m.streetseg", "--data", scenes, "--miss-rate", 0.3
    assert streetseg(*calibrate, "--trust") == 0
    assert streetseg_jax.load("m.streetseg", trust=True).predict(scene(0).image).shape == (48, 64)

    tune = "train", "--init", run, "--trust", "--data", "my_models:halves", "--workdir", "tuned"
    assert (
        streetseg(*tune, *flags(PLAIN | {"train.steps": 1, "optimizer.learning_rate": 1e-9})) == 0
    )
    tuned = read_model("tuned").weights["params/head/kernel"]
    np.testing.assert_allclose(tuned, weights["params/head/kernel"][..., [0, 3]], atol=1e-6)


def test_python_takes_the_objects_themselves(tmp_path):
    class Local(outside_code.Encoder):
        pass

    settings = TINY_SFN | {"model.encoder": Local(width=4)}
    settings |= {"loss.kind": lambda *a: outside_code.focal(*a), "data.args.count": 5}
    for _ in range(2):
        run = train("sfn", outside_code.halves, tmp_path, overrides=settings)
    assert read_model(run).weights["params/encoder/Conv_0/kernel"].shape == (4, 4, 3, 4)
    assert len(read_json(run / "run.json")["trained_on"]) == 3
    assert streetseg_jax.load(run, trust=True).card.config.model.encoder_args == {"width": 4}


@pytest.mark.parametrize(
    ("key", "name", "cause"),
    [
        ("model.network", "absent_module:Network", "Cannot import"),
        ("model.network", "tests.outside_code:Encoder", "field `classes`"),
        ("loss.kind", "tests.outside_code:mean_only", "one value a pixel"),
    ],
)
def test_a_broken_contract_is_named(scenes, tmp_path, refused, key, name, cause):
    settings = PLAIN | {"model.network": "tests.outside_code:Network", key: name}
    assert cause in refused("train", "--data", scenes, "--workdir", tmp_path, *flags(settings))


def test_a_pixelwise_loss_never_sees_void_and_is_weighed_like_ours():
    rng = np.random.default_rng(0)
    logits, weights = rng.normal(size=(2, 4, 4, 3)), rng.random((2, 4, 4))
    labels, shares = rng.choice([0, 1, 2, 255], (2, 4, 4)).astype(np.uint8), np.array([1, 2, 3.0])
    theirs = optax.softmax_cross_entropy_with_integer_labels
    value, gradient = jax.value_and_grad(losses.pixelwise, 1)(
        theirs, logits, labels, shares, weights
    )
    assert value == pytest.approx(
        float(losses.cross_entropy(logits, labels, shares, weights)), 1e-5
    )
    assert not np.asarray(gradient)[labels == 255].any()


def test_our_layers_and_losses_work_in_a_plain_jit_loop():
    network, example = TaperedNetwork(11, make_encoder("tiny"), 8, (1,)), scene(0, 32, 32)
    rgb = example.image[None].astype(np.float32)

    @jax.jit
    def loss(key):
        logits, changed = network.apply(network.init(key, rgb), rgb, mutable=["batch_stats"])
        return losses.cross_entropy(logits, example.label[None, ::4, ::4]), changed

    value, changed = loss(jax.random.key(0, impl="unsafe_rbg"))
    assert 1 < value < 5 and changed["batch_stats"]["head_bn"]["mean"].any()


@pytest.mark.parametrize("rank", [0, 2])
def test_dinov2_stays_frozen_and_its_adapters_learn(scenes, tmp_path, rank):
    settings = TINY_SFN | {"model.encoder": "dinov2_tiny", "model.encoder_args.rank": rank}
    run = train("sfn", scenes, tmp_path, overrides=settings | {"train.steps": 2})
    stored = read_model(run)
    trained = {name: array for name, array in stored.weights.items() if "/encoder/" in name}
    assert len(trained) == 2 * rank and all(array.any() for array in trained.values())
    assert "frozen/encoder/positions" in stored.assets
    assert streetseg_jax.load(run).predict(scene(0, 45, 61).image).shape == (45, 61)


@pytest.mark.parametrize("key", ["network", "encoder", "backbone"])
def test_no_key_of_a_strangers_card_imports_anything(sfn_copy, key):
    card = read_json(sfn_copy / "run.json")
    card["config"]["model"] |= {"network": "guided", key: "absent_module:run"}
    card["config"]["augment"] = {}
    (sfn_copy / "run.json").write_text(json.dumps(card))
    with pytest.raises(streetseg_jax.UserError, match="--trust"):
        streetseg_jax.load(sfn_copy)
