"""Start or resume a run, and train it to its end."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from streetseg_jax import hosts, runtime
from streetseg_jax.arrays import Arrays
from streetseg_jax.config import Config, differences, load_config, refuse_ignored, split_spec
from streetseg_jax.data.dataset import Dataset
from streetseg_jax.data.labels import MAX_CLASSES
from streetseg_jax.data.sources import DataArgument, as_list, name_of
from streetseg_jax.data.survey import digests_of
from streetseg_jax.data.training_data import TrainingData, read_training_data
from streetseg_jax.errors import UserError
from streetseg_jax.evaluation.scoring import mapping_for, tally_model
from streetseg_jax.files import PathLike
from streetseg_jax.hosts import say
from streetseg_jax.inference.options import Options
from streetseg_jax.loading import make_predictor
from streetseg_jax.measuring import evaluate_split
from streetseg_jax.methods import method_of
from streetseg_jax.settings import Settings, outside_code
from streetseg_jax.storage.card import Card, Source, Start, StoredModel
from streetseg_jax.storage.checkpoints import Record
from streetseg_jax.storage.models import check_trust, read_model
from streetseg_jax.storage.run_directory import RunDirectory
from streetseg_jax.teaching.sets import training_sets
from streetseg_jax.training import resuming
from streetseg_jax.training.fine_tuning import adopt_network, class_axes, transfer
from streetseg_jax.training.loop import train_loop
from streetseg_jax.training.trainer import Trainer

_VALIDATION_FRAMES = 24  # during training; the final score uses all of val


def settle(run: RunDirectory, config: Config, start: Start, trust: bool) -> Settings:
    """The settings to train with, checked before any work: the run's own if it has begun."""
    if start.minutes is not None and not 0 < start.minutes < float("inf"):
        raise UserError(f"--minutes must be positive, not {start.minutes}.")
    if start.minutes and "train.steps" in config.request.overrides:
        raise UserError("Give --minutes or --config.train.steps, not both.")
    settings = config.settings
    if run.exists():
        card = run.card()
        changes = resuming.changes_from(card, config) + resuming.changed_flags(card.started, start)
        resuming.refuse_changes(run, changes)
        settings = resuming.resumed_settings(card, config)
    else:
        run.check_unused()
        if start.init:
            settings = adopt_network(settings, read_model(start.init).card.config, config.given)
        refuse_ignored(settings, config.given)
    check_trust(settings, start.init or run.path, trust, outside_code(config.settings))
    method_of(settings).check()
    return settings


def _validate(card: Card, assets: Arrays, dataset: Dataset, weights: Arrays) -> dict[str, float]:
    options = Options(engine="jax")  # so that a resumed run scores the same on every machine
    model, val = make_predictor(StoredModel(card, weights, assets), options), dataset.split("val")
    sample = val[:: -(-len(val) // _VALIDATION_FRAMES)]
    scores = tally_model(model, sample, mapping_for(model, dataset), brief=True).confusion
    return {"val_mean_iou": scores.mean_iou, "val_pixel_accuracy": scores.pixel_accuracy}


@dataclasses.dataclass(frozen=True)
class _Training:
    """A run that is ready to step."""

    card: Card
    assets: Arrays
    trainer: Trainer
    record: Record
    items: dict[str, Arrays]


def _first_weights(card: Card, datasets: Sequence[Dataset]) -> Arrays:
    method, init = method_of(card.config), card.started.init
    fresh = method.initial_weights(card.labels, card.plan)
    if init is None:
        return fresh | method.imported_weights(fresh)
    covers = {name: held for dataset in datasets for name, held in dataset.covers.items()}
    count = len(card.labels) + (1 if len(card.labels) < MAX_CLASSES else -1)
    axes = class_axes(fresh, method.weight_shapes(count, card.plan))
    return transfer(read_model(init), fresh, card.labels, covers, init, axes)


def _trainer(card: Card, data: TrainingData, assets: Arrays) -> Trainer:
    method = method_of(card.config)
    imported = card.started.init is not None or method.imports_weights
    return Trainer(
        method.make_task(data, card.plan, assets), card.config, card.plan.batch, imported
    )


def _begin(
    settings: Settings, start: Start, datasets: Sequence[Dataset], data: TrainingData
) -> _Training:
    method, origin = method_of(settings), read_model(start.init) if start.init else None
    trained_on = sorted({*(origin.card.trained_on if origin else []), *data.survey.digests})
    source = Source(" + ".join(dataset.name for dataset in datasets), data.survey.fingerprint)
    start = dataclasses.replace(start, versions=runtime.versions(), hardware=runtime.hardware())
    card = Card(settings, data.labels, method.plan(data, start.minutes), source, trained_on, start)
    weights = _first_weights(card, datasets)
    assets = method.make_assets(data, origin.assets if origin else {})
    trainer = _trainer(card, data, assets)
    if start.minutes:  # a first guess, less an allowance for checkpoints and validation
        seconds = trainer.seconds_per_step(weights, patience=min(5, start.minutes))
        steps = int(hosts.from_all(b"%d" % max(1, 0.95 * 60 * start.minutes / seconds))[0])
        card = dataclasses.replace(card, plan=dataclasses.replace(card.plan, steps=steps))
    return _Training(card, assets, trainer, Record(0, 0, 0.0, None), {"weights": weights})


def _resume(
    run: RunDirectory, settings: Settings, datasets: Sequence[Dataset], data: TrainingData
) -> _Training:
    card, assets = dataclasses.replace(run.card(), config=settings), run.assets()
    prints = ({"data fingerprint": source.fingerprint} for source in (card.data, data.survey))
    resuming.refuse_changes(run, differences(*prints))
    if run.checkpoints.steps():
        record, items = run.checkpoints.restore_latest(["weights", "optimizer"])
    else:
        record, items = Record(0, 0, 0.0, None), {"weights": _first_weights(card, datasets)}
    say(f"Resuming from step {record.step} of {card.plan.steps} in {run.path}")
    return _Training(card, assets, _trainer(card, data, assets), record, items)


def train_run(
    run: RunDirectory, settings: Settings, start: Start, read: Callable[[], Sequence[Dataset]]
) -> StoredModel:
    """The trained model. `read` gives the data sets, of which the first is validated on."""
    runtime.cache_compilations()
    with contextlib.ExitStack() as stack:
        has_begun = run.exists()
        if has_begun and hosts.is_writer():
            stack.enter_context(run.locked())
        datasets = read()
        data = read_training_data(settings.data, datasets)
        digests_of(datasets[0].split("val"))  # checks its files
        say(runtime.describe_devices())
        if has_begun:
            training = _resume(run, settings, datasets, data)
        else:
            training = _begin(settings, start, datasets, data)
            hosts.from_all()  # every host has seen that the run is new
            if hosts.is_writer():
                stack.enter_context(run.locked())
                run.check_unused()
                run.create(training.card, training.assets)
        card, plan = dataclasses.replace(training.card, calibration=None), training.card.plan
        network = method_of(settings).describe(card.started.init)
        say(
            f"{network}: {plan.steps} steps of {plan.batch} x {plan.crop} "
            f"pixels on {len(data.frames)} frames of {card.data.name}, {len(card.labels)} classes"
        )
        if training.record.step < plan.steps:
            if training.card.calibration and hosts.is_writer():
                say("More training drops the calibration.")
                run.set_calibration(None)
            validate = functools.partial(_validate, card, training.assets, datasets[0])
            state = training.trainer.state(**training.items)
            train_loop(training.trainer, state, training.record, card, run, validate)
        hosts.from_all()  # the last checkpoint is on disk
        model = run.model()
    return dataclasses.replace(model, card=dataclasses.replace(model.card, config=settings))


def default_workdir(config: str, data: Sequence[DataArgument]) -> Path:
    path, presets = split_spec(config)
    return Path("runs") / "-".join([path.stem, *presets, *map(name_of, data)])


def train(
    config: str = "sfn",
    data: DataArgument | Sequence[DataArgument] | None = None,
    workdir: PathLike | None = None,
    minutes: float | None = None,
    init: PathLike | None = None,
    overrides: Mapping[str, object] | None = None,
    teacher: PathLike | None = None,
    trust: bool = False,
) -> Path:
    """Train and return the run directory. `overrides` maps dotted config keys to values."""
    runtime.keep_freed_memory()
    sources = as_list(data) or ["generated"]
    loaded = load_config(config, overrides, generated=sources == ["generated"])
    run = RunDirectory(workdir or default_workdir(config, sources))
    start = Start(minutes, str(init or "") or None, str(teacher or "") or None, loaded.request)
    settings = settle(run, loaded, start, trust)
    if not data:
        say("No --data given: training briefly on generated street scenes.")
    read = functools.cache(
        functools.partial(training_sets, sources, settings.data, teacher, Options(trust=trust))
    )
    model = make_predictor(train_run(run, settings, start, lambda: [s.trained for s in read()]))
    for place, (_, dataset) in enumerate(read()):
        name = f"eval-{place + 1}-" + re.sub(r"[^\w.-]", "_", dataset.name) if place else "eval"
        if "val" in dataset.splits:
            evaluate_split(model, run.path, dataset, "val", run.path / name)
    return run.path
