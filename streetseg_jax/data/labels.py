"""Label spaces: class names and colours, and what is known about a class from its name."""

import colorsys
import dataclasses
import re
from collections.abc import Iterable, Sequence

import numpy as np

from streetseg_jax.errors import UserError, unknown
from streetseg_jax.typed import Byte

VOID = 255
MAX_CLASSES = 255
Colour = tuple[Byte, Byte, Byte]

_SYNONYMS = {
    "person": "pedestrian people human persons pedestrians",
    "rider": "bicyclist cyclist riders cyclists motorcyclist",
    "vegetation": "tree trees",
    "trafficsign": "sign signsymbol roadsign",
    "pole": "columnpole",
    "sidewalk": "pavement footpath",
    "car": "cars",
    "motorcycle": "motorbike motor",
    "bicycle": "bike",
    "background": "bg",
}
_CANONICAL = {other: name for name, others in _SYNONYMS.items() for other in others.split()}
# The SFN paper's Table 2, extended to other street classes. Group 3 matters most.
_GROUPS = {
    name: group
    for group, names in {
        1: "sky building vegetation wall terrain field mountain bridge window background",
        2: "pole road sidewalk fence crosswalk streetlight",
        3: "trafficsign trafficlight car truck bus train person rider motorcycle bicycle",
    }.items()
    for name in names.split()
}


def plain(name: str) -> str:
    """A name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def canonical(name: str) -> str:
    """One spelling for a name and its synonyms."""
    return _CANONICAL.get(plain(name), plain(name))


def unnumbered(name: str) -> str:
    """The canonical name without a number after it, as in A2D2's `Pedestrian 2`."""
    return canonical(re.sub(r"(?<=\w) [0-9]+$", "", name))


def is_void(name: str) -> bool:
    return plain(name) in ("void", "unlabeled", "unlabelled", "ignore", "ignored")


def _distinct_colour(index: int) -> Colour:
    hue, value = index * 0.618034 % 1, (0.95, 0.7)[index // 3 % 2]
    red, green, blue = (round(255 * c) for c in colorsys.hsv_to_rgb(hue, 0.75, value))
    return red, green, blue


@dataclasses.dataclass(frozen=True)
class LabelSpace:
    """Classes, in the order of their ids."""

    names: tuple[str, ...]
    colours: tuple[Colour, ...]
    groups: tuple[int, ...] | None  # importance from 1 to 3, if known for every class
    protected: tuple[int, ...]  # the classes whose objects must not be missed

    @classmethod
    def from_names(
        cls, names: Iterable[str], colours: Sequence[Colour] | None = None
    ) -> LabelSpace:
        """A label space whose groups and protected classes follow from the names."""
        names = tuple(names)
        if not 2 <= len(names) <= MAX_CLASSES:
            raise UserError(
                f"The data has {len(names)} class(es): {', '.join(names[:5])}. "
                f"Segmentation needs at least 2, and the limit is {MAX_CLASSES}."
            )
        keys = [unnumbered(name) for name in names]
        known = all(key in _GROUPS for key in keys)
        return cls(
            names,
            tuple(colours or map(_distinct_colour, range(len(names)))),
            tuple(_GROUPS[key] for key in keys) if known else None,
            tuple(i for i, key in enumerate(keys) if key in ("person", "rider")),
        )

    def __post_init__(self) -> None:
        count = len(self.names)
        if not 0 < count <= MAX_CLASSES or {len(self.colours), len(self.groups or self.names)} != {
            count
        }:
            raise UserError(f"Up to {MAX_CLASSES} classes need one colour and one group each.")
        if not set(self.protected) <= set(range(count)) or not set(self.groups or ()) <= {1, 2, 3}:
            raise UserError("A protected class or an importance group does not exist.")

    def __len__(self) -> int:
        return len(self.names)

    def find(self, name: str) -> int | None:
        """The id of a name: as written, else apart from case and punctuation, else a synonym."""
        for spelling in (str, plain, canonical):
            spelt = [spelling(own) for own in self.names]
            if spelling(name) in spelt:
                return spelt.index(spelling(name))
        return None

    def index(self, name: str) -> int:
        found = self.find(name)
        if found is None:
            raise unknown("class", name, self.names)
        return found

    def protecting(self, names: Iterable[str]) -> LabelSpace:
        protected = tuple(sorted({self.index(name) for name in names}))
        if len(protected) == len(self):
            raise UserError("Not every class can be protected: leave out at least one.")
        return dataclasses.replace(self, protected=protected)

    def grouped(self, groups: Sequence[Sequence[str]]) -> LabelSpace:
        """With three lists of names, least important first. Classes left out are in the first."""
        if len(groups) != 3 or any(isinstance(names, str) for names in groups):
            raise UserError("Importance groups are three lists of class names, least first.")
        level = {self.index(name): g for g, names in enumerate(groups, 1) for name in names}
        return dataclasses.replace(self, groups=tuple(level.get(i, 1) for i in range(len(self))))

    def required_groups(self) -> tuple[int, ...]:
        if self.groups is None:
            raise UserError(
                "These classes have no importance groups. Give them, least important first, as "
                "--config.data.groups=\"[['sky'],['road'],['car']]\" or in streetseg.toml. "
                f"The classes are {', '.join(self.names)}."
            )
        return self.groups

    @property
    def background(self) -> int | None:
        """The class that stands for everything that has no other."""
        return self.find("background")

    @property
    def protected_names(self) -> list[str]:
        return [self.names[i] for i in self.protected]

    @property
    def palette(self) -> np.ndarray:
        """uint8[256,3]; void is black."""
        palette = np.zeros((256, 3), np.uint8)
        palette[: len(self)] = self.colours
        return palette
