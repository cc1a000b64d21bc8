"""Gather the frames of several threads into batches, without making any of them wait for one."""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(eq=False)
class _Request:
    key: Any
    item: Any
    result: Any = None


class Batcher:
    """One call of `run(key, items)` at a time. Items that arrive meanwhile share the next call.

    A call has one item or, filled up with repeats, `most`. So two programs serve each key.
    """

    def __init__(self, run: Callable[[Any, list[Any]], list[Any]], most: int) -> None:
        self._run, self._most, self._lock = run, most, threading.Lock()
        self._waiting: list[_Request] = []

    def __call__(self, key: Any, item: Any) -> Any:
        own = _Request(key, item)
        self._waiting.append(own)
        with self._lock:
            self._waiting.remove(own)
            if own.result is None:
                others = [r for r in self._waiting.copy() if r.key == key and r.result is None]
                batch = [own, *others][: self._most if 2 * (len(others) + 1) >= self._most else 1]
                items = [request.item for request in batch]
                items += [item] * (self._most - len(batch)) * (len(batch) > 1)
                for request, result in zip(batch, self._run(key, items), strict=False):
                    request.result = result
        return own.result
