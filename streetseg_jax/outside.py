"""The user's own code, named as `module:name` or given as an object."""

import dataclasses
import functools
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from streetseg_jax.errors import UserError

_unimportable: dict[str, object] = {}  # local classes and lambdas, so that their runs open here


class Given(str):
    """An object's `module:name`, which holds the object, so that it needs no import."""

    target: object

    @classmethod
    def of(cls, target: object) -> Given:
        named: Any = getattr(target, "func", target)  # of a partial
        named = named if hasattr(named, "__qualname__") else type(named)
        given = cls(f"{named.__module__}:{named.__qualname__}")
        given.target = target
        if "<" in given:
            _unimportable[given] = target
        return given

    def __deepcopy__(self, memo: object) -> Given:
        return self


def taken_apart(target: object) -> tuple[object, dict[str, object]]:
    """A module as its class and its fields, or a partial as its function and its keywords.

    A run stores those, so that another process can make the same object.
    """
    if isinstance(target, functools.partial) and not target.args:
        return target.func, dict(target.keywords)
    if (
        not dataclasses.is_dataclass(target)
        or isinstance(target, type)
        or not hasattr(target, "apply")
    ):
        return target, {}
    fields = (f for f in dataclasses.fields(target) if f.name not in ("classes", "parent", "name"))
    return type(target), {
        f.name: v for f in fields if (v := getattr(target, f.name)) is not f.default
    }


def is_outside(name: str) -> bool:
    return isinstance(name, Given) or re.fullmatch(r"[\w.]+:[\w.<>]+", name) is not None


def resolve(name: str) -> Any:
    """Import from the environment or the current folder. The caller has settled trust."""
    if isinstance(name, Given):
        return name.target
    if name in _unimportable:
        return _unimportable[name]
    module, _, attributes = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    try:
        return functools.reduce(getattr, attributes.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, SyntaxError) as error:
        raise UserError(
            f"Cannot import {name}: {error}. Install its module, or run in the folder that has it."
        ) from error


def bind(
    function: Callable[..., Any], keywords: Mapping[str, object], key: str
) -> functools.partial[Any]:
    """The function with the config's keyword arguments, which are checked now."""
    try:
        inspect.signature(function).bind_partial(**keywords)
    except TypeError as error:
        name = getattr(function, "__name__", "it")
        raise UserError(f"config.{key} does not fit {name}: {error}.") from error
    return functools.partial(function, **keywords)
