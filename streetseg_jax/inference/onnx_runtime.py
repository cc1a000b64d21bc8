"""Run an ONNX network in ONNX Runtime."""

import threading
from typing import Any

import numpy as np

from streetseg_jax.errors import require
from streetseg_jax.runtime import cores


def open_session(model: bytes) -> Any:
    runtime = require("onnxruntime", "onnx", "An ONNX file")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores(), 3
    options.add_session_config_entry(
        "session.force_spinning_stop", "1"
    )  # others need the cores next
    local = "CUDAExecutionProvider", "CPUExecutionProvider"
    providers = [name for name in local if name in runtime.get_available_providers()]
    return runtime.InferenceSession(model, options, providers)


class OnnxNetwork:
    """A function from one frame to its logits. Its sizes are free, so it needs no canvas."""

    def __init__(self, model: bytes) -> None:
        self._session, self._lock = open_session(model), threading.Lock()
        self._input = self._session.get_inputs()[0].name

    def __call__(self, frame: np.ndarray, canvas: tuple[int, int] | None = None) -> np.ndarray:
        with self._lock:  # one frame at a time is fastest: each already uses every core
            scores = self._session.run(None, {self._input: np.ascontiguousarray(frame)[None]})[0]
        return scores[0].transpose(1, 2, 0)
