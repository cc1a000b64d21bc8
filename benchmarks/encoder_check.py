"""Compare the imported ResNet-18's features with those of an independent one in PyTorch."""

import contextlib
import sys

import jax
import numpy as np
from harness import Peers, parser
from huggingface_hub import hf_hub_download
from inference import frames_of

from streetseg_jax.models.encoders.resnet import ResNet
from streetseg_jax.models.pretrained import HUB_MODELS, read_encoder_weights
from streetseg_jax.models.variables import nested


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--data", default="generated")
    options = arguments.parse_args()
    file = hf_hub_download(HUB_MODELS["resnet18"], "model.safetensors")
    frames = frames_of(options.data, (480, 360), 2)
    weights = {k: v["encoder"] for k, v in nested(read_encoder_weights("resnet18", file)).items()}
    maps = jax.jit(ResNet((2, 2, 2, 2)).apply)(weights, frames.astype(np.float32))
    with contextlib.closing(Peers(options.peers, {})) as peers:
        flat = peers.case("features", frames, file)()[1]
    pairs = zip(maps, np.split(flat, np.cumsum([m.size for m in maps])[:-1]), strict=True)
    errors = [float(np.abs(ours.ravel() - theirs).max() / np.ptp(theirs)) for ours, theirs in pairs]
    print("Largest difference over the range, by stage:", *(f"{e:.1e}" for e in errors))
    sys.exit(max(errors) > 1e-4)


if __name__ == "__main__":
    main()
