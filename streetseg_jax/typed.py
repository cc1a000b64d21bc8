"""Build frozen dataclasses from plain values, checking every type, range and choice."""

import dataclasses
import functools
import math
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from streetseg_jax.errors import UserError, unknown


@dataclasses.dataclass(frozen=True)
class Range:
    low: float
    high: float
    words: str


Count = Annotated[int, Range(0, math.inf, "zero or more")]
PositiveCount = Annotated[int, Range(1, math.inf, "positive")]
Amount = Annotated[float, Range(0, math.inf, "zero or more")]
PositiveAmount = Annotated[float, Range(math.ulp(0), math.inf, "positive")]
Share = Annotated[float, Range(0, 1, "a share from 0 to 1")]
Byte = Annotated[int, Range(0, 255, "from 0 to 255")]


def build[Built](kind: type[Built], value: object, where: str) -> Built:
    """Absent fields take their defaults. `where` names the value in messages."""
    return _convert(kind, value, where)


@functools.cache
def _hints(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind, include_extras=True)


def _convert(hint: Any, value: Any, where: str) -> Any:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        value = _convert(parts[0], value, where)
        if not parts[1].low <= value <= parts[1].high:
            raise UserError(f"{where} must be {parts[1].words}, not {value}.")
        return value
    if origin is Literal:
        if value not in parts:
            raise unknown(where, str(value), map(str, parts))
        return value
    if origin in (typing.Union, types.UnionType):
        errors = []
        for part in parts:
            try:
                return _convert(part, value, where)
            except UserError as error:
                errors.append(error)
        raise errors[0]
    if origin in (tuple, list) and isinstance(value, list | tuple):
        items = parts[:1] * len(value) if origin is list or parts[-1] is ... else parts
        if len(items) != len(value):
            raise UserError(f"{where} takes {len(items)} values, not {value!r}.")
        return origin(_convert(*pair, where) for pair in zip(items, value, strict=True))
    if origin in (dict, Mapping) and isinstance(value, Mapping):
        return {
            _convert(parts[0], k, where): _convert(parts[1], v, f"{where}.{k}")
            for k, v in value.items()
        }
    if dataclasses.is_dataclass(hint) and isinstance(value, Mapping):
        return _fill(hint, value, where)
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    is_number = hint is float or (hint is int and isinstance(value, bool))
    if origin is None and not is_number and isinstance(value, hint):
        return value
    wanted = {tuple: "list", dict: "table", Mapping: "table"}.get(origin) or hint.__name__
    raise UserError(f"{where} takes a value of type {wanted}, not {value!r}.")


def _fill(kind: Any, values: Mapping[str, Any], where: str) -> Any:
    hints = _hints(kind)
    for key in values.keys() - hints.keys():
        raise unknown(f"key in {where}:", key, hints)
    fields = {key: _convert(hints[key], value, f"{where}.{key}") for key, value in values.items()}
    try:
        return kind(**fields)
    except TypeError as error:
        raise UserError(f"{where} is incomplete: {error}.") from error
