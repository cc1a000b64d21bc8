"""The one way in which a model's classes meet a data set's."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streetseg_jax.data.labels import VOID, LabelSpace, canonical, unnumbered
from streetseg_jax.errors import UserError

Covers = Mapping[str, Sequence[str]]  # a class of the data, and the model's classes that it holds
# The broader class that stands in where one side lacks a class. These are CamVid's groupings.
_BROADER = {
    "truck": "car",
    "bus": "car",
    "train": "car",
    "wall": "building",
    "window": "building",
    "trafficlight": "trafficsign",
    "streetlight": "pole",
    "crosswalk": "road",
    "terrain": "vegetation",
    "grass": "vegetation",
    "rider": "person",
}


def _broader(name: str, space: LabelSpace) -> int | None:
    kind = unnumbered(name)
    found = None if kind == canonical(name) else space.find(kind)
    return space.find(_BROADER[kind]) if found is None and kind in _BROADER else found


def _leaders(links: Iterable[Sequence[int]]) -> np.ndarray:
    """uint8[256]: one id for each set of linked ids. An earlier link's first id leads."""
    table = np.arange(256, dtype=np.uint8)
    for link in reversed(list(links)):
        table[np.isin(table, table[list(link)])] = link[0]
    return table


def _links(model: LabelSpace, data: LabelSpace, own: Mapping[int, list[int]]) -> list[list[int]]:
    """For each class of the data, the model's classes that it is scored with."""
    links = [list(own.get(i, [])) for i in range(len(data))]
    for link, name in zip(links, data.names, strict=True):
        if not link and (wider := _broader(name, model)) is not None:
            link.append(wider)

    def left_over() -> list[int]:
        return sorted(set(range(len(model))).difference(*links))

    for index in left_over():
        if (wider := _broader(model.names[index], data)) is not None:
            links[wider].append(index)
    spare = [index for index in left_over() if index in model.protected]
    for index, name in enumerate(data.names):
        if canonical(name) in ("person", "rider"):
            links[index] = links[index] or list(spare)
    if data.background is not None:
        links[data.background] += left_over()
    if model.background is not None:
        links = [link or [model.background] for link in links]
    return links


@dataclasses.dataclass(frozen=True)
class ClassMapping:
    """Tables that bring truth and predictions to the classes that both sides can tell apart."""

    model: LabelSpace
    data: LabelSpace
    labels: LabelSpace  # what is scored. Ids are the model's; several that are merged take one.
    truth: np.ndarray  # uint8[256] from the data's ids; a class that the model lacks is void
    prediction: np.ndarray  # uint8[256] from the model's ids
    same: Mapping[int, list[int]]  # each class of the data that the model has, by name or `covers`

    @classmethod
    def between(
        cls, model: LabelSpace, data: LabelSpace, covers: Covers | None = None
    ) -> ClassMapping:
        same = {}
        for index, name in enumerate(data.names):
            names = [name, *(covers or {}).get(name, ())]
            if found := [i for i in map(model.find, names) if i is not None]:
                same[index] = list(dict.fromkeys(found))
        links = _links(model, data, same)
        prediction = _leaders(filter(None, links))
        truth = np.full(256, VOID, np.uint8)
        truth[: len(data)] = [prediction[link[0]] if link else VOID for link in links]
        names = list(model.names)
        for index, link in enumerate(links):
            if len(link) > 1 and model.find(data.names[index]) is None:
                names[truth[index]] = data.names[index]
        protected = set(prediction[list(model.protected)].tolist())
        if data.background is not None and data.background not in data.protected:
            protected.discard(int(truth[data.background]))
        labels = dataclasses.replace(model, names=tuple(names), protected=tuple(sorted(protected)))
        return cls(model, data, labels, truth, prediction, same)

    @classmethod
    def shared(cls, mappings: Sequence[ClassMapping]) -> list[ClassMapping]:
        """Several models' mappings to one data set, narrowed to what all of them tell apart."""
        first = mappings[0]
        kept = np.all([mapping.truth != VOID for mapping in mappings], 0)
        groups = (np.flatnonzero(kept & (m.truth == i)) for m in mappings for i in m.truth[kept])
        truth = np.where(kept, first.truth[_leaders(g.tolist() for g in groups)], VOID)
        protected = {int(i) for i in truth[kept & np.isin(first.truth, first.labels.protected)]}
        labels = dataclasses.replace(first.labels, protected=tuple(sorted(protected)))
        narrowed = []
        for mapping in mappings:
            table = np.full(256, VOID, np.uint8)
            table[mapping.truth[kept]] = truth[kept]
            tables = {"truth": truth.astype(np.uint8), "prediction": table[mapping.prediction]}
            narrowed.append(dataclasses.replace(mapping, labels=labels, **tables))
        return narrowed

    @property
    def scored(self) -> np.ndarray:
        """bool[classes]: those of `labels` that the truth can hold."""
        return np.isin(np.arange(len(self.labels)), self.truth)

    @property
    def data_scored(self) -> list[int]:
        return np.flatnonzero(self.truth != VOID).tolist()

    @property
    def people(self) -> list[int]:
        """The data's classes whose objects must not be missed."""
        return np.flatnonzero(np.isin(self.truth, self.labels.protected)).tolist()

    def protected_in_model(self) -> list[str]:
        """The model's classes for those that the data protects."""
        for name in (self.data.names[i] for i in self.data.protected if self.truth[i] == VOID):
            raise UserError(
                f"The data protects '{name}', which the model lacks. Say which of its classes "
                f'that holds in streetseg.toml: covers = {{ {name} = ["{self.model.names[-1]}"] }}.'
            )
        wanted = np.isin(self.prediction, self.truth[list(self.data.protected)])
        return [name for name, is_in in zip(self.model.names, wanted, strict=False) if is_in]

    def check(self, boxes_only: bool = False) -> ClassMapping:
        """Refuse if nothing could be scored."""
        if self.people if boxes_only else self.scored.sum() > 1:
            return self
        lack = "no protected class" if boxes_only else "fewer than two names"
        raise UserError(
            f"The model's classes ({', '.join(self.model.names)}) and the data's "
            f"({', '.join(self.data.names)}) share {lack}. Say what the data's classes hold in "
            'streetseg.toml, as in covers = { far = ["building", "tree"] }, or fine-tune with '
            "--init."
        )

    @property
    def summary(self) -> dict[str, str | None]:
        """Each of the data's classes, and the model's for it. Empty where they are the same."""
        summary: dict[str, str | None] = {}
        for name, target in zip(self.data.names, self.truth, strict=False):
            held = np.flatnonzero(self.prediction[: len(self.model)] == target)
            summary[name] = (
                None if target == VOID else " + ".join(self.model.names[i] for i in held)
            )
        is_plain = self.model.names == self.data.names == tuple(summary.values())
        return {} if is_plain else summary

    def __str__(self) -> str:
        pairs = (f"{name} -> {target or 'ignored'}" for name, target in self.summary.items())
        return "The data's classes map to the model's: " + ", ".join(pairs)
