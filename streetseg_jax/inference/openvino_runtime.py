"""Run an ONNX network in OpenVINO."""

import functools
import io
import sys
import threading
from typing import Any

import numpy as np

from streetseg_jax.errors import require
from streetseg_jax.inference.programs import kept
from streetseg_jax.runtime import cores, cpu_name


@functools.cache
def openvino_core() -> Any:
    """OpenVINO's import would load a package that sends telemetry. It does without it."""
    blocked = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        return require("openvino", "openvino", "This engine").Core()
    finally:
        if blocked:
            del sys.modules["openvino_telemetry"]


class OpenVinoNetwork:
    """A frame that fills its canvas has a program for that size. The others share one."""

    def __init__(self, model: bytes, precision: str) -> None:
        self._model, self._precision, self._lock = model, precision, threading.Lock()
        self._request = functools.lru_cache(4)(self._compile)

    def _compile(self, size: tuple[int, int]) -> Any:
        core = openvino_core()
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if self._precision == "bfloat16" else "f32",
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_HYPER_THREADING": cores() <= 4,
            "ENABLE_CPU_PINNING": False,  # decoding and encoding share the cores
        }

        def program() -> bytes:
            model = core.read_model(self._model)
            model.reshape([1, *size, 3])
            return core.compile_model(model, "CPU", settings).export_model().getvalue()

        key = repr((size, settings, sys.modules["openvino"].__version__, cpu_name())).encode()
        content = kept("openvino", key + self._model, program, most=12)
        return core.import_model(io.BytesIO(content), "CPU", settings).create_infer_request()

    def __call__(self, frame: np.ndarray, canvas: tuple[int, int]) -> np.ndarray:
        with self._lock:  # one frame at a time is fastest: each already uses every core
            request = self._request(canvas if frame.shape[:2] == canvas else (-1, -1))
            request.set_input_tensor(
                sys.modules["openvino"].Tensor(np.array(frame[None], order="C"))
            )
            request.infer(share_outputs=True)
            return request.get_output_tensor().data[0].copy().transpose(1, 2, 0)
