"""Which engine runs a model, and that each gives its labels."""

import dataclasses
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import streetseg_jax
from streetseg_jax import UserError
from streetseg_jax.commands.export import export
from streetseg_jax.inference import borders, choice, decision, engines, recorded
from streetseg_jax.inference.engines import Engine
from streetseg_jax.loading import make_predictor
from streetseg_jax.storage.models import read_model
from tests.helpers import read_json, scene, streetseg

FRAMES = [scene(2000).image, scene(2001, 97, 161).image]  # one fills its canvas, and one does not
FORMAT_1 = Path(__file__).parent / "fixtures/format-1"


@pytest.fixture(scope="module")
def ranged(shared, sfn_run, scenes):
    return shared("ranged", lambda path: export(path, sfn_run, scenes, int8=True, allow_loss=True))


@pytest.fixture
def racing(monkeypatch, tmp_path):
    """Small networks race too, with no earlier result at hand."""
    monkeypatch.setattr(recorded, "_SMALL", 0)
    monkeypatch.setattr(choice, "cache_dir", lambda name: tmp_path / name)


@pytest.mark.parametrize(
    ("engine", "precision", "equal"),
    [
        ("onnxruntime", "float32", 0.999),
        ("openvino", "float32", 0.999),
        ("auto", "bfloat16", 0.98),
        ("jax", "bfloat16", 0.98),
        ("onnxruntime", "int8", 0.96),
        ("openvino", "int8", 0.96),
    ],
)
def test_each_engine_gives_the_labels_of_the_exact_one(ranged, engine, precision, equal):
    exact = streetseg_jax.load(ranged, engine="jax", precision="float32")
    model = streetseg_jax.load(ranged, engine=engine, precision=precision)
    for frame in FRAMES:
        assert (model.predict(frame) == exact.predict(frame)).mean() > equal
    assert precision in model.engine and model.engine != exact.engine


def test_the_race_is_run_once_and_reported(ranged, scenes, racing, monkeypatch, tmp_path):
    model = streetseg_jax.load(ranged)
    model.predict(FRAMES[0])
    assert {"float32", "int8"} <= {engine.precision for engine in model.choice.engines}
    monkeypatch.setattr(choice, "race", None)
    assert streetseg("evaluate", "--model", ranged, "--data", scenes, "--out", tmp_path / "e") == 0
    assert read_json(tmp_path / "e/metrics.json")["protocol"]["engine"] == model.engine
    with pytest.raises(TypeError):  # another size has a race of its own
        streetseg_jax.load(ranged, height=64).predict(FRAMES[0])


def test_a_winner_is_final_only_after_a_second_win(racing, monkeypatch):
    runners = [Engine("openvino", "int8"), Engine("onnxruntime", "int8")]
    winners = [runners[1], runners[0], runners[0]]
    monkeypatch.setattr(choice, "race", lambda _, start, __: start(winners[0]) and winners.pop(0))
    monkeypatch.setattr(choice, "_SECOND_RACE", -1)

    def chosen():
        network = choice.Choice(runners).fastest(lambda e: lambda *_: e, "network", lambda _: 0)
        return network(FRAMES[0], (48, 64))

    assert [chosen() for _ in range(5)] == [runners[1], *[runners[0]] * 4]


@pytest.mark.parametrize(
    ("seconds", "floor", "winner", "compiled"),
    [((1, 2, 4), 9, 0, 2), ((3, 2, 4), 1, 1, 3), ((1, 2, 1.1), 1, 2, 3)],
)
def test_a_race_skips_the_hopeless_and_prefers_the_exact(
    seconds, floor, winner, compiled, monkeypatch
):
    runners = [Engine("openvino", "int8"), Engine("onnxruntime", "int8"), engines.EXACT]
    clock, started = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(choice, "_float32_floor", lambda _: floor)

    def start(engine):
        started.append(engine)
        return lambda: clock.__setitem__(0, clock[0] + seconds[runners.index(engine)])

    assert choice.race(runners, start, 1) == runners[winner] and len(started) == compiled


@pytest.mark.parametrize("name", ["sfn", "sfn.streetseg", "sfn.onnx"])
def test_format_1_stays_float32_unless_asked(name, racing):
    model = streetseg_jax.load(FORMAT_1 / name, calibrated=False)
    assert {engine.precision for engine in model.choice.engines} == {"float32"}
    if name != "sfn.onnx":
        half = streetseg_jax.load(FORMAT_1 / name, calibrated=False, precision="bfloat16")
        assert "bfloat16" in half.engine


def test_int8_without_ranges_and_a_missing_engine_are_refused(sfn_run, monkeypatch):
    with pytest.raises(UserError, match="export --int8"):
        streetseg_jax.load(sfn_run, precision="int8")
    monkeypatch.setattr(engines, "is_installed", lambda name: False)
    assert streetseg_jax.load(sfn_run).engine == "JAX float32"
    with pytest.raises(UserError, match="'all' extra"):
        streetseg_jax.load(sfn_run, engine="openvino")


def test_a_calibration_holds_in_every_engine_that_may_run_it(ranged, scenes, racing, tmp_path):
    path = shutil.copy(ranged, tmp_path / "m")
    where = "--model", path, "--data", scenes, "--split", "test"
    assert streetseg("calibrate", *where, "--miss-rate", 0.2, "--plain") == 0
    stored = read_model(path)
    assert {"OpenVINO int8", "ONNX Runtime int8"} <= set(stored.card.calibration.engines)
    for engine in ("openvino", "onnxruntime"):
        flags = "--engine", engine, "--precision", "int8", "--out", tmp_path / engine
        assert streetseg("evaluate", *where, *flags) == 0
        assert read_json(tmp_path / engine / "metrics.json")["protected"]["miss_rate"] <= 0.2

    calibration = dataclasses.replace(stored.card.calibration, engines=())
    unchecked = dataclasses.replace(
        stored, card=dataclasses.replace(stored.card, calibration=calibration)
    )
    assert {engine.precision for engine in make_predictor(unchecked).choice.engines} == {"float32"}
    with pytest.raises(UserError, match="not checked"):
        make_predictor(unchecked, streetseg_jax.Options(precision="int8"))


def test_openvino_loads_no_telemetry(ranged):
    script = f"""
import importlib.util, sys, numpy, streetseg_jax
streetseg_jax.load({str(ranged)!r}, engine="openvino").predict(numpy.zeros((48, 64, 3), "uint8"))
assert "openvino" in sys.modules and importlib.util.find_spec("openvino_telemetry")
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("seed", range(8))
def test_deciding_along_borders_equals_deciding_every_pixel(seed):
    rng = np.random.default_rng(seed)
    coarse, size = rng.integers(1, 20, 2), tuple(rng.integers(1, 200, 2).tolist())
    logits = rng.normal(size=(*coarse, 5)).cumsum(0).cumsum(1).astype(np.float32)
    logits = logits * (seed > 0)  # the first is all ties
    expected = decision.candidates(logits, size, (1, 3)).labels(seed % 3)
    assert (borders.decide(logits, size, (1, 3), seed % 3) == expected).mean() > 0.998
