"""Exported files keep a model's behaviour."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import streetseg_jax
from streetseg_jax.commands.export import export
from streetseg_jax.inference.openvino_runtime import openvino_core
from streetseg_jax.inference.options import Options
from streetseg_jax.storage import native
from tests.helpers import assert_close, scene, streetseg

FRAMES = np.stack([scene(2000 + i, 97, 131).image for i in range(4)])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("m.streetseg", {}),
        ("m.onnx", {}),
        ("m.onnx", {"rule": "ml", "softening": 0.9}),
        ("m.onnx", {"bias": 4, "spread": "everywhere"}),
    ],
)
def test_a_float_file_labels_as_its_run(sfn_run, tmp_path, name, options):
    export(tmp_path / name, sfn_run, options=Options(**options))
    run, file = streetseg_jax.load(sfn_run, **options), streetseg_jax.load(tmp_path / name)
    assert_close(file.probabilities(FRAMES), run.probabilities(FRAMES), 1e-3)
    assert (file.predict(FRAMES) == run.predict(FRAMES)).mean() > 0.9999


def test_a_calibrated_onnx_file_runs_in_plain_onnx_runtime(sfn_copy, scenes, tmp_path):
    def calibrate(model):
        assert streetseg("calibrate", "--model", model, "--data", scenes, "--split", "test") == 0

    before, after = tmp_path / "before.onnx", tmp_path / "after.onnx"
    export(after, sfn_copy)
    calibrate(after)
    calibrate(sfn_copy)
    export(before, sfn_copy)
    run = streetseg_jax.load(sfn_copy)
    for path in (before, after):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        labels = session.run(["labels"], {"image": FRAMES})[0]
        assert (labels == run.predict(FRAMES)).mean() > 0.995
        assert json.loads(session.get_modelmeta().custom_metadata_map["classes"])[0] == "sky"
    assert (labels == streetseg_jax.load(sfn_copy, calibrated=False).predict(FRAMES)).mean() < 0.99


@pytest.mark.parametrize("name", ["m.onnx", "m.streetseg"])
def test_int8_is_small_and_checked(sfn_run, scenes, tmp_path, name, refused):
    assert "--data" in refused("export", "--model", sfn_run, "--out", tmp_path / name, "--int8")
    result = export(tmp_path / name, sfn_run, scenes, int8=True, allow_loss=True)
    assert 0 < result["pixels_changed"] < 0.05 and (tmp_path / name).stat().st_size < 1.2e6


def test_a_file_that_loses_accuracy_is_not_written(sfn_run, scenes, tmp_path, refused, monkeypatch):
    def spoil(weights, _):
        return weights | {"params/classifier/kernel": -weights["params/classifier/kernel"]}

    monkeypatch.setattr(native, "shrink", spoil)
    command = "export", "--model", sfn_run, "--out", tmp_path / "m"
    assert "scores differ" in refused(*command)
    assert "--allow-loss" in refused(*command, "--int8", "--data", scenes)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["notes.txt", "other.onnx"])
def test_other_files_are_neither_replaced_nor_opened(sfn_run, tmp_path, name, refused):
    path = tmp_path / name
    path.write_text("mine")
    assert "did not write it" in refused("export", "--model", sfn_run, "--out", path)
    assert "not a streetseg model" in refused("benchmark", "--model", path)
    assert path.read_text() == "mine"


def test_another_model_and_a_calibration_are_not_lost(sfn_run, scenes, tmp_path, refused):
    path = tmp_path / "mine.streetseg"
    export(path, sfn_run)
    assert streetseg("calibrate", "--model", path, "--data", scenes, "--miss-rate", 0.3) == 0
    bias = streetseg_jax.load(path).bias
    assert "--overwrite" in refused("export", "--out", path)
    export(path, sfn_run)
    assert streetseg_jax.load(path).bias == bias is not None
    assert (
        streetseg("export", "--out", path, "--model", sfn_run, "--checkpoint", 175, "--overwrite")
        == 0
    )
    assert streetseg_jax.load(path).card.step == 175


def test_onnx_at_another_height(sfn_run, tmp_path):
    export(tmp_path / "m.onnx", sfn_run, options=Options(height=203))
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx", providers=["CPUExecutionProvider"])
    expected = streetseg_jax.load(sfn_run, height=203).predict(FRAMES)
    assert (session.run(["labels"], {"image": FRAMES})[0] == expected).mean() > 0.99


# Of the operators that TensorRT's ONNX parser documents.
TENSORRT = set(
    "Add And ArgMax AveragePool BatchNormalization Cast Clip Concat Conv DequantizeLinear Div "
    "Floor Gather GreaterOrEqual Identity Less LRN MatMul MaxPool Min Mul QuantizeLinear Range "
    "ReduceMax ReduceSum Relu Resize Shape Slice Sub Transpose Unsqueeze".split()
)


@pytest.mark.parametrize(("int8", "equal"), [(False, 0.998), (True, 0.96)])
def test_a_fixed_size_file_suits_tensorrt_and_openvino(sfn_run, scenes, tmp_path, int8, equal):
    path, options = tmp_path / "m.onnx", Options(bias=2)
    export(path, sfn_run, scenes, int8, allow_loss=True, options=options, size=(131, 97))
    where = "--model", path, "--data", scenes, "--split", "test"
    assert streetseg("calibrate", *where, "--miss-rate", 0.3) == 0  # which writes it again
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    assert {node.op_type for node in graph.node} <= TENSORRT
    assert "antialias" not in {a.name for node in graph.node for a in node.attribute}
    types = {value.type.tensor_type.elem_type for value in graph.value_info}
    assert onnx.TensorProto.UINT8 not in types | {t.data_type for t in graph.initializer}
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if "uantize" in node.op_type]
    assert bool(zeros) == int8 and all(z.dtype == np.int8 and not z.any() for z in zeros)

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert session.get_inputs()[0].shape == [1, 97, 131, 3]
    labels = session.run(["labels"], {"image": FRAMES[:1]})[0]
    compiled = openvino_core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert (compiled(FRAMES[:1])["labels"] == labels).mean() > equal
    model = streetseg_jax.load(path)
    assert (model.predict(FRAMES[0]) == labels[0]).mean() > equal
    assert model.predict(scene(0).image).shape == (48, 64)
