"""Exceptions that the command line reports without a traceback."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


class UserError(ValueError):
    """A mistake in a file, flag or key. The command line prints it and exits with status 2."""


class Interrupted(Exception):
    """Training saved its state and stopped because of a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.status = 128 + signal_number


def unknown(kind: str, name: str, valid: Iterable[str]) -> UserError:
    """An error for a misspelt name that lists the valid ones."""
    valid = list(valid)
    close = difflib.get_close_matches(name, valid, n=1)
    hint = f" Did you mean '{close[0]}'?" if close else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Valid: {', '.join(valid) or 'none'}.")


def listed(items: Sequence[object], most: int = 3) -> str:
    """The first few, as the end of a sentence."""
    return ", ".join(map(str, items[:most])) + (" ..." if len(items) > most else ".")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the '{module}' package ({error}). Install streetseg-jax with its "
            f"'{extra}' extra: pip install '.[{extra}]' in a checkout."
        ) from error
