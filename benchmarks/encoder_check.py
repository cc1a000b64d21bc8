"""Compare the imported encoders' features with those of the Transformers library, in PyTorch.

Run it where both this package and `torch` and `transformers` are installed. The frame's size is not
one that any of the weights was made for.
"""

import re
import sys

import jax
import numpy as np
import safetensors.torch
import torch
import transformers

from streetseg_jax.data.generated import generate_scene
from streetseg_jax.methods.networks import make_encoder
from streetseg_jax.models.encoders import find_encoder
from streetseg_jax.models.pretrained import download, read_encoder_weights
from streetseg_jax.models.variables import nested

RGB = generate_scene(0, 182, 308).image[None].astype(np.float32)
PLANES = (
    torch.tensor((RGB / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    .float()
    .permute(0, 3, 1, 2)
)


def renamed(key: str) -> str:
    """timm's name of a ResNet's tensor, as Transformers has it."""
    for pattern, replacement in {
        r"^(conv|bn)1": r"embedder.embedder.\1",
        r"^layer(\d)": lambda m: f"encoder.stages.{int(m[1]) - 1}.layers",
        r"(conv|bn)(\d)": lambda m: f"layer.{int(m[2]) - 1}.{m[1]}",
        r"downsample\.(\d)": lambda m: "shortcut." + ("conv", "bn")[int(m[1])],
        r"\.conv\.": ".convolution.",
        r"\.bn\.": ".normalization.",
    }.items():
        key = re.sub(pattern, replacement, key)
    return key


def resnet(name: str, **shape: object) -> list[tuple[np.ndarray, np.ndarray]]:
    model = transformers.ResNetModel(transformers.ResNetConfig(**shape)).eval()
    tensors = safetensors.torch.load_file(download(name))
    model.load_state_dict({renamed(k): v for k, v in tensors.items() if not k.startswith("fc.")})
    theirs = model(PLANES, output_hidden_states=True).hidden_states[1:]
    ours = jax.jit(make_encoder(name).apply)(nested(read_encoder_weights(name, "imagenet")), RGB)
    return [
        (np.maximum(a, 0), b.permute(0, 2, 3, 1).numpy()) for a, b in zip(ours, theirs, strict=True)
    ]


def dinov2(name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    model, blocks = (
        transformers.Dinov2Model.from_pretrained(find_encoder(name).repository),
        (3, 6, 9, 12),
    )
    states = model.eval()(PLANES, output_hidden_states=True).hidden_states
    weights = nested(read_encoder_weights(name, "imagenet"))
    ours = jax.jit(lambda w: make_encoder(name).apply(w, RGB, blocks, method="patches"))(weights)
    return [
        (a, model.layernorm(states[n])[:, 1:].reshape(a.shape).numpy())
        for a, n in zip(ours, blocks, strict=True)
    ]


@torch.inference_mode()
def main() -> None:
    cases = {
        "resnet18": resnet(
            "resnet18", depths=[2] * 4, layer_type="basic", hidden_sizes=[64, 128, 256, 512]
        ),
        "resnet50": resnet("resnet50"),
        **{name: dinov2(name) for name in ("dinov2_small", "dinov2_base")},
    }
    errors = {n: max(np.abs(a - b).max() / np.ptp(b) for a, b in maps) for n, maps in cases.items()}
    print("Largest difference over the range:", *(f"{n} {e:.1e}" for n, e in errors.items()))
    sys.exit(bool(max(errors.values()) > 1e-4))


if __name__ == "__main__":
    main()
