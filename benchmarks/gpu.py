"""Check the paper's SFN against PyTorch, then time inference and training beside it.

On a GPU both sides use bfloat16, and PyTorch uses `torch.compile`. On a CPU it runs small.
"""

import contextlib
import os
import sys

import inference
import jax
import training
from harness import Peers, parser

from streetseg_jax import runtime
from streetseg_jax.storage.models import read_model


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", required=True, help="a run of the paper's SFN")
    arguments.add_argument("--data", default="generated")
    options = arguments.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
    runtime.keep_freed_memory()
    small = jax.default_backend() == "cpu"
    size, batch, crop = ((256, 128), 2, 96) if small else ((1024, 512), 12, 448)
    precision = "float32" if small else "bfloat16"
    repeats = options.repeats * (1 if small else 5)

    with contextlib.closing(Peers(options.peers, read_model(options.model).weights)) as peers:
        for count in (1, 8):
            frames = inference.frames_of(options.data, size, count)
            cases = {
                "PyTorch": peers.case("pytorch", frames, precision),
                "ours": inference.ours(options.model, frames),
            }
            if inference.report(cases, repeats, f"{count} x {size[0]}x{size[1]}")["ours"] < 0.98:
                sys.exit("Our labels differ from PyTorch's.")

    steps = training.Steps(options.data, batch, crop, precision)
    with contextlib.closing(Peers(options.peers, steps.weights)) as peers:
        cases = {"ours": steps.ours(), "PyTorch": steps.pytorch(peers, precision)}
        ours, theirs = training.report(cases, repeats, f"{batch} crops of {crop}")
    if not abs(ours - theirs) < 0.02 * theirs:
        sys.exit("Our loss differs from PyTorch's.")


if __name__ == "__main__":
    main()
