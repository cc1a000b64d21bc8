"""`export`: write a model as one native or ONNX file, and check it before keeping it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax import saving
from streetseg_jax.arrays import Arrays
from streetseg_jax.data.dataset import Dataset, Split
from streetseg_jax.data.generated import generate_scene
from streetseg_jax.data.media.images import check_size, resize_image
from streetseg_jax.data.sources import DataArgument
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.metrics import percent, summarize
from streetseg_jax.evaluation.scoring import mapping_for
from streetseg_jax.evaluation.tally import Tally, tally_frame
from streetseg_jax.files import PathLike, replacing
from streetseg_jax.inference.engines import is_installed
from streetseg_jax.inference.frames import working_size
from streetseg_jax.inference.options import Options, chosen
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.inference.recorded import ranges_key
from streetseg_jax.loading import load_model, make_predictor, read_trusted
from streetseg_jax.measuring import data_for
from streetseg_jax.methods import method_of
from streetseg_jax.progress import passing
from streetseg_jax.storage import native
from streetseg_jax.storage.card import Card, StoredModel
from streetseg_jax.storage.models import is_onnx, locate, read_model

_RANGE_FRAMES = 32
_TOLERANCE = {"float32": 2e-3, "float16": 2e-2}  # of the range of the logits
_ALLOWED_LOSS = 0.01


def _check_target(out: Path, source: Path, card: Card, overwrite: bool) -> Card | None:
    """Only an earlier export may be replaced. Returns its card, if it is of the same model."""
    if not out.exists():
        return None
    if out.samefile(source) or out.is_dir():
        raise UserError(f"{out} is a folder or the model itself. Give --out a new file name.")
    try:
        earlier = read_model(out).card
    except UserError as error:
        raise UserError(
            f"{out} exists and streetseg did not write it. Choose another --out."
        ) from error
    if earlier.identity != card.identity and not overwrite:
        raise UserError(
            f"{out} holds another model, trained on {earlier.data.name} to step {earlier.step}. "
            "Choose another --out, check --model, or pass --overwrite to replace it."
        )
    return None if overwrite else earlier


def _card_with_options(model: Predictor) -> Card:
    """A card whose own settings are those that the model was opened with."""
    card = model.card
    if calibration := card.calibration if model.options.calibrated else None:
        if model.options.miss_rate and model.bias is not None:
            calibration = dataclasses.replace(
                calibration, miss_rate=model.options.miss_rate, bias=model.bias, on_request=False
            )
        return dataclasses.replace(card, calibration=calibration)
    scoring, curve = model.options.scoring(), card.calibration
    still_holds = curve and (curve.options, curve.protected) == (
        scoring,
        model.labels.protected_names,
    )
    return dataclasses.replace(
        card,
        config=dataclasses.replace(
            card.config, predict=dataclasses.replace(scoring, bias=model.bias)
        ),
        labels=model.labels,
        calibration=curve if curve and curve.on_request and still_holds else None,
    )


def _is_recorded(model: StoredModel) -> bool:
    try:
        return bool(method_of(model.card.config).record_graph(model))
    except UserError:
        return False


def _with_ranges(model: Predictor, split: Split) -> Arrays:
    """The model's assets, with what computing in int8 needs."""
    from streetseg_jax.export.quantization import measure_ranges

    method, height = method_of(model.card.config), model.options.height or 0
    images = (entry.load().image for entry in split[:: -(-len(split) // _RANGE_FRAMES)])
    frames = (
        resize_image(rgb, *working_size(rgb.shape, height, method.size_multiple)) for rgb in images
    )
    graph = method.record_graph(model.stored)
    return model.stored.assets | {ranges_key(graph): measure_ranges(graph, frames)}


def _onnx_network(model: StoredModel, int8: bool) -> bytes:
    from streetseg_jax.export import onnx_graph, quantization

    graph = method_of(model.card.config).record_graph(model)
    if not int8:
        return onnx_graph.float_network(graph)[0].SerializeToString()
    quantise = quantization.symmetric_network if model.onnx_size else quantization.int8_network
    return quantise(graph, model.assets[ranges_key(graph)]).SerializeToString()


def _check_scores(model: Predictor, path: Path, copy: Predictor, precision: str) -> None:
    """On a frame of an odd size. An ONNX file must also give the same labels on its own."""
    rgb = generate_scene(0, 191, 255).image
    if precision in _TOLERANCE:
        # A superpixel model's labels can jump at a tie in its MRF, so its network is compared.
        plain = [
            make_predictor(m.stored, Options(mrf_lambda=0, calibrated=False, precision="float32"))
            if m.options.mrf_lambda
            else m
            for m in (model, copy)
        ]
        ours, theirs = (m.logits(rgb) for m in plain)
        error = np.abs(ours - theirs).max() / max(np.ptp(ours), 1e-6)
        if not error <= _TOLERANCE[precision]:
            raise UserError(
                f"The export's scores differ by {error:.1e} of their range. Nothing was written."
            )
        print(f"Scores match to {error:.1e} of their range.")
    if is_onnx(path):
        from streetseg_jax.inference.onnx_runtime import open_session

        # At the working size, since Pillow and ONNX round differently when they scale a frame.
        multiple = method_of(copy.card.config).size_multiple
        size = working_size(rgb.shape, copy.options.height or 0, multiple)
        rgb = generate_scene(0, *(copy.stored.onnx_size or size)).image
        labels = open_session(path.read_bytes()).run(["labels"], {"image": rgb[None]})[0][0]
        if (changed := np.mean(labels != copy.predict(rgb))) > (
            0.05 if precision == "int8" else 0.01
        ):
            raise UserError(
                f"On its own, the export changes {changed:.1%} of labels. Nothing was written."
            )


def _check_accuracy(
    model: Predictor, copy: Predictor, dataset: Dataset, allow_loss: bool
) -> dict[str, Any]:
    mapping, split = mapping_for(model, dataset), dataset.split("val")
    tallies, changed = [Tally(), Tally()], []
    for index, entry in enumerate(passing(split, "Checking", len(split))):
        example = entry.load()
        both = [m.predict(example.image) for m in (model, copy)]
        changed.append(np.mean(both[0] != both[1]))
        for tally, labels in zip(tallies, both, strict=True):
            tally += tally_frame(index, example, labels, mapping)
    scores = [summarize(tally, mapping, {}, dataset.kind) for tally in tallies]
    iou = [s["mean_iou"] for s in scores]
    missed = [s["protected"] and s["protected"]["miss_rate"] for s in scores]
    print(
        f"On {dataset.name} val: {np.mean(changed):.2%} of pixels changed, "
        f"mIoU {percent(iou[0])} -> {percent(iou[1])}, "
        f"people missed {percent(missed[0])} -> {percent(missed[1])}"
    )
    if (
        max((iou[0] or 0) - (iou[1] or 0), (missed[1] or 0) - (missed[0] or 0)) > _ALLOWED_LOSS
        and not allow_loss
    ):
        raise UserError(
            "That loses more than one point, so nothing was written. Pass --allow-loss to keep it."
        )
    return {"pixels_changed": float(np.mean(changed)), "mean_iou": iou, "miss_rate": missed}


def export(
    out: PathLike,
    model: PathLike | None = None,
    data: DataArgument | None = None,
    int8: bool = False,
    half: bool = False,
    allow_loss: bool = False,
    options: Options | None = None,
    overwrite: bool = False,
    size: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """Write the file, for frames of `size` (width, height) alone if that is given.

    With `data`, return the scores on val as [before, after].
    """
    out, precision = Path(out), "int8" if int8 else "float16" if half else "float32"
    if int8 and data is None:
        raise UserError("--int8 needs --data, to set its ranges and to check what it loses.")
    if half and (int8 or is_onnx(out)):
        raise UserError("--half is for a native file, and not together with --int8.")
    if size and not is_onnx(out):
        raise UserError("--size is for an ONNX file. A native one takes frames of any size.")
    if size:
        check_size(max(0, size[1]), max(0, size[0]), "--size")
    asked = options or Options()
    stored = read_trusted(model, asked)
    exact = asked.plainest(stored.onnx is not None)
    earlier = _check_target(out, locate(model), stored.card, overwrite)
    source = make_predictor(stored, exact)
    card = _card_with_options(source)
    is_calibrated_since = earlier and earlier.calibration not in (None, stored.card.calibration)
    is_lost = is_calibrated_since and not source.options.calibrated and asked.calibrated
    if earlier and earlier.calibration and is_lost:
        if (
            asked.bias is not None
            or chosen(asked.scoring()).items() - chosen(earlier.calibration.options).items()
        ):
            raise UserError(
                f"{out} is calibrated for other options. Pass --overwrite to lose that."
            )
        print(f"Keeping the calibration that {out} has.")
        card = dataclasses.replace(card, calibration=earlier.calibration)
    if stored.onnx is not None and (int8 or size or not is_onnx(out)):
        raise UserError(f"{model} is an ONNX file. Export from the run directory or a native file.")
    dataset = data_for(card, data) if data is not None else None
    can_round = is_onnx(out) or (is_installed("onnxruntime") and _is_recorded(stored))
    if dataset and int8 and can_round:
        stored = dataclasses.replace(stored, assets=_with_ranges(source, dataset.split("train")))
    if int8 and card.calibration:  # the weights change, so nothing is known of coarser engines
        card = dataclasses.replace(
            card, calibration=dataclasses.replace(card.calibration, engines=())
        )
    if is_onnx(out):
        stored = dataclasses.replace(stored, onnx_size=size[::-1] if size else stored.onnx_size)
        network = stored.onnx or _onnx_network(stored, int8)
        content = saving.onnx_bytes(dataclasses.replace(stored, card=card, onnx=network))
    else:
        content = native.to_bytes(card, native.shrink(stored.weights, precision), stored.assets)
    with replacing(out) as temporary:
        temporary.write_bytes(content)
        opening = Options(trust=asked.trust)
        copy = load_model(temporary, opening.plainest(is_onnx(out)))
        _check_scores(source, temporary, copy, precision)
        if int8 and can_round and not is_onnx(out) and not copy.options.calibrated:
            copy = load_model(temporary, dataclasses.replace(opening, precision="int8"))
        result = _check_accuracy(source, copy, dataset, allow_loss) if dataset else {}
    print(f"Wrote {out} ({len(content) / 1e6:.1f} MB)")
    return result
