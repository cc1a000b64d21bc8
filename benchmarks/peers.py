"""The peers' side of a benchmark. It runs in their own environment, started by `harness.py`.

Each line of input asks for one call of a case. The answer is its time in seconds, and a `.npy`
file of its result.
"""

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch_sfn import SFN

FOLDER, DEVICE = Path(sys.argv[1]), sys.argv[2]
sys.modules["openvino_telemetry"] = None
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def network() -> SFN:
    model = SFN(safetensors.numpy.load_file(FOLDER / "weights.safetensors"))
    return model.to(DEVICE, memory_format=torch.channels_last)


def accelerated(function: Callable[..., Any], precision: str) -> Callable[..., Any]:
    """Under autocast if asked, and compiled on a GPU."""
    function = function if DEVICE == "cpu" else torch.compile(function)
    return torch.autocast(DEVICE, torch.bfloat16, precision == "bfloat16")(function)


def planes(frames: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(frames).to(DEVICE).permute(0, 3, 1, 2).float()


def pytorch(frames: np.ndarray, precision: str) -> Callable[[], np.ndarray]:
    model = network().eval()
    labels = accelerated(lambda x: model(x).argmax(1).byte(), precision)
    return torch.inference_mode()(lambda: labels(planes(frames)).cpu().numpy())


def onnx_runtime(frames: np.ndarray, file: str) -> Callable[[], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    for axis, length in zip("nhw", frames.shape, strict=False):
        options.add_free_dimension_override_by_name(axis, length)
    session = onnxruntime.InferenceSession(FOLDER / file, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"frame": frames})[0]


def openvino(frames: np.ndarray, file: str) -> Callable[[], np.ndarray]:
    import openvino

    core = openvino.Core()
    model = core.read_model(FOLDER / file)
    model.reshape(list(frames.shape))
    compiled = core.compile_model(model, "CPU")  # which picks bfloat16 where the CPU has it
    return lambda: compiled(frames)[0]


def training(frames: np.ndarray, precision: str) -> Callable[[], np.ndarray]:
    model, labels = network().train(), np.load(FOLDER / "labels.npy")
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    loss = accelerated(
        lambda x, y: torch.nn.functional.cross_entropy(model(x), y, ignore_index=255), precision
    )

    def step() -> np.ndarray:
        optimizer.zero_grad()
        value = loss(planes(frames), torch.from_numpy(labels).to(DEVICE).long())
        value.backward()
        optimizer.step()
        return value.detach().float().cpu().numpy()

    return step


@functools.lru_cache(16)
def case(line: str) -> Callable[[], np.ndarray]:
    name, frames, *others = json.loads(line)
    makers: dict[str, Any] = {
        make.__name__: make for make in (pytorch, onnx_runtime, openvino, training)
    }
    return makers[name](np.load(FOLDER / frames), *others)


def main() -> None:
    torch.backends.cudnn.benchmark = True
    names = {"torch", "onnxruntime", "openvino"}
    print(json.dumps({d.name: d.version for d in metadata.distributions() if d.name in names}))
    for line in sys.stdin:
        function = case(line)
        start = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - start
        np.save(FOLDER / "result.npy", result)
        print(seconds)


if __name__ == "__main__":
    main()
