"""`train`: start or resume a run, then score it on val."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from streetseg_jax import runtime
from streetseg_jax.card import Arrays, Card, Plan, StoredModel
from streetseg_jax.commands.evaluate import evaluate_split
from streetseg_jax.config import Settings, differences, load_config, split_spec, to_settings
from streetseg_jax.data.dataset import Dataset, Split
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.sources import open_data
from streetseg_jax.data.survey import FrameCache, digests_of, survey
from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike
from streetseg_jax.methods.base import TrainingData, method_of
from streetseg_jax.methods.fine_tuning import adopt_network, transfer
from streetseg_jax.methods.loading import load_model, read_model
from streetseg_jax.methods.predictor import Predictor
from streetseg_jax.methods.scoring import tally_model
from streetseg_jax.models.variables import nested
from streetseg_jax.training import hosts
from streetseg_jax.training.checkpoints import Record
from streetseg_jax.training.hosts import say
from streetseg_jax.training.loop import Schedule, Trainer, train_loop
from streetseg_jax.training.optimizers import learning_rate, make_optimizer
from streetseg_jax.training.run_directory import RunDirectory

_VALIDATION_FRAMES = 24  # during training; the final score uses all of val


def default_workdir(config: str, data: PathLike | None) -> Path:
    path, presets = split_spec(config)
    source = Path(str(data or "generated").replace(":", "-")).resolve().name
    return Path("runs") / "-".join([path.stem, *presets, source])


def _labels(config: Settings, dataset: Dataset) -> LabelSpace:
    labels = dataset.labels
    if config["data"]["groups"]:
        labels = labels.grouped(config["data"]["groups"])
    return labels.protecting(config["data"]["protected"]) if config["data"]["protected"] else labels


def read_training_data(config: Settings, dataset: Dataset) -> tuple[TrainingData, Split]:
    """The training data and the val split, with every file of both checked."""
    labels, split, val = _labels(config, dataset), dataset.split("train"), dataset.split("val")
    if config["data"]["holdout"] and "holdout" not in dataset.splits:
        raise UserError(f"config.data.holdout '{config['data']['holdout']}' matches no frame.")
    frames = FrameCache(
        [*split, *val] if config["data"]["train_on_val"] else split, config["data"]["cache_mb"]
    )
    found = survey(frames, labels)
    if (found.counts.sum(0) > 0).sum() < 2:
        raise UserError(f"The training masks of {dataset.name} hold one class. Two are needed.")
    digests_of(val)
    return TrainingData(dataset.kind, labels, frames, found), val


def _first_weights(
    config: Settings, labels: LabelSpace, init: str | None
) -> tuple[Arrays, list[str]]:
    """The weights at step 0, and the frames that they have been trained on already."""
    method = method_of(config)
    fresh = method.initial_weights(config, labels)
    if init is None:
        return fresh | method.imported_weights(config, fresh), []
    source = read_model(init)
    return transfer(source, fresh, labels, init), source.card.trained_on


def make_trainer(
    config: Settings, data: TrainingData, plan: Plan, weights: Arrays, init: str | None
) -> Trainer:
    settings, training = config["optimizer"], config["train"]
    pretrained = init is not None or config["model"]["weights"] != "none"
    slow = settings["pretrained_rate"] if pretrained else 1.0
    rates: Any = {name: slow if "/encoder/" in name else 1.0 for name in weights}
    optimizer = make_optimizer(settings["kind"], settings["weight_decay"], nested(rates)["params"])
    task = method_of(config).make_task(config, data, plan)
    parts, frozen = training["accumulate"], training["freeze_batch_norm"]
    return Trainer(task, optimizer, config["seed"], plan.batch, parts, frozen)


def _steps_in(minutes: float, trainer: Trainer, weights: Arrays) -> int:
    """The steps that fit, less an allowance for timing them, checkpoints and validation."""
    seconds = trainer.seconds_per_step(weights, patience=min(10, minutes))
    steps = max(1, int(0.95 * 60 * minutes / seconds))
    return int(hosts.from_all(str(steps).encode())[0])


def _schedule(config: Settings, steps: int) -> Schedule:
    optimizer, training = config["optimizer"], config["train"]
    shape = {key: optimizer[key] for key in ("warmup", "final_rate", "drop_every")}
    rate = functools.partial(learning_rate, steps=steps, peak=optimizer["learning_rate"], **shape)
    longest = 200 if jax.default_backend() == "cpu" else 2000
    every = training["checkpoint_every"] or max(1, min(-(-steps // 8), longest))
    count = training["validations"]
    return Schedule(steps, rate, every, frozenset(steps * i // count for i in range(1, count + 1)))


def _refuse_changes(run: RunDirectory, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    if changes := [line for line in differences(old, new) if "cache_mb" not in line]:
        raise UserError(
            f"{run.path} holds a run with other settings or data:\n  "
            + "\n  ".join(changes)
            + "\nRepeat the first command to resume it, or choose another --workdir."
        )


def train(
    config: str = "sfn",
    data: PathLike | None = None,
    workdir: PathLike | None = None,
    minutes: float | None = None,
    init: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Path:
    """Train and return the run directory. `overrides` maps dotted config keys to values."""
    settings = to_settings(load_config(config, overrides, generated=data in (None, "generated")))
    if minutes is not None and not 0 < minutes < float("inf"):
        raise UserError(f"--minutes must be positive, not {minutes}.")
    if minutes and "train.steps" in (overrides or {}):
        raise UserError("Give --minutes or --config.train.steps, not both.")
    run = RunDirectory(workdir or default_workdir(config, data))
    start_from = str(init) if init else None
    asked = {"minutes": minutes, "init": start_from}
    runtime.cache_compilations()
    with contextlib.ExitStack() as stack:
        card = run.card() if run.exists() else None
        if start_from:
            origin = card or read_model(start_from).card
            settings = adopt_network(settings, origin.config, overrides or {})
        if card is None:
            run.check_unused()
        else:
            if hosts.is_writer():
                stack.enter_context(run.locked())
            before = {key: card.started[key] for key in asked}
            _refuse_changes(run, card.config | before, settings | asked)
        if data is None:
            say("No --data given: training briefly on generated street scenes.")
        dataset = open_data(data or "generated").for_training(settings["data"]["holdout"])
        training_data, val = read_training_data(settings, dataset)
        labels, method = training_data.labels, method_of(settings)
        source = {"name": dataset.name, "fingerprint": training_data.survey.fingerprint}
        if card:
            old, new = ({"data fingerprint": d["fingerprint"]} for d in (card.data, source))
            _refuse_changes(run, old, new)
        say(runtime.describe_devices())

        if card and run.checkpoints.steps():
            start, items = run.checkpoints.restore_latest(["weights", "optimizer"])
        else:
            weights, inherited = _first_weights(settings, labels, start_from)
            start, items = Record(0, 0, 0.0, None), {"weights": weights}
        plan = card.plan if card else method.plan(settings, training_data, minutes)
        trainer = make_trainer(settings, training_data, plan, items["weights"], start_from)
        if card:
            say(f"Resuming from step {start.step} of {plan.steps} in {run.path}")
            assets = run.assets()
        else:
            hosts.from_all()  # every host has seen that the run is new
            if hosts.is_writer():
                stack.enter_context(run.locked())
                run.check_unused()
            assets = method.make_assets(settings, training_data)
            if minutes:
                plan = dataclasses.replace(plan, steps=_steps_in(minutes, trainer, weights))
            started = asked | {"versions": runtime.versions(), "hardware": runtime.hardware()}
            trained_on = sorted({*inherited, *training_data.survey.digests})
            card = Card(settings, labels, plan, source, trained_on, started)
            if hosts.is_writer():
                run.create(card, assets)
        say(
            f"{method.describe(settings)}: {plan.steps} steps of {plan.batch} x {plan.crop} pixels "
            f"on {len(training_data.frames)} frames of {dataset.name}, {len(labels)} classes"
        )
        if start.step < plan.steps:
            if card.calibration and hosts.is_writer():
                say("More training drops the calibration.")
                run.set_calibration(None)
            card = dataclasses.replace(card, calibration=None)
            sample = val[:: -(-len(val) // _VALIDATION_FRAMES)]
            validate = functools.partial(_validate, card, assets, sample)
            state, schedule = trainer.state(**items), _schedule(settings, plan.steps)
            train_loop(trainer, state, start, schedule, run, validate)
        hosts.from_all()  # the last checkpoint is on disk
        evaluate_split(load_model(run.path), run.path, dataset, "val", run.path / "eval")
    return run.path


def _validate(card: Card, assets: Arrays, split: Split, weights: Arrays) -> dict[str, float]:
    scores = tally_model(Predictor(StoredModel(card, weights, assets)), split, brief=True).confusion
    return {"val_mean_iou": scores.mean_iou, "val_pixel_accuracy": scores.pixel_accuracy}
