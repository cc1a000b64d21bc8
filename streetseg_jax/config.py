"""Load a config file, apply its presets and the user's changes, and compare configs."""

import ast
import dataclasses
import json
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streetseg_jax.errors import UserError, unknown
from streetseg_jax.outside import Given, taken_apart
from streetseg_jax.settings import METHODS, Settings, build_settings

Flat = Mapping[str, object]  # values by dotted key
_KEYWORDS = "model.network_args", "model.encoder_args", "loss.args", "data.args"
# The keys that may name code, each with the key of its keyword arguments.
_CODE = dict(zip(("model.network", "model.encoder", "loss.kind"), _KEYWORDS, strict=False))


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user wrote. It stays the same when a release changes defaults or presets."""

    method: str
    values: Flat  # of the user's own file
    presets: tuple[str, ...]
    own_presets: Mapping[str, Flat]  # those of `presets` that the user's file defines
    overrides: Flat
    generated: bool


@dataclasses.dataclass(frozen=True)
class Config:
    request: Request
    settings: Settings
    given: frozenset[str]  # the keys that the user chose, directly or through a preset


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


@dataclasses.dataclass(frozen=True)
class ConfigFile:
    values: Flat
    presets: Mapping[str, Flat]
    sweeps: Mapping[str, object]

    @classmethod
    def read(cls, path: Path) -> ConfigFile:
        try:
            module = runpy.run_path(str(path))
            config = module["get_config"]()
        except Exception as error:
            raise UserError(f"Cannot load {path} and call its get_config(): {error!r}") from error
        if not hasattr(config, "to_dict") or "method" not in config:
            raise UserError(f"get_config() in {path} must return a ConfigDict with a 'method'.")
        return cls(flatten(config.to_dict()), module.get("PRESETS", {}), module.get("SWEEPS", {}))

    def packaged(self) -> ConfigFile:
        """The config that this one extends."""
        method = str(self.values["method"])
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        return self.read(packaged_folder() / f"{method}.py")


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values by dotted key. Keyword arguments for the user's code stay one value."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping) and prefix + key not in _KEYWORDS
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    except ValueError, SyntaxError:
        return text


def _parse(value: object, default: object) -> object:
    """A flag's text as the kind of value that the key's default is."""
    if isinstance(value, str) and not isinstance(default, str):
        value = _literal(value)
    if isinstance(default, tuple | list) and isinstance(value, str | int | float):
        return value.split(",") if isinstance(value, str) else (value,)
    return value


def _storable(changes: Flat) -> Flat:
    """As JSON reads them back, so a fresh and a stored request compare equal. Objects get names."""
    code = {k: v for k, v in changes.items() if isinstance(v, Given)}
    for key in (key for key in _CODE if callable(changes.get(key))):
        target, keywords = taken_apart(changes[key])
        code[key] = Given.of(target)
        changes = {**{f"{_CODE[key]}.{name}": v for name, v in keywords.items()}, **changes}

    def text(value: object) -> object:
        if isinstance(value, Path):
            return str(value)
        raise UserError(f"A config is stored with its run, so it cannot hold {value!r}.")

    return json.loads(json.dumps({**changes, **code}, default=text)) | code


def resolve(request: Request, defaults: Flat, presets: Mapping[str, Flat]) -> tuple[Flat, set[str]]:
    """Nested values, and the keys that the user chose."""
    presets, defaults = {**presets, **request.own_presets}, _storable(defaults)
    for name in request.presets:
        if name not in presets:
            raise unknown("preset", name, presets)
    own = {k: v for k, v in request.values.items() if k not in defaults or v != defaults[k]}
    chosen = [own, *(presets[name] for name in request.presets), request.overrides]
    values: dict[str, Any] = dict(defaults)
    given = set()
    for place, changes in enumerate([presets["generated"] if request.generated else {}, *chosen]):
        for key, value in _storable(changes).items():
            parent, _, name = key.rpartition(".")
            if parent in _KEYWORDS and parent in defaults:
                value = _literal(value) if isinstance(value, str) else value
                key, value = parent, {**values[parent], name: value}
            if key not in defaults:
                raise unknown("config key", key, defaults)
            values[key] = _parse(value, defaults[key])
            given |= {key} if place else set()
    nested: dict[str, Any] = {}
    for key, value in _storable(values).items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested, given


def load_config(spec: str, overrides: Flat | None = None, generated: bool = False) -> Config:
    """A config with its presets, then the dotted `overrides`, applied, and checked whole."""
    path, names = split_spec(spec)
    file = ConfigFile.read(path)
    is_own = path.resolve() != (packaged_folder() / f"{file.values['method']}.py").resolve()
    base = file.packaged() if is_own else file
    used = [*names, *["generated"] * generated]
    request = Request(
        str(file.values["method"]),
        _storable(file.values if is_own else {}),
        tuple(names),
        {n: _storable(p) for n, p in file.presets.items() if is_own and n in used},
        _storable(overrides or {}),
        generated,
    )
    for name in set(names) - {*base.presets, *file.presets}:
        raise unknown("preset", name, {**base.presets, **file.presets})
    values, given = resolve(request, base.values, base.presets)
    return Config(request, build_settings(values), frozenset(given))


def refuse_ignored(settings: Settings, given: frozenset[str]) -> None:
    if ignored := sorted(given & {f"model.{key}" for key in settings.model.ignored()}):
        raise UserError(
            f"The chosen network ignores config.{', config.'.join(ignored)}. Leave out that "
            "setting or the preset that makes it, or choose a network that has it."
        )


def differences(old: Flat, new: Flat) -> list[str]:
    """One line for each key whose value differs. The size of the cache changes no result."""
    before, after = flatten(old), flatten(new)
    return [
        f"{key}: {before.get(key)!r} -> {after.get(key)!r}"
        for key in sorted((before.keys() | after.keys()) - {"data.cache_mb"})
        if before.get(key) != after.get(key)
    ]


def changed_settings(old: Settings, new: Settings) -> list[str]:
    return differences(dataclasses.asdict(old), dataclasses.asdict(new))
