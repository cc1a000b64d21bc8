"""Pick the fastest of several engines by a short measurement, which is kept on disk."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

import numpy as np

from streetseg_jax.files import write_durably
from streetseg_jax.inference.engines import Engine
from streetseg_jax.inference.frames import Network
from streetseg_jax.runtime import cache_dir, cpu_name

Select = Callable[[Sequence[Engine]], list[Engine]]
# A coarser precision must be this much faster to be chosen.
_HANDICAP = {"float32": 1.0, "bfloat16": 1.1, "int8": 1.15}
# Other work on the machine can decide a race. So a winner is final only once it has won again,
# so many seconds later or more.
_SECOND_RACE = 3600


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _float32_floor(operations: float) -> float:
    """Seconds that so many float32 operations take at least, by a plain product's pace."""
    square = np.ones((512, 512), np.float32)
    return (
        0.8 * operations / (2 * 512**3) * min(_seconds(lambda: square @ square) for _ in range(6))
    )


def race(
    engines: Sequence[Engine], start: Callable[[Engine], Callable[[], object]], operations: float
) -> Engine:
    """`start` compiles one and returns a call of it. One that cannot win is never compiled.

    A network of so many `operations` cannot beat the floor in float32, or half of the floor with
    the Winograd tiles of our JAX path.
    """
    floor, times = _float32_floor(operations), dict[Engine, float]()
    calls: dict[Engine, Callable[[], object]] = {}

    def measure(engine: Engine) -> None:
        seconds = _HANDICAP[engine.precision] * _seconds(calls[engine])
        times[engine] = min(seconds, times.get(engine, seconds))

    for engine in engines:
        least = floor / (1 + (engine.name == "jax")) if engine.precision == "float32" else 0
        if least < min(times.values(), default=np.inf):
            calls[engine] = start(engine)
            calls[engine]()
            measure(engine)
    for _ in range(3):  # the close ones again, in turns
        close = [engine for engine in times if times[engine] < 1.5 * min(times.values())]
        for engine in close if len(close) > 1 else ():
            measure(engine)
    return min(times, key=times.__getitem__)


class Choice:
    """The one engine that runs a model. Until a race has settled it, that is the first."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.engines, self.engine = engines, engines[0]

    def fastest(
        self,
        make: Callable[[Engine], Network],
        identity: object,
        operations: Callable[[tuple[int, int]], float],
    ) -> Network:
        """The race runs on the first frame. `identity` stands for the network and its size."""
        if len(self.engines) == 1:
            return make(self.engine)
        versions = [metadata.version(name) for name in sorted({e.name for e in self.engines})]
        key = repr((identity, self.engines, versions, cpu_name()))
        path = cache_dir("engines") / hashlib.sha256(key.encode()).hexdigest()[:32]
        earlier: list[str] = []
        with contextlib.suppress(OSError, LookupError, ValueError):
            earlier = path.read_text().splitlines()[-2:]
            is_confirmed = earlier.count(earlier[-1]) == 2
            if is_confirmed or time.time() - path.stat().st_mtime < _SECOND_RACE:
                self.engine = {str(engine): engine for engine in self.engines}[earlier[-1]]
                return make(self.engine)
        winner: list[Network] = []
        lock = threading.Lock()

        def settle(frame: np.ndarray, canvas: tuple[int, int]) -> Network:
            networks: dict[Engine, Network] = {}

            def start(engine: Engine) -> Callable[[], object]:
                network = networks[engine] = make(engine)
                return lambda: network(frame, canvas)

            self.engine = race(self.engines, start, operations(frame.shape[:2]))
            with contextlib.suppress(OSError):  # a read-only home costs only time
                write_durably(path, "\n".join([*earlier[-1:], str(self.engine)]).encode())
            return networks[self.engine]

        def run(frame: np.ndarray, canvas: tuple[int, int]) -> Any:
            with lock:
                if not winner:
                    winner.append(settle(frame, canvas))
            return winner[0](frame, canvas)

        return run
