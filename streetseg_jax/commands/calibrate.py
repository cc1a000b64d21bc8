"""`calibrate`: find the bias that meets a target miss rate, and store it in the model."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from streetseg_jax import saving
from streetseg_jax.data.dataset import Dataset, Entry, Split, pixel_digest
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.sources import DataArgument
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.metrics import percent, precision_name, summarize
from streetseg_jax.evaluation.scoring import mapping_for
from streetseg_jax.evaluation.tally import Tally, tally_frame
from streetseg_jax.files import PathLike
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.loading import make_predictor, read_trusted
from streetseg_jax.measuring import data_for, default_split, predictor_for
from streetseg_jax.progress import passing, text_table
from streetseg_jax.recall import calibration as conformal
from streetseg_jax.recall.objects import Truth
from streetseg_jax.storage.card import Calibration
from streetseg_jax.storage.models import PACKAGED, is_onnx, locate
from streetseg_jax.storage.run_directory import RunDirectory
from streetseg_jax.threads import ahead

_ASSUMPTION = (
    "The guarantee holds on average, and only for new frames drawn like these. Another place, "
    "light or camera is not, and neighbouring video frames count for less than their number. "
    "Measure the rate on other footage with `streetseg evaluate`."
)
_KEPT_BYTES = 2**29  # of logits, for stating the cost without running the network again


def _check_frames(
    model: Predictor, split: Split, mapping: ClassMapping, where: str, miss_rate: float
) -> list[str]:
    """The frames' digests. Refusals come first, because they need no network."""

    def read(entry: Entry) -> tuple[str, bool]:
        example = entry.load()
        return pixel_digest(example.image), bool(Truth(example, mapping).objects)

    digests, holding = zip(*ahead(read, split), strict=True)
    if seen := len(set(digests) & set(model.card.trained_on)):
        raise UserError(
            f"The model was trained on {seen} of the frames in {where}, so they cannot tell its "
            "miss rate. Choose another --split or --data."
        )
    if not any(holding):
        raise UserError(
            f"{where} holds no protected object ({', '.join(model.labels.protected_names)})."
        )
    conformal.check_enough(sum(holding), miss_rate)
    return list(digests)


def _cost(
    model: Predictor, kept: Sequence[tuple[Entry, np.ndarray]], mapping: ClassMapping, bias: float
) -> str:
    """The scores without and with the bias."""

    def count(frame: tuple[Entry, np.ndarray]) -> list[Tally]:
        example, logits = frame[0].load(), frame[1]
        size = example.label.shape
        both = model.decide(logits, size), model.candidates(logits, size).labels(bias)
        return [tally_frame(0, example, labels, mapping) for labels in both]

    totals, rows = [Tally(), Tally()], []
    for pair in ahead(count, kept):
        for total, tally in zip(totals, pair, strict=True):
            total += tally
    for name, total in zip(("before", "after"), totals, strict=True):
        scores = summarize(total, mapping, {}, "")
        people = scores["protected"]
        shares = map(percent, (people["miss_rate"], people["precision"], scores["mean_iou"]))
        rows.append([name, *shares, f"{people['false_alarms_per_frame']:.2f}"])
    header = [
        f"{len(kept)} frames",
        "missed, %",
        f"{precision_name(people)}, %",
        "mIoU",
        "false alarms a frame",
    ]
    return text_table(header, rows)


def _in_each_precision(model: Predictor) -> list[Predictor]:
    """In its plainest precision, and then in each coarser engine that it might run in here."""
    options, engines = model.options, model.choice.engines
    coarse = [engine for engine in engines if engine.precision != "float32"]
    variants = [dataclasses.replace(options, engine=e.name, precision=e.precision) for e in coarse]
    if not coarse:
        return [model]
    is_file = model.stored.onnx is not None
    plainest = options.plainest(is_file)
    if is_file and coarse[0].precision == "int8":
        variants = [variant for variant in variants if variant.engine != plainest.engine]
    return [make_predictor(model.stored, variant) for variant in (plainest, *variants)]


def _find(
    model: Predictor, dataset: Dataset, split: str, miss_rate: float, plain: bool
) -> tuple[Calibration, str]:
    model, *coarser = _in_each_precision(model)
    if not model.labels.protected:
        raise UserError(
            f"Name the classes with --protect. The model has: {', '.join(model.class_names)}."
        )
    mapping, entries, where = (
        mapping_for(model, dataset),
        dataset.split(split),
        f"{dataset.name} {split}",
    )
    digests = _check_frames(model, entries, mapping, where, miss_rate)

    def critical_biases(entry: Entry) -> tuple[np.ndarray, list[list[float]]]:
        example = entry.load()
        image, objects = example.image, Truth(example, mapping).objects
        copies = (
            []
            if plain or not objects
            else [conformal.harder_copy(image, model.options.height or 256)]
        )
        runners = [model, *coarser] if objects else [model]
        logits = [runner.logits(view) for runner in runners for view in (image, *copies)]
        margins = [model.candidates(own, image.shape).margin for own in logits]
        return logits[0], [[region.critical_bias(m) for region in objects] for m in margins]

    kept, frames = [], []
    for index, (logits, found) in enumerate(
        passing(ahead(critical_biases, entries), "Calibrating", len(entries))
    ):
        kept += (
            []
            if index % -(-len(entries) * logits.nbytes // _KEPT_BYTES)
            else [(entries[index], logits)]
        )
        frames += [found] if found[0] else []
    views = list(zip(*frames, strict=True))
    if abs(bias := conformal.bias_for(views, miss_rate)) > 100:
        raise UserError(
            f"No usable bias reaches {miss_rate:g}. Train longer, or raise --miss-rate."
        )
    calibration = Calibration(
        protected=model.labels.protected_names,
        miss_rate=miss_rate,
        bias=bias,
        measured_miss_rate=float(np.mean(np.concatenate(views[0]) >= bias)),
        frames=digests,
        data=where,
        allows_for_shift=not plain,
        step=model.card.step,
        options=model.options.scoring(),
        curve=conformal.curve(views),
        engines=tuple(runner.engine for runner in coarser),
    )
    return calibration, _cost(model, kept, mapping, bias)


def calibrate(
    model: PathLike,
    data: DataArgument | None = None,
    split: str | None = None,
    miss_rate: float = 0.05,
    plain: bool = False,
    remove: bool = False,
    options: Options | None = None,
    on_request: bool = False,
) -> Calibration | None:
    """Store and return a new calibration, or remove the model's."""
    path, options = locate(model), options or Options()
    if path in PACKAGED.values():
        raise UserError(
            f"Calibrate a copy of the {path.stem} model: "
            f"`streetseg export --model {path.stem} --out my.streetseg`."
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
        if data is None:
            saving.store_calibration(path, None)
            print(f"{path} is now uncalibrated.")
            return None
        stored = read_trusted(path, options)
        dataset = data_for(stored.card, data)
        predictor = predictor_for(stored, dataclasses.replace(options, calibrated=False), dataset)
        if is_onnx(path):
            saving.check_single_view(predictor.options)
        split = split or ("val" if dataset.is_divided else default_split(dataset, stored.card))
        found, cost = _find(predictor, dataset, split, miss_rate, plain)
        found = dataclasses.replace(found, on_request=on_request)
        saving.store_calibration(path, found)
    allowance = "" if plain else " It also meets the target on darker, blurred copies of them."
    others = f" It also holds in {', '.join(found.engines)}." if found.engines else ""
    print(
        f"Stored a bias of {found.bias:+.2f} on {', '.join(found.protected)} in {path}"
        f"{', for when --miss-rate is given' * on_request}.\n"
        f"It misses {found.measured_miss_rate:.1%} on the frames of {found.data}, for a target of "
        f"{miss_rate:.1%}.{allowance}{others}\n{cost}\n{_ASSUMPTION}"
    )
    return found
