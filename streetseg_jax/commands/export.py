"""`export`: write a model as one native or ONNX file, and check it before keeping it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax.card import Card, StoredModel
from streetseg_jax.commands.evaluate import data_for
from streetseg_jax.data.dataset import Dataset, Split
from streetseg_jax.data.generated import generate_scene
from streetseg_jax.data.images import resize_image
from streetseg_jax.deploy import native
from streetseg_jax.deploy.frames import working_size
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.metrics import percent, summarize
from streetseg_jax.evaluation.tally import Tally, tally_frame
from streetseg_jax.files import PathLike, replacing
from streetseg_jax.methods import saving
from streetseg_jax.methods.loading import is_onnx, load_model, locate, read_model
from streetseg_jax.methods.options import Options
from streetseg_jax.methods.predictor import Predictor
from streetseg_jax.methods.scoring import ClassMapping
from streetseg_jax.progress import passing

_RANGE_FRAMES = 32
_TOLERANCE = {"float32": 2e-3, "float16": 2e-2}  # of the range of the logits
_ALLOWED_LOSS = 0.01


def _check_target(out: Path, source: Path) -> None:
    """Only an earlier export may be replaced."""
    if not out.exists():
        return
    if out.samefile(source) or out.is_dir():
        raise UserError(f"{out} is a folder or the model itself. Give --out a new file name.")
    try:
        read_model(out)
    except UserError as error:
        raise UserError(
            f"{out} exists and streetseg did not write it. Choose another --out."
        ) from error


def _card_with_options(model: Predictor) -> Card:
    """A card whose own settings are those that the model was opened with."""
    card = model.card
    if model.options.calibrated:
        return card
    settings = model.options.scoring() | {"bias": model.bias}
    config = card.config | {"predict": card.config["predict"] | settings}
    return dataclasses.replace(card, config=config, labels=model.labels, calibration=None)


def _onnx_network(model: Predictor, range_frames: Split | None) -> bytes:
    from streetseg_jax.deploy import onnx_graph, quantization
    from streetseg_jax.methods.dense import record_graph

    if model.stored.onnx is not None:
        return model.stored.onnx
    graph = record_graph(model.stored, merge_kernels=False)
    if range_frames is None:
        return onnx_graph.float_network(graph)[0].SerializeToString()
    images = (
        entry.load().image for entry in range_frames[:: -(-len(range_frames) // _RANGE_FRAMES)]
    )
    height = model.options.height or 0
    frames = (
        resize_image(rgb, *working_size(rgb.shape[0], rgb.shape[1], height)) for rgb in images
    )
    return quantization.int8_network(
        graph, quantization.measure_ranges(graph, frames)
    ).SerializeToString()


def _check_scores(model: Predictor, path: Path, copy: Predictor, precision: str) -> None:
    """On a frame of an odd size. An ONNX file must also give the same labels on its own."""
    rgb = generate_scene(0, 191, 255).image
    if precision in _TOLERANCE:
        # A superpixel model's labels can jump at a tie in its MRF, so its network is compared.
        plain = [
            Predictor(m.stored, Options(mrf_lambda=0, calibrated=False))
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
        from streetseg_jax.deploy.onnx_runtime import open_session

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
    mapping, split = ClassMapping.between(model.labels, dataset.labels), dataset.split("val")
    tallies, changed = [Tally(), Tally()], []
    for index, entry in enumerate(passing(split, "Checking", len(split))):
        example = mapping.apply(entry.load())
        both = [m.predict(example.image) for m in (model, copy)]
        changed.append(np.mean(both[0] != both[1]))
        for tally, labels in zip(tallies, both, strict=True):
            tally += tally_frame(index, example, mapping.prediction.take(labels), model.labels)
    scores = [summarize(tally, model.labels, {}, dataset.kind) for tally in tallies]
    iou = [s["mean_iou"] for s in scores]
    missed = [s["protected"] and s["protected"]["miss_rate"] for s in scores]
    print(
        f"On {dataset.name} val: {np.mean(changed):.2%} of pixels changed, "
        f"mIoU {percent(iou[0])} -> {percent(iou[1])}, "
        f"people missed {percent(missed[0])} -> {percent(missed[1])}"
    )
    if max(iou[0] - iou[1], (missed[1] or 0) - (missed[0] or 0)) > _ALLOWED_LOSS and not allow_loss:
        raise UserError(
            "That loses more than one point, so nothing was written. Pass --allow-loss to keep it."
        )
    return {"pixels_changed": float(np.mean(changed)), "mean_iou": iou, "miss_rate": missed}


def export(
    out: PathLike,
    model: PathLike | None = None,
    data: PathLike | None = None,
    int8: bool = False,
    half: bool = False,
    allow_loss: bool = False,
    options: Options | None = None,
) -> dict[str, Any]:
    """Write the file. With `data`, return the scores on val as [before, after]."""
    out, precision = Path(out), "int8" if int8 else "float16" if half else "float32"
    if int8 and data is None:
        raise UserError("--int8 needs --data, to set its ranges and to check what it loses.")
    if half and (int8 or is_onnx(out)):
        raise UserError("--half is for a native file, and not together with --int8.")
    _check_target(out, locate(model))
    source = load_model(model, options)
    stored, card = source.stored, _card_with_options(source)
    if stored.onnx is not None and (int8 or not is_onnx(out)):
        raise UserError(f"{model} is an ONNX file. Export from the run directory or a native file.")
    if is_onnx(out) and card.config["method"] == "scnn":
        raise UserError(
            "The superpixel method cannot be an ONNX file: SLIC and the graph cut loop on the host "
            "and have no ONNX operators. Export it natively, as in --out model.streetseg."
        )
    dataset = data_for(source, data) if data is not None else None
    if is_onnx(out):
        saving.check_single_view(source.options)
        network = _onnx_network(source, dataset.split("train") if dataset and int8 else None)
        content = saving.onnx_bytes(StoredModel(card, {}, stored.assets, network))
    else:
        content = native.to_bytes(card, native.shrink(stored.weights, precision), stored.assets)
    with replacing(out) as temporary:
        temporary.write_bytes(content)
        copy = load_model(temporary)
        _check_scores(source, temporary, copy, precision)
        result = _check_accuracy(source, copy, dataset, allow_loss) if dataset else {}
    print(f"Wrote {out} ({len(content) / 1e6:.1f} MB)")
    return result
