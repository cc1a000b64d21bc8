"""Time our side and the peers' in turns, so that a noisy machine slows all of them alike."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from streetseg_jax import runtime
from streetseg_jax.arrays import Arrays
from streetseg_jax.kernels import convolution, pooling

Case = Callable[[], tuple[float, Any]]  # one call: its seconds and its result
_OUR_ALLOCATOR = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("mmap_max=0", "trim_threshold=8000000000", "arena_max=1", "hugetlb=1")
)


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--peers", default=sys.executable, help="the peers' Python")
    result.add_argument("--repeats", type=int, default=7)
    return result


def timed(function: Callable[[], Any]) -> Case:
    def case() -> tuple[float, Any]:
        start = time.perf_counter()
        result = function()
        return time.perf_counter() - start, result

    return case


@contextlib.contextmanager
def plain_flax() -> Iterator[None]:
    """What is traced in this block uses XLA's own convolution and pooling."""
    tuned = convolution.tuned_for
    convolution.convolution.clear_cache()
    convolution.tuned_for = pooling.tuned_for = lambda dtype: False
    try:
        yield
    finally:
        convolution.tuned_for = pooling.tuned_for = tuned
        convolution.convolution.clear_cache()


class Peers:
    """The process of `peers.py`."""

    def __init__(self, python: str, weights: Arrays, allocator: bool = False) -> None:
        """`allocator` gives it our settings of glibc's allocator, in place of the default ones."""
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        safetensors.numpy.save_file(weights, self.folder / "weights.safetensors")
        device = "cpu" if jax.default_backend() == "cpu" else "cuda"
        command = [
            python,
            "-u",
            str(Path(__file__).with_name("peers.py")),
            str(self.folder),
            device,
        ]
        environment = os.environ | ({"GLIBC_TUNABLES": _OUR_ALLOCATOR} if allocator else {})
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        print(runtime.describe_devices(), runtime.versions() | self._answer(), sep="\n")

    def _answer(self) -> Any:
        line = self._process.stdout.readline()
        return json.loads(line) if line else sys.exit("The peers' process ended. See --peers.")

    def case(self, name: str, frames: np.ndarray, *others: str) -> Case:
        file = "x".join(map(str, frames.shape)) + ".npy"
        np.save(self.folder / file, frames)

        def call() -> tuple[float, Any]:
            print(json.dumps([name, file, *others]), file=self._process.stdin, flush=True)
            return self._answer(), np.load(self.folder / "result.npy")

        return call

    def close(self) -> None:
        self._process.communicate()
        self._scratch.cleanup()


def race(cases: Mapping[str, Case], repeats: int) -> dict[str, tuple[float, Any]]:
    """Each case's median milliseconds, and the result of its first call."""
    first = {name: case()[1] for name, case in cases.items()}
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(repeats + 1):
        for name, case in cases.items():
            time.sleep(0.05)  # the last runtime's threads stop spinning
            times[name].append(1000 * case()[0])
    return {name: (statistics.median(times[name][1:]), first[name]) for name in cases}
