"""Our networks and importers against descriptions that share no code with them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

from streetseg_jax import UserError
from streetseg_jax.methods.networks import make_encoder
from streetseg_jax.models import pretrained, variables
from streetseg_jax.models.layers import Conv
from tests.helpers import assert_close, scene
from tests.test_models import network_of, random_weights


def reference_sfn(weights, rgb):
    """The paper's SFN on a ResNet of one block a stage, in XLA's plain operations."""
    w = variables.flat(weights)

    def conv(x, name, stride=1):
        kernel = w[f"params/{name}"]
        padding = [(k // 2,) * 2 for k in kernel.shape[:2]]
        numbers = "NHWC", "HWIO", "NHWC"
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, numbers)

    def norm(x, name):
        mean, variance = w[f"batch_stats/{name}/mean"], w[f"batch_stats/{name}/var"]
        return (x - mean) / np.sqrt(variance + 1e-5) * w[f"params/{name}/scale"] + w[
            f"params/{name}/bias"
        ]

    def unit(x, name):
        return conv(nn.relu(norm(x, f"{name}_bn")), f"{name}/kernel")

    def resized(x, height, width):
        return jax.image.resize(x, (1, height, width, x.shape[-1]), "linear")

    x = (rgb / 255 - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    x = nn.relu(norm(conv(x, "encoder/conv1/kernel", 2), "encoder/bn1"))
    x, skips = nn.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2), []
    for stage, stride in enumerate((1, 2, 2, 2), 1):
        name, x = f"encoder/layer{stage}_0_", nn.relu(x)
        y = nn.relu(norm(conv(x, name + "conv1/kernel", stride), name + "bn1"))
        if stride > 1:
            x = norm(conv(x, name + "downsample_0/kernel", stride), name + "downsample_1")
        skips.append(x := x + norm(conv(y, name + "conv2/kernel"), name + "bn2"))
    x = unit(skips.pop(), "pyramid/reduce")
    pooled = (nn.avg_pool(x, *[(2 // n, 4 // n)] * 2) for n in (2, 1))
    grids = [resized(unit(p, f"pyramid/grid{p.shape[1]}"), 2, 4) for p in pooled]
    x = nn.relu(norm(unit(jnp.concatenate([x, *grids], -1), "pyramid/fuse"), "pyramid/out_bn"))
    for level, skip in enumerate(reversed(skips)):
        name, up = f"decoder{level}/", resized(x, 2 * x.shape[1], 2 * x.shape[2])
        x = unit(skip, name + "lateral") + up[:, : skip.shape[1], : skip.shape[2]]
        x, wide = nn.relu(norm(x, name + "merge_bn")), name + "global_convolution/"
        x = unit(x + sum(conv(conv(x, f"{wide}{p}1"), f"{wide}{p}2") for p in "ab"), name + "blend")
    return conv(nn.relu(norm(x, "head_bn")), "classifier/kernel") + w["params/classifier/bias"]


def test_the_sfn_is_the_papers_and_aligned_at_an_odd_size():
    network = network_of("sfn", encoder="tiny", width=16, grids=(2, 1))
    weights, rgb = random_weights(network), np.float32(scene(0, 45, 100).image[None])
    expected = jax.jit(lambda x: reference_sfn(weights, x))(rgb)
    assert_close(jax.jit(network.apply)(weights, rgb), expected, 1e-3)


@pytest.mark.parametrize("size", [(2, 2), (4, 3)])
def test_an_even_kernel_acts_as_flaxs(size):
    x, ours = np.float32(scene(0, 9, 10).image[None]), Conv(4, size)
    weights = ours.init(jax.random.key(0), x)
    results = (
        jax.value_and_grad(lambda w, m=module: jnp.sin(m.apply(w, x / 255)).sum())(weights)
        for module in (ours, nn.Conv(4, size, use_bias=False))
    )
    assert_close(*results, 1e-4)


def checkpoint(layers):
    """Tensors for (convolution, its batch norm, PyTorch's shape), as timm's files name them."""
    rng, tensors = np.random.default_rng(0), {}
    for conv, norm, shape in layers:
        tensors[f"{conv}.weight"] = rng.random(shape, np.float32)
        for leaf in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{leaf}"] = rng.random(shape[0], np.float32)
        tensors[f"{norm}.num_batches_tracked"] = np.array(1)
    return tensors


def resnet_layers(depths, expansion):
    yield "conv1", "bn1", (64, 3, 7, 7)
    inputs = 64
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, n = f"layer{stage + 1}.{block}.", 64 << stage
            shapes = [(n, inputs, 3, 3), (n, n, 3, 3)]
            shapes = [(n, inputs, 1, 1), shapes[1], (4 * n, n, 1, 1)] if expansion > 1 else shapes
            yield from ((f"{name}conv{i}", f"{name}bn{i}", s) for i, s in enumerate(shapes, 1))
            if inputs != n * expansion:
                yield name + "downsample.0", name + "downsample.1", (n * expansion, inputs, 1, 1)
            inputs = n * expansion


def mobilenet_layers():
    yield "conv_stem", "bn1", (32, 3, 3, 3)
    yield "blocks.0.0.conv_dw", "blocks.0.0.bn1", (32, 1, 3, 3)
    yield "blocks.0.0.conv_pw", "blocks.0.0.bn2", (16, 32, 1, 1)
    inputs = 16
    for stage, (n, depth) in enumerate([(24, 2), (32, 3), (64, 4), (96, 3), (160, 3), (320, 1)], 1):
        for name in (f"blocks.{stage}.{block}." for block in range(depth)):
            yield name + "conv_pw", name + "bn1", (6 * inputs, inputs, 1, 1)
            yield name + "conv_dw", name + "bn2", (6 * inputs, 1, 3, 3)
            yield name + "conv_pwl", name + "bn3", (n, 6 * inputs, 1, 1)
            inputs = n
    yield "conv_head", "bn2", (1280, 320, 1, 1)


@pytest.mark.parametrize(
    ("encoder", "layers", "probe"),
    [
        ("resnet16", resnet_layers((2, 2, 2, 2), 1), "layer2.0.downsample.0"),
        ("resnet50", resnet_layers((3, 4, 6, 3), 4), "layer3.5.conv2"),
        ("mobilenetv2", mobilenet_layers(), "blocks.4.2.conv_dw"),
    ],
)
def test_timms_checkpoints_fill_every_variable(tmp_path, encoder, layers, probe):
    tensors, path = checkpoint(layers), str(tmp_path / "weights.safetensors")
    safetensors.numpy.save_file(tensors, path)
    frame = np.zeros((1, 32, 32, 3), np.float32)
    fresh = pretrained.within_encoder(variables.shapes_of(make_encoder(encoder), frame))
    kernel = pretrained.import_encoder(encoder, path, fresh)[
        f"params/encoder/{probe.replace('.', '_')}/kernel"
    ]
    np.testing.assert_array_equal(kernel.transpose(3, 2, 0, 1), tensors[f"{probe}.weight"])
    del tensors["bn1.bias"]
    safetensors.numpy.save_file(tensors, path)
    with pytest.raises(UserError, match="bn1/bias is absent"):
        pretrained.import_encoder(encoder, path, fresh)


def test_published_weights_are_checked_against_their_checksum(tmp_path, monkeypatch):
    (tmp_path / "model").write_bytes(b"changed")
    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda *_: str(tmp_path / "model")
    )
    with pytest.raises(UserError, match="checksum"):
        pretrained.read_encoder_weights("dinov2_small", "imagenet")
