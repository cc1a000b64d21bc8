"""One contract for every dense network, and the weight importers."""

import jax
import numpy as np
import onnx
import pytest

from streetseg_jax import UserError
from streetseg_jax.config import load_config
from streetseg_jax.data.known import CAMVID
from streetseg_jax.export import onnx_graph, quantization
from streetseg_jax.inference.executor import GraphExecutor
from streetseg_jax.inference.folding import fold
from streetseg_jax.inference.onnx_runtime import OnnxNetwork
from streetseg_jax.inference.openvino_runtime import OpenVinoNetwork
from streetseg_jax.methods.networks import make_network
from streetseg_jax.models import ops, variables
from streetseg_jax.models.alexnet import AlexNet
from streetseg_jax.models.caffe_weights import read_alexnet
from streetseg_jax.models.graph import Node
from streetseg_jax.models.graph_classifier import normalized_adjacency
from streetseg_jax.models.pretrained import import_encoder
from tests.helpers import assert_close, scene

FRAME = scene(0, 45, 70).image


def network_of(spec, **changes):
    overrides = {f"model.{key}": value for key, value in changes.items()}
    return make_network(load_config(spec, overrides).settings.model, CAMVID)


def random_weights(network, frame=FRAME):
    """With batch norms that are far from the identity."""
    rng = np.random.default_rng(0)

    def draw(path, leaf):
        if leaf.ndim > 1:
            return rng.standard_normal(leaf.shape, np.float32) * np.prod(leaf.shape[:-1]) ** -0.5
        return rng.uniform(
            *((0.6, 1.4) if path[-1].key in ("var", "scale") else (-0.3, 0.3)), leaf.shape
        )

    shapes = jax.eval_shape(network.init, jax.random.key(0), frame[None].astype(np.float32))
    return jax.tree.map_with_path(lambda *a: draw(*a).astype(np.float32), shapes)


def test_the_sfn_has_the_papers_size():
    shapes = jax.eval_shape(network_of("sfn").init, jax.random.key(0), np.zeros((1, 32, 32, 3)))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == 12_792_139


@pytest.mark.parametrize(
    ("spec", "changes", "stride"),
    [
        ("sfn:early_merge", {"width": 32, "encoder": "resnet10"}, 4),
        ("sfn:late_merge,graph_classifier", {"width": 16, "encoder": "resnet10"}, 4),
        ("sfn:erf_248,mobilenet", {"width": 16}, 4),
        ("sfn:swiftnet,resnet34", {"width": 16}, 4),
        ("sfn:tapered", {"width": 64, "encoder": "resnet10"}, 4),
        ("sfn:erf_pspnet", {}, 8),
        ("fcn:fcn8s", {"width": 8}, 8),
        ("fcn:fcn32s", {"width": 8}, 32),
    ],
)
def test_every_form_of_a_network_equals_its_module_on_xlas_operations(
    spec, changes, stride, monkeypatch
):
    network = network_of(spec, **changes)
    weights = random_weights(network)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")  # so XLA's own convolutions run
        expected = np.asarray(jax.jit(network.apply)(weights, FRAME[None].astype(np.float32))[0])
    jax.clear_caches()
    assert expected.shape == (-(-45 // stride), -(-70 // stride), 11)
    merged, plain = (
        fold(network.apply(weights, Node("input", (), 3, merge_kernels=m))) for m in (True, False)
    )
    assert_close(GraphExecutor(merged)(FRAME, (64, 96)), expected, 1e-3)
    exported = onnx_graph.float_network(plain)[0]
    onnx.checker.check_model(exported)
    float_form = OnnxNetwork(exported.SerializeToString())
    assert_close(float_form(FRAME), expected, 1e-4)
    assert float_form(FRAME[:1, :1]).shape == (1, 1, 11)
    quantized = quantization.int8_network(plain, quantization.measure_ranges(plain, [FRAME]))
    assert_close(OnnxNetwork(quantized.SerializeToString())(FRAME), expected, 0.15)
    for canvas in ((45, 70), (64, 96)):
        network = OpenVinoNetwork(exported.SerializeToString(), "float32")
        assert_close(network(FRAME, canvas), expected, 1e-3)


def test_doubling_keeps_a_map_in_place_at_odd_sizes():
    x = np.random.default_rng(0).standard_normal((1, 5, 6, 2), np.float32)
    even, odd = (ops.resize_like(x, np.zeros((1, *n, 2)), True) for n in ((10, 12), (9, 11)))
    assert_close(even, jax.image.resize(x, even.shape, "linear"), 1e-5)
    assert_close(odd, even[:, :9, :11], 1e-6)


def test_classes_of_one_group_keep_their_own_rows_in_the_graph():
    adjacency = normalized_adjacency(((1, 0, 0), (1, 1, 1), (1, 1, 1)))
    np.testing.assert_allclose(adjacency, [[1, 0, 0], [0.5, 1, 0.5], [0.5, 0.5, 1]])


def test_a_failed_download_names_the_way_to_train_from_scratch(monkeypatch):
    def fail(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(UserError, match="no route.*--config.model.weights=none"):
        import_encoder("resnet18", "imagenet", {})


def caffe_layers():
    rng = np.random.default_rng(0)
    shapes = {
        "conv1": (96, 3, 11, 11),
        "conv2": (256, 48, 5, 5),
        "conv3": (384, 256, 3, 3),
        "conv4": (384, 192, 3, 3),
        "conv5": (256, 192, 3, 3),
        "fc6": (16, 9216),
        "fc7": (16, 16),
    }
    return {
        name: (
            (rng.normal(size=shape) * (2 / np.prod(shape[1:])) ** 0.5).astype(np.float32),
            rng.random(shape[0], np.float32),
        )
        for name, shape in shapes.items()
    }


def write_onnx_alexnet(path):
    """Caffe's AlexNet up to fc7, on BGR input less the mean."""
    add, x = onnx_graph.Builder(""), "data"
    geometry = {"conv1": (4, 0, 1), "conv2": (1, 2, 2), "conv3": (1, 1, 1)}
    for name, arrays in caffe_layers().items():
        if name.startswith("fc"):
            x = add("Relu", add("Gemm", add("Flatten", x), *arrays, transB=1))
            continue
        stride, pad, groups = geometry.get(name, (1, 1, 2))
        x = add("Relu", add("Conv", x, *arrays, strides=[stride] * 2, pads=[pad] * 4, group=groups))
        if name in ("conv1", "conv2"):
            x = add("LRN", x, size=5, alpha=1e-4, beta=0.75)
        if name in ("conv1", "conv2", "conv5"):
            x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2])
    ends = [("data", onnx_graph.FLOAT, [1, 3, 227, 227])], [(x, onnx_graph.FLOAT, [1, 16])]
    path.write_bytes(add.model(*ends).SerializeToString())
    return path


def field(number, content):
    def varint(n):
        return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)

    return varint(number << 3 | 2) + varint(len(content)) + content


def write_caffemodel(path, numbers=(100, 1, 7)):
    layer, name_field, blob_field = numbers
    with path.open("wb") as file:
        for name, arrays in caffe_layers().items():
            blobs = (field(blob_field, b"\x08\x01" + field(5, a.tobytes())) for a in arrays)
            file.write(field(layer, field(name_field, name.encode()) + b"".join(blobs)))
    return path


def test_imported_alexnet_equals_onnx_runtime(tmp_path):
    from streetseg_jax.inference.onnx_runtime import open_session

    path, rgb = write_onnx_alexnet(tmp_path / "a.onnx"), scene(0, 227, 227).image[None]
    data = (rgb[..., ::-1] - np.float32([104.0, 116.7, 122.7])).transpose(0, 3, 1, 2)
    expected = open_session(path.read_bytes()).run(None, {"data": data})[0]
    weights = variables.nested({f"params/{k}": v for k, v in read_alexnet(path).items()})
    fc7 = jax.jit(AlexNet(16, unpadded=True).apply)(weights, rgb.astype(np.float32))[-1]
    assert_close(fc7[:, 0, 0], expected, 1e-3)


@pytest.mark.parametrize("numbers", [(100, 1, 7), (2, 4, 6)], ids=["new", "old"])
def test_a_caffemodel_holds_the_same_weights(tmp_path, numbers):
    caffe = read_alexnet(write_caffemodel(tmp_path / "a.caffemodel", numbers))
    np.testing.assert_equal(caffe, read_alexnet(write_onnx_alexnet(tmp_path / "a.onnx")))


@pytest.mark.parametrize("name", ["a.onnx", "a.caffemodel"])
def test_a_truncated_or_wrong_weights_file_is_named(tmp_path, name):
    write = write_onnx_alexnet if name == "a.onnx" else write_caffemodel
    path = write(tmp_path / name)
    for content in (path.read_bytes()[:-9000], b"<html>Not found</html>", b""):
        path.write_bytes(content)
        with pytest.raises(UserError, match=name):
            read_alexnet(path)
