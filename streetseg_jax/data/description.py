"""`streetseg.toml`: the optional file that settles what a folder leaves ambiguous."""

import dataclasses
import tomllib
import typing
from pathlib import Path

from streetseg_jax.data.tables import read_lines
from streetseg_jax.errors import UserError, unknown

FILE_NAME = "streetseg.toml"


@dataclasses.dataclass(frozen=True)
class Description:
    images: str = ""  # folders, relative to the file
    masks: str = ""
    instances: str = ""
    table: str = ""  # a class table's path
    names: list[str] = dataclasses.field(default_factory=list)  # of the values 0, 1, 2 ...
    void: list[str | int | list[int]] = dataclasses.field(default_factory=list)
    merge: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    groups: list[list[str]] = dataclasses.field(default_factory=list)
    protected: list[str] = dataclasses.field(default_factory=list)
    mask_orientation: str = ""

    @property
    def folders(self) -> dict[str, str]:
        roles = {"photo": self.images, "mask": self.masks, "instances": self.instances}
        return {role: folder for role, folder in roles.items() if folder}


def _has_type(value: object, hint: typing.Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is list:
        return isinstance(value, list) and all(_has_type(item, parts[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_has_type(v, parts[1]) for v in value.values())
    return any(_has_type(value, part) for part in parts) if parts else isinstance(value, hint)


def read_description(root: Path) -> Description:
    path = root / FILE_NAME
    if not path.exists():
        return Description()
    try:
        fields = tomllib.loads("\n".join(read_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}") from error
    hints = typing.get_type_hints(Description)
    for key, value in fields.items():
        if key not in hints:
            raise unknown(f"key in {path}:", key, hints)
        if not _has_type(value, hints[key]):
            raise UserError(f"{path}: '{key}' must be of type {hints[key]}, not {value!r}.")
    description = Description(**fields)
    if description.mask_orientation not in ("", "upright", "stored"):
        raise unknown("mask_orientation", description.mask_orientation, ["upright", "stored"])
    for folder in description.folders.values():
        if not (root / folder).is_dir():
            raise UserError(f"{path} names the folder {root / folder}, which does not exist.")
    return description
