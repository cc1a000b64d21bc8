"""The data sets of a run, with a teacher's labels for the photos that have boxes or nothing."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streetseg_jax.data.dataset import Computed, Dataset, Entry, Example, NoLabels, pixel_digest
from streetseg_jax.data.labels import VOID
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.media.images import encode, opened, read_image
from streetseg_jax.data.sources import DataArgument, function_of, name_of, open_data
from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike, write_durably
from streetseg_jax.hosts import say
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.loading import load_model
from streetseg_jax.progress import progress
from streetseg_jax.recall.objects import mask_of
from streetseg_jax.runtime import cache_dir, frames_in_flight
from streetseg_jax.settings import Data
from streetseg_jax.teaching.boxes import taught_label
from streetseg_jax.threads import ahead

_RULES = 1  # raised when `taught_label` changes, so that cached labels are made again


class TrainingSet(NamedTuple):
    trained: Dataset
    scored: Dataset  # the same, but with its boxes where a teacher made masks of them


class Teacher:
    """Labels each photo once. Its labels are cached as they are made, so a stop loses none."""

    def __init__(self, model: Predictor) -> None:
        self.model = model
        key = repr(
            (
                model.card.identity,
                model.options.scoring(),
                model.bias,
                model.labels.protected,
                _RULES,
            )
        )
        self._folder = cache_dir("taught") / hashlib.sha256(key.encode()).hexdigest()[:16]

    def label(self, entry: Entry, mapping: ClassMapping) -> Example:
        example = entry.load()
        boxes = None if example.boxes is None else (example.boxes.tolist(), mapping.summary)
        key = hashlib.sha256(repr((pixel_digest(example.image), boxes)).encode()).hexdigest()[:24]
        path = self._folder / f"{key}.png"
        try:
            with opened(path) as picture:
                label = np.asarray(picture)
        except UserError:
            logits = self.model.logits(example.image)
            label = taught_label(logits, example.image.shape, example.boxes, mapping)
            if example.boxes is None and self.model.bias:
                # What only the teacher's bias calls a person is taught neither way.
                people = self.model.labels.protected
                decided = self.model.decide(logits, label.shape)
                label[mask_of(decided, people) & ~mask_of(label, people)] = VOID
            write_durably(path, encode(label, "PNG"))
        return Example(example.name, example.image, label)

    def taught(self, dataset: Dataset, splits: Sequence[str]) -> Dataset:
        """Those splits of a set of boxes or bare photos, model-labelled now."""
        mapping = ClassMapping.between(self.model.labels, dataset.labels, dataset.covers)
        if dataset.boxes_only and not mapping.people:
            say(f"No class of {dataset.name} is one that the teacher protects. {mapping}")
        taught = {
            name: [
                Computed(entry.name, functools.partial(self.label, entry, mapping), entry.image)
                for entry in (dataset.split(name) if dataset.boxes_only else dataset.splits[name])
            ]
            for name in splits
            if name in dataset.splits
        }
        entries = [entry for split in taught.values() for entry in split]
        made = ahead(lambda entry: entry.load().name, entries, frames_in_flight())
        list(progress(made, f"Teacher on {dataset.name}", len(entries), "photo"))
        reason = f"Model-labelled by a teacher{', and corrected by boxes' * dataset.boxes_only}."
        identity = self.model.card.identity
        return Dataset(
            dataset.name, "other", [reason], self.model.labels, taught, labelled_by=identity
        )

    def photos(self, name: str, paths: Sequence[Path]) -> Dataset:
        """Bare photos as a set with the teacher's classes and no labels yet."""

        def load(path: Path) -> Example:
            image = read_image(path)
            return Example(path.stem, image, np.full(image.shape[:2], VOID, np.uint8))

        entries = [
            Computed(f"{p.parent.name}/{p.stem}", functools.partial(load, p), p) for p in paths
        ]
        return Dataset(name, "other", [], self.model.labels, {"train": entries}, is_divided=False)


def training_sets(
    sources: Sequence[DataArgument], settings: Data, teacher: PathLike | None, options: Options
) -> list[TrainingSet]:
    """One for each source. With a teacher, a source's unlabelled training photos make one more."""
    if settings.args and not any(map(function_of, sources)):
        raise UserError("config.data.args is for a function given as --data, and there is none.")
    model = Teacher(load_model(teacher, options)) if teacher else None
    advice = "To train on it, add --teacher accurate, which labels its photos."
    sets, extras = list[TrainingSet](), []
    for source in sources:
        try:
            dataset, is_bare = open_data(source, settings.args), False
        except NoLabels as error:
            if model is None:
                raise UserError(f"{error} {advice}") from error
            dataset, is_bare = model.photos(name_of(source), error.photos), True
        dataset = trained = dataset.for_training(settings.holdout)
        for line in dataset.remarks:
            say(f"{dataset.name}: {line}")
        if is_bare or dataset.boxes_only:
            if model is None:
                raise UserError(f"{dataset.name} has boxes and no masks. {advice}")
            needs_val = is_bare or not sets or settings.train_on_val
            trained = model.taught(dataset, ["train", "val"][: 1 + needs_val])
            if "holdout" in dataset.splits:
                trained = dataclasses.replace(trained, splits={**trained.splits, "holdout": []})
        sets.append(TrainingSet(trained, trained if is_bare else dataset))
        if model and (paths := dataset.unlabelled.get("train")):
            spare = model.taught(model.photos(f"{dataset.name}-unlabelled", paths), ["train"])
            extras.append(TrainingSet(spare, spare))
    if model and not any(trained.labelled_by for trained, _ in sets + extras):
        raise UserError("Every training photo has a mask, so --teacher has nothing to label.")
    return sets + extras
