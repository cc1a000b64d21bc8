"""`streetseg.toml`: the optional file that settles what a folder leaves ambiguous."""

import dataclasses
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import numpy as np

from streetseg_jax.data.labels import VOID, Colour, LabelSpace
from streetseg_jax.errors import UserError
from streetseg_jax.files import read_text
from streetseg_jax.typed import Count, build

FILE_NAME = "streetseg.toml"


@dataclasses.dataclass(frozen=True)
class Description:
    format: Literal["", "masks", "coco", "yolo", "labelme", "cvat"] = ""
    images: str = ""  # folders: absolute, relative to the file, or the same under each split
    masks: str = ""
    instances: str = ""
    annotations: str = ""  # a pattern for the annotation files to read
    table: str = ""  # a class table's path
    classes: Literal["", "camvid", "cityscapes", "voc"] = ""  # or a known table
    names: list[str] = dataclasses.field(default_factory=list)  # of the values, counting up
    first_value: Count | None = None  # of a list of names
    mask_reading: Literal["", "values", "colours"] = ""
    mask_orientation: Literal["", "upright", "stored"] = ""
    unpainted: str = "background"  # the class of pixels outside all polygons, or "void"
    splits: dict[Literal["train", "val", "test"], list[str]] = dataclasses.field(
        default_factory=dict
    )
    void: list[str | int | Colour] = dataclasses.field(default_factory=list)
    merge: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    covers: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    groups: list[list[str]] = dataclasses.field(default_factory=list)
    protected: list[str] = dataclasses.field(default_factory=list)

    @property
    def folders(self) -> dict[str, str]:
        roles = {"photo": self.images, "mask": self.masks, "instances": self.instances}
        return {role: folder for role, folder in roles.items() if folder}

    def edit(self, labels: LabelSpace, voided: Collection[int]) -> tuple[LabelSpace, np.ndarray]:
        """The classes after void, merges, groups and protection, and the uint8[256] to them."""
        table = np.arange(256, dtype=np.uint8)
        if self.void or self.merge:
            targets = dict(enumerate(labels.names))
            for target, sources in self.merge.items():
                targets |= {labels.index(source): target for source in sources}
            for index in {*voided, *(labels.index(n) for n in self.void if isinstance(n, str))}:
                targets.pop(index, None)
            first = {name: i for i, name in reversed(targets.items())}
            names = sorted(first, key=first.__getitem__)
            table[:] = [names.index(targets[i]) if i in targets else VOID for i in range(256)]
            labels = LabelSpace.from_names(names, [labels.colours[first[name]] for name in names])
        labels = labels.grouped(self.groups) if self.groups else labels
        return labels.protecting(self.protected) if self.protected else labels, table


def read_description(root: Path) -> Description:
    path = root / FILE_NAME
    if not path.exists():
        return Description()
    try:
        fields = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error
    return build(Description, fields, str(path))
