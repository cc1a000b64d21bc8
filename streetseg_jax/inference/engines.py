"""What can run a model on this machine, and which of that the options and the model allow."""

import importlib.util
from collections.abc import Sequence
from typing import NamedTuple

from streetseg_jax.errors import UserError
from streetseg_jax.inference.options import Options
from streetseg_jax.runtime import has_bfloat16, on_accelerator
from streetseg_jax.storage.card import StoredModel

_TITLES = {"jax": "JAX", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


class Engine(NamedTuple):
    name: str
    precision: str

    def __str__(self) -> str:
        """Calibrations store this text."""
        place = " on an accelerator" if self.name == "jax" and on_accelerator() else ""
        return f"{_TITLES[self.name]} {self.precision}{place}"


EXACT, HALF = Engine("jax", "float32"), Engine("jax", "bfloat16")


def is_installed(name: str) -> bool:
    return all(map(importlib.util.find_spec, (name, "onnx")))


def jax_engines(gains_on_cpu: bool = False) -> list[Engine]:
    """Of our networks, only a transformer is faster in bfloat16 on a CPU."""
    return [HALF, EXACT] if on_accelerator() or (gains_on_cpu and has_bfloat16()) else [EXACT]


def onnx_engines(precisions: Sequence[str]) -> list[Engine]:
    """Those that are installed and have the instructions here."""
    engines = [Engine(name, p) for p in precisions for name in ("openvino", "onnxruntime")]
    return [
        engine
        for engine in engines
        if is_installed(engine.name)
        and (engine.precision != "bfloat16" or (engine.name == "openvino" and has_bfloat16()))
    ]


def matching(offered: Sequence[Engine], model: StoredModel, options: Options) -> list[Engine]:
    """Those that the options name. A model from format 1 keeps its own precision unless asked."""
    is_asked = options.precision != "auto"
    engines = [
        engine
        for engine in [*offered, *[HALF] * (model.onnx is None)]
        if options.engine in ("auto", engine.name)
        and options.precision in ("auto", engine.precision)
    ]
    engines = [engine for engine in dict.fromkeys(engines) if engine in offered] or engines
    if not is_asked and not model.may_round:
        own = offered[-1]
        engines = [e for e in engines if e.precision == own.precision]
        engines = [own] if own.precision == "int8" and own in engines else engines
    if not engines:
        raise UserError(
            f"Nothing here runs this model with the engine {options.engine} and the precision "
            f"{options.precision}. It runs in: {', '.join(map(str, offered))}. Other engines come "
            "with the 'all' extra, and int8 needs a file from `streetseg export --int8`."
        )
    return engines


def permitted(offered: Sequence[Engine], model: StoredModel, options: Options) -> list[Engine]:
    """The matching ones in which an acting calibration holds. `offered` ends with the plainest."""
    engines, calibration = matching(offered, model, options), model.card.calibration
    if calibration is None or not options.calibrated:
        return engines
    if holding := [
        engine
        for engine in engines
        if engine.precision == "float32"
        or engine == offered[-1]
        or str(engine) in calibration.engines
    ]:
        return holding
    raise UserError(
        f"The model's calibration was not checked in {engines[0]}. Run `streetseg calibrate` with "
        "these options, or pass --uncalibrated (calibrated=False in Python)."
    )
