"""`calibrate`: find the bias that meets a target miss rate, and store it in the model."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from streetseg_jax.card import Calibration
from streetseg_jax.commands.evaluate import data_for
from streetseg_jax.data.dataset import Dataset, Entry, pixel_digest
from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike
from streetseg_jax.methods import saving
from streetseg_jax.methods.loading import BUNDLED, is_onnx, load_model, locate
from streetseg_jax.methods.options import Options
from streetseg_jax.methods.predictor import Predictor
from streetseg_jax.methods.scoring import ClassMapping
from streetseg_jax.progress import passing
from streetseg_jax.recall import calibration as conformal
from streetseg_jax.recall.objects import Truth
from streetseg_jax.threads import ahead
from streetseg_jax.training.run_directory import RunDirectory

_ASSUMPTION = (
    "The guarantee holds on average, and only for new frames drawn like these. Another place, "
    "light or camera is not, and neighbouring video frames count for less than their number. "
    "Measure the rate on other footage with `streetseg evaluate`."
)


def _find(
    model: Predictor, dataset: Dataset, split: str, miss_rate: float, plain: bool
) -> Calibration:
    if not model.labels.protected:
        raise UserError(
            f"Name the classes with --protect. The model has: {', '.join(model.class_names)}."
        )
    mapping, entries = ClassMapping.between(model.labels, dataset.labels), dataset.split(split)

    def read(entry: Entry) -> tuple[np.ndarray, Truth]:
        example = mapping.apply(entry.load())
        return example.image, Truth(example.label, example.instances, model.labels.protected)

    # Refusals come first, because they need no network.
    digests, holding = [], []
    for entry, (image, truth) in zip(entries, ahead(read, entries), strict=True):
        digests.append(pixel_digest(image))
        holding += [entry] if truth.objects else []
    if seen := len(set(digests) & set(model.card.trained_on)):
        raise UserError(
            f"The model was trained on {seen} of the frames in {dataset.name} {split}, so they "
            "cannot tell its miss rate. Choose another --split or --data."
        )
    if not holding:
        names = ", ".join(model.labels.protected_names)
        raise UserError(f"{dataset.name} {split} holds no protected object ({names}).")
    conformal.check_enough(len(holding), miss_rate)

    def critical_biases(entry: Entry) -> list[list[float]]:
        image, truth = read(entry)
        views = (
            [image] if plain else [image, conformal.harder_copy(image, model.options.height or 256)]
        )
        margins = (model.candidates(model.logits(view), view.shape).margin for view in views)
        return [[region.critical_bias(margin) for region in truth.objects] for margin in margins]

    views = list(
        zip(*passing(ahead(critical_biases, holding), "Calibrating", len(holding)), strict=True)
    )
    pooled = [conformal.pooled_bias(view, miss_rate) for view in views]
    bias = max(conformal.conformal_bias(views[0], miss_rate), *pooled)
    if abs(bias) > 100:
        raise UserError(
            f"No usable bias reaches {miss_rate:g}. Train longer, or raise --miss-rate."
        )
    return Calibration(
        protected=model.labels.protected_names,
        miss_rate=miss_rate,
        bias=bias,
        measured_miss_rate=float(np.mean(np.concatenate(views[0]) >= bias)),
        frames=digests,
        data=f"{dataset.name} {split}",
        allows_for_shift=not plain,
        step=model.card.step,
        options=model.options.scoring(),
    )


def calibrate(
    model: PathLike,
    data: PathLike | None = None,
    split: str = "val",
    miss_rate: float = 0.05,
    plain: bool = False,
    remove: bool = False,
    options: Options | None = None,
) -> Calibration | None:
    """Store and return a new calibration, or remove the model's."""
    path, options = locate(model), options or Options()
    if path == BUNDLED:
        raise UserError(
            "Calibrate a copy of the bundled model: `streetseg export --out my.streetseg`."
        )
    if not 0 < miss_rate < 1:
        raise UserError(f"--miss-rate is a share between 0 and 1, such as 0.05, not {miss_rate:g}.")
    if options.bias is not None:
        raise UserError("Calibration finds the bias. Leave out --bias.")
    if (data is None) != remove:
        raise UserError("Give --data to calibrate, or --remove.")
    with contextlib.ExitStack() as stack:
        if path.is_dir():
            RunDirectory(path).card()
            stack.enter_context(RunDirectory(path).locked())
        found = None
        if data is not None:
            predictor = load_model(path, dataclasses.replace(options, calibrated=False))
            if is_onnx(path):
                saving.check_single_view(predictor.options)
            found = _find(predictor, data_for(predictor, data), split, miss_rate, plain)
        saving.store_calibration(Path(path), found)
    if found is None:
        print(f"{path} is now uncalibrated.")
        return None
    allowance = "" if plain else " It also meets the target on darker, blurred copies of them."
    print(
        f"Stored a bias of {found.bias:+.2f} on {', '.join(found.protected)} in {path}.\n"
        f"It misses {found.measured_miss_rate:.1%} on the frames of {found.data}, for a target of "
        f"{miss_rate:.1%}.{allowance}\n{_ASSUMPTION}"
    )
    return found
