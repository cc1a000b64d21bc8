"""Load a config file, apply its presets and the user's changes, and compare configs."""

import ast
import json
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streetseg_jax.errors import UserError, unknown

if TYPE_CHECKING:
    from ml_collections import ConfigDict

Settings = dict[str, Any]  # a config as nested plain values, as it is stored

_POSITIVE = (
    "accumulate width size min_scale max_scale learning_rate per_frame neighbours count compactness"
)
_SHARES = (
    "rare_share paste_share mix_share camera_share countryside_share warmup final_rate softening"
)


def packaged_folder() -> Path:
    """The configs inside an installed package, or beside a checkout's."""
    installed = Path(__file__).parent / "configs"
    return installed if installed.is_dir() else Path(__file__).parent.parent / "configs"


def split_spec(spec: str) -> tuple[Path, list[str]]:
    """`sfn:paper,resnet34` or `my/config.py:paper` as a file and its presets."""
    name, colon, presets = spec.rpartition(":")
    if not colon or Path(spec).is_file() or "/" in presets or "\\" in presets:
        name, presets = spec, ""
    packaged = {path.stem: path for path in sorted(packaged_folder().glob("[!_]*.py"))}
    if name not in packaged and not Path(name).is_file():
        raise UserError(f"There is no config '{name}'. Give a file, or {', '.join(packaged)}.")
    return packaged.get(name, Path(name)), [p.strip() for p in presets.split(",") if p.strip()]


def read_config_file(path: Path) -> dict[str, Any]:
    """The file's globals: `get_config`, and optionally `PRESETS` and `SWEEPS`."""
    try:
        module = runpy.run_path(str(path))
        return {"PRESETS": {}, "SWEEPS": {}} | module | {"config": module["get_config"]()}
    except Exception as error:
        raise UserError(f"Cannot load {path} and call its get_config(): {error!r}") from error


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def _convert(key: str, value: Any, default: Any) -> Any:
    """A flag's text, or a Python value, as the type of the key's default."""
    given = value
    if isinstance(value, str) and not isinstance(default, str):
        try:
            value = ast.literal_eval(value.capitalize() if isinstance(default, bool) else value)
        except (ValueError, SyntaxError):
            value = (
                value.split(",") if isinstance(default, tuple) and value[:1].isalpha() else value
            )
    if isinstance(default, tuple) and isinstance(value, list | int):
        value = tuple(value) if isinstance(value, list) else (value,)
    if type(default) is float and type(value) is int:
        value = float(value)
    if type(value) is not type(default):
        raise UserError(f"config.{key} takes a {type(default).__name__}, not {given!r}.")
    return value


def _check_range(key: str, value: Any) -> None:
    if type(value) in (int, float):
        name = key.split(".")[-1]
        if not 0 <= value < float("inf") or (name in _POSITIVE.split() and value == 0):
            kind = "positive" if name in _POSITIVE.split() else "zero or more"
            raise UserError(f"config.{key} must be {kind}, not {value}.")
        if name in _SHARES.split() and value > 1:
            raise UserError(f"config.{key} is a share from 0 to 1, not {value}.")


def load_config(
    spec: str, overrides: Mapping[str, Any] | None = None, generated: bool = False
) -> "ConfigDict":
    """A config with its presets, then the dotted `overrides`, applied."""
    path, names = split_spec(spec)
    module = read_config_file(path)
    config, presets = module["config"], module["PRESETS"]
    if not hasattr(config, "to_dict") or "method" not in config:
        raise UserError(f"get_config() in {path} must return a ConfigDict with a 'method'.")
    defaults = flatten(config.to_dict())
    template = packaged_folder() / f"{config.method}.py"
    if not template.exists():
        raise unknown("method", config.method, ["sfn", "scnn", "fcn"])
    if template != path:  # a user's copy: catch misspelt keys, and fill in those left out
        own, config = defaults, read_config_file(template)["config"]
        defaults = flatten(config.to_dict())
    else:
        own = {}
    for name in names:
        if name not in presets:
            raise unknown("preset", name, presets)
    first = [presets["generated"]] if generated and "generated" in presets else []
    for changes in (own, *first, *(presets[name] for name in names), overrides or {}):
        for key, value in changes.items():
            if key not in defaults:
                raise unknown("config key", key, defaults)
            value = _convert(key, value, defaults[key])
            _check_range(key, value)
            config.update_from_flattened_dict({key: value})
    return config.lock()


def to_settings(config: "ConfigDict") -> Settings:
    """The config as it reads back from JSON, so that a fresh and a stored one compare equal."""
    return json.loads(json.dumps(config.to_dict()))


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """One line for each key whose value differs."""
    before, after = flatten(old), flatten(new)
    return [
        f"{key}: {before.get(key)!r} -> {after.get(key)!r}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    ]
