"""Write a model as one file, or change the calibration of a stored one."""

import dataclasses
from pathlib import Path

from streetseg_jax.errors import UserError
from streetseg_jax.files import write_durably
from streetseg_jax.inference.options import Options
from streetseg_jax.methods import method_of
from streetseg_jax.recall.rules import likelihood_bias
from streetseg_jax.storage import native
from streetseg_jax.storage.card import Calibration, StoredModel
from streetseg_jax.storage.models import is_onnx, read_model
from streetseg_jax.storage.run_directory import RunDirectory


def check_single_view(options: Options) -> None:
    if options.flip or options.window or list(options.scales or ()) != [1]:
        raise UserError(
            "An ONNX file runs one view of a frame: leave out --flip, --scales and --window."
        )


def onnx_bytes(model: StoredModel) -> bytes:
    """A whole ONNX file around the model's network, with its card's own rule inside."""
    from streetseg_jax.export import onnx_file

    method = method_of(model.card.config)
    options = Options().resolve(model.card, method.own_options(model.card.plan))
    check_single_view(options)
    assert options.height and options.softening is not None
    rule = onnx_file.Rule(
        options.height,
        likelihood_bias(model.assets, options.softening) if options.rule == "ml" else None,
        model.card.labels.protecting(options.protect or []).protected,
        options.bias,
        str(options.spread),
        method.size_multiple,
    )
    return onnx_file.to_bytes(model, rule)


def store_calibration(path: Path, calibration: Calibration | None) -> None:
    """One atomic replacement, so a failure leaves the model as it was."""
    path = path.resolve()
    if path.is_dir():
        RunDirectory(path).set_calibration(calibration)
    elif is_onnx(path):
        model = read_model(path)
        card = dataclasses.replace(model.card, calibration=calibration)
        write_durably(path, onnx_bytes(dataclasses.replace(model, card=card)))
    else:
        card, weights, assets = native.read_stored(path)
        card = dataclasses.replace(card, calibration=calibration)
        write_durably(path, native.to_bytes(card, weights, assets))
