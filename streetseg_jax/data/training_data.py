"""One or several data sets, surveyed and joined by class name for training."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from streetseg_jax.data.dataset import Computed, Dataset, Entry, Example
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.survey import FrameCache, Frames, Survey, survey
from streetseg_jax.errors import UserError, listed
from streetseg_jax.settings import Data

Sampler = Callable[[int], dict[str, np.ndarray]]  # sample n of a run


@dataclasses.dataclass(frozen=True)
class Part:
    """One data set's training frames, with the joined classes' ids."""

    frames: FrameCache
    survey: Survey
    known: np.ndarray  # bool[classes]: those that it labels
    share: float  # of the samples


@dataclasses.dataclass(frozen=True)
class _Chain:
    places: list[tuple[FrameCache, int]]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Example:
        frames, place = self.places[index]
        return frames[place]


@dataclasses.dataclass(frozen=True)
class TrainingData:
    kind: str  # which data set's recipe applies
    labels: LabelSpace
    parts: Sequence[Part]

    @functools.cached_property
    def frames(self) -> Frames:
        return _Chain([(part.frames, i) for part in self.parts for i in range(len(part.frames))])

    @functools.cached_property
    def survey(self) -> Survey:
        return Survey.joined([part.survey for part in self.parts])

    def mixed(self, samplers: Sequence[Sampler], seed: int) -> Sampler:
        """Draws from each part's sampler by its share."""
        if len(samplers) == 1:
            return samplers[0]
        shares = np.array([part.share for part in self.parts])
        is_partial = not all(part.known.all() for part in self.parts)

        def sample(position: int) -> dict[str, np.ndarray]:
            which = np.random.default_rng([seed, 3, position]).choice(len(shares), p=shares)
            known = {"known": self.parts[which].known} if is_partial else {}
            return samplers[which](position) | known

        return sample


def _join(spaces: Sequence[LabelSpace]) -> LabelSpace:
    """The first's classes, then each class of the others that is not there by name yet."""
    joined = spaces[0]
    for space in spaces[1:]:
        same = ClassMapping.between(joined, space).same
        new = [i for i in range(len(space)) if i not in same]
        protected = [*joined.protected_names, *space.protected_names]
        if new:
            joined = LabelSpace.from_names(
                [*joined.names, *(space.names[i] for i in new)],
                [*joined.colours, *(space.colours[i] for i in new)],
            )
        joined = joined.protecting(protected)
    return joined


def _relabelled(entry: Entry, table: np.ndarray) -> Example:
    example = entry.load()
    return dataclasses.replace(example, label=table.take(example.label))


def read_training_data(settings: Data, datasets: Sequence[Dataset]) -> TrainingData:
    """Reads and checks every training file."""
    labels = _join([dataset.labels for dataset in datasets])
    labels = labels.grouped(settings.groups) if settings.groups else labels
    labels = labels.protecting(settings.protected) if settings.protected else labels
    if settings.holdout and not any("holdout" in dataset.splits for dataset in datasets):
        raise UserError(f"config.data.holdout '{settings.holdout}' matches no frame.")
    names = ["train", "val"] if settings.train_on_val else ["train"]
    splits = [[e for name in names for e in dataset.split(name)] for dataset in datasets]
    shares = np.array(settings.shares or [len(split) for split in splits], float)
    if len(shares) != len(datasets):
        raise UserError(
            "config.data.shares takes one number for each of these: "
            + listed([dataset.name for dataset in datasets], 20)
        )
    parts = []
    for dataset, split, share in zip(datasets, splits, shares / shares.sum(), strict=True):
        table = np.full(256, VOID, np.uint8)
        for index, found in ClassMapping.between(labels, dataset.labels).same.items():
            table[index] = found[0]
        if (table != np.arange(256))[: len(dataset.labels)].any():
            split = [Computed(e.name, functools.partial(_relabelled, e, table)) for e in split]
        frames = FrameCache(split, settings.cache_mb * len(split) / sum(map(len, splits)))
        found_here = survey(frames, labels, dataset.labelled_by)
        if (found_here.counts.sum(0) > 0).sum() < 2:
            raise UserError(f"The training masks of {dataset.name} hold one class. Two are needed.")
        parts.append(Part(frames, found_here, np.isin(np.arange(len(labels)), table), share))
    return TrainingData(datasets[0].kind if len(parts) == 1 else "other", labels, parts)
