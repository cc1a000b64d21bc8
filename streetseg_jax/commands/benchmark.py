"""`benchmark`: time a model on this machine."""

import dataclasses
import io
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from streetseg_jax import runtime
from streetseg_jax.data.generated import generate_scene
from streetseg_jax.data.media.images import check_size, encode
from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike
from streetseg_jax.inference.frames import working_size
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.loading import make_predictor, read_trusted
from streetseg_jax.methods import method_of
from streetseg_jax.progress import text_table
from streetseg_jax.storage.models import locate


def latency(function: Callable[[], Any], repeats: int) -> dict[str, float]:
    """Milliseconds, after two calls that warm up."""
    times = []
    for _ in range(repeats + 2):
        start = time.perf_counter()
        function()
        times.append(1000 * (time.perf_counter() - start))
    return {"median": float(np.median(times[2:])), "p95": float(np.percentile(times[2:], 95))}


def _start_up(model: Path, photo: bytes, options: Options) -> float:
    """Seconds for a whole `predict` of one image in a new process, once its program is cached."""
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "frame.jpg")
        image.write_bytes(photo)
        flags = "--precision", options.precision, "--engine", options.engine
        command, environment = runtime.own_command(
            "predict",
            image,
            "--model",
            model,
            "--out",
            folder,
            *flags,
            *["--trust"] * options.trust,
        )
        for _ in range(2):
            start = time.perf_counter()
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, check=False
            )
            if done.returncode:
                raise UserError(done.stderr.strip().removeprefix("Error: "))
        return time.perf_counter() - start


def _stages(model: Predictor, rgb: np.ndarray, photo: bytes) -> dict[str, Callable[[], Any]]:
    def file_to_file() -> bytes:
        return encode(
            model.predict(np.asarray(Image.open(io.BytesIO(photo)))), "PNG", model.labels.palette
        )

    split = getattr(model.scorer, "stages", None)
    stages = split(rgb) if split else {"network": lambda: model.logits(rgb)}
    return stages | {"array to labels": lambda: model.predict(rgb), "JPEG to PNG": file_to_file}


def benchmark(
    model: PathLike | None = None,
    size: tuple[int, int] = (1024, 512),
    batch: int = 8,
    repeats: int = 20,
    as_json: bool = False,
    options: Options | None = None,
) -> dict[str, Any]:
    """Print and return timings with the network running at `size`, (width, height)."""
    (width, height), options = size, options or Options()
    check_size(height, width, "--size")
    if min(batch, repeats, width) < 1:
        raise UserError("--size, --batch and --repeats must be positive.")
    rgb = generate_scene(0, height, width).image
    photo = encode(rgb, "JPEG")
    start_up = _start_up(locate(model), photo, options)  # while this process holds no accelerator
    stored = read_trusted(model, options)
    method, calibration = method_of(stored.card.config), stored.card.calibration
    if (
        calibration and options.calibrated and not calibration.on_request
    ):  # the same work, at another height than it was made for
        bias = calibration.bias if options.bias is None else options.bias
        options = dataclasses.replace(options, calibrated=False, bias=bias)
    if method.own_options(stored.card.plan).height:
        options = dataclasses.replace(options, height=options.height or height)
    predictor = make_predictor(stored, options)
    times = {
        name: latency(stage, repeats) for name, stage in _stages(predictor, rgb, photo).items()
    }
    together = latency(lambda: predictor.predict([rgb] * batch), -(-repeats // batch))["median"]
    inner = (
        working_size((height, width), options.height, method.size_multiple)
        if options.height
        else (stored.card.plan.height,) * 2
    )
    result: dict[str, Any] = {
        "model": method.describe(stored.card.started.init),
        "engine": predictor.engine,
        "frame": f"{width}x{height}",
        "network_size": f"{inner[1]}x{inner[0]}",
        "latency_ms": times,
        "frames_per_second": 1000 * batch / together,
        "start_up_seconds": start_up,
        "peak_memory_mb": runtime.peak_memory_mb(),
        "hardware": runtime.hardware(),
        "versions": runtime.versions(),
    }
    rows = [[name, f"{t['median']:.1f}", f"{t['p95']:.1f}"] for name, t in times.items()]
    lines = [
        f"{result['model']}; frames of {result['frame']}, network at {result['network_size']}",
        f"Engine: {predictor.engine}",
        text_table(["ms", "median", "95th percentile"], rows),
        f"Throughput in batches of {batch}: {result['frames_per_second']:.2f} frames a second",
        f"`streetseg predict` on one image, start-up included: {start_up:.2f} s",
        f"Peak memory: {peak:.0f} MB" if (peak := result["peak_memory_mb"]) else "",
        runtime.describe_devices(),
        ", ".join(f"{name} {version}" for name, version in result["versions"].items()),
    ]
    print(json.dumps(result) if as_json else "\n".join(lines))
    return result
