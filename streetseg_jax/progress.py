"""Terminal output: progress bars with the time left, and tables."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    items: Iterable[Any] | None,
    title: str,
    total: int | None,
    unit: str,
    hidden: bool = False,
    done: int = 0,
) -> tqdm:
    """A bar that stays, for the main work of a command. In a log it is drawn twice a minute."""
    interval = 0.3 if sys.stderr.isatty() else 30
    timing = {"mininterval": interval, "maxinterval": 60, "smoothing": 0.05}
    return tqdm(items, title, total, initial=done, unit=unit, disable=hidden, **timing)


def passing(items: Iterable[Any], title: str, total: int, hidden: bool = False) -> tqdm:
    """A bar for a pass over frames. It shows only on a terminal, and vanishes afterwards."""
    return tqdm(items, title, total, leave=False, unit="frame", disable=hidden or None)


def text_table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    """Aligned columns for a terminal."""
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines
    )
