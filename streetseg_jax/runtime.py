"""Process-level settings, and a description of the machine."""

import contextlib
import ctypes
import functools
import mmap
import os
import platform
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from streetseg_jax.errors import UserError

_MMAP_MAX, _TRIM_THRESHOLD, _ARENA_MAX = -4, -1, -8  # glibc's numbers for these settings
_RESERVED = 2**32  # bytes of address space. Only what is used takes memory.
_VECTOR_FLAGS = "avx512_bf16", "avx512_vnni", "avx512f", "avx2"
_computing: list[int] = []  # the process in which a model was first opened


def refuse_forked() -> None:
    """JAX's threads do not survive a fork, so a child would wait for them for ever."""
    if not _computing:
        _computing.append(os.getpid())
    if _computing[0] != os.getpid():
        raise UserError(
            "This process was forked from one that had opened a model, and JAX cannot run in it. "
            'Start workers with multiprocessing.get_context("spawn"), or use threads.'
        )


def silence_dependencies() -> None:
    """Turn off telemetry and cloud probes. Dependencies read these when they are imported."""
    for name, value in {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "NO_GCE_CHECK": "true",
    }.items():
        os.environ.setdefault(name, value)


@functools.cache
def keep_freed_memory() -> None:
    """Make glibc reuse XLA's large buffers, on huge pages, instead of paging in new ones.

    This affects the whole process, so an import never calls it: only work on a model does, before
    JAX starts its threads. STREETSEG_KEEP_MEMORY=0 turns it off.
    """
    if platform.libc_ver()[0] != "glibc" or os.environ.get("STREETSEG_KEEP_MEMORY") == "0":
        return
    libc = ctypes.CDLL(None)
    for setting in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1), (_ARENA_MAX, 1)):
        libc.mallopt(*setting)
    # A freed block stays in the heap with its advice, and later buffers are cut from it.
    libc.valloc.restype, size = ctypes.c_void_p, ctypes.c_size_t(_RESERVED)
    if hasattr(mmap, "MADV_HUGEPAGE") and (block := ctypes.c_void_p(libc.valloc(size))):
        libc.madvise(block, size, mmap.MADV_HUGEPAGE)
        libc.free(block)


def cache_dir(name: str) -> Path:
    """A folder for things that can be made or downloaded again."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("STREETSEG_CACHE") or user_cache / "streetseg").absolute() / name


def cache_compilations() -> None:
    """Keep XLA's compiled programs on disk, unless the user has chosen a place already."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Programs are built for one CPU's instructions, and home folders are shared across hosts.
        import zlib

        machine = zlib.crc32((_cpu_field("flags") + _cpu_field("model name")).encode())
        jax.config.update("jax_compilation_cache_dir", str(cache_dir(f"xla-{machine:08x}")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so the block can save first. A second Ctrl-C acts at once."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}

    def defer(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:
            signal.signal(number, before[signal.SIGINT])

    for number in before:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def own_command(*arguments: object) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run this copy of the program, installed or not."""
    root = Path(__file__).parent.parent
    paths = [str(root)] if (root / "launch.py").exists() else []
    paths += filter(None, [os.environ.get("PYTHONPATH")])
    command = [sys.executable, "-P", "-m", "streetseg_jax", *map(str, arguments)]
    return command, {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


def cores() -> int:
    """The number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def peak_memory_mb() -> float | None:
    """None on Windows, which has no such count."""
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


@functools.cache
def _cpu_field(name: str) -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return ""


def on_accelerator() -> bool:
    import jax

    return jax.default_backend() != "cpu"


def has_bfloat16() -> bool:
    """Whether matrix products are faster in bfloat16 here."""
    return on_accelerator() or "avx512_bf16" in _cpu_field("flags").split()


def frames_in_flight() -> int:
    """Threads that label frames: enough to overlap host work, and to fill a device's batches."""
    return 16 if on_accelerator() else 2 + cores() // 8


def cpu_name() -> str:
    """The CPU's model and its widest vector instructions."""
    flags = _cpu_field("flags").split()
    vector = next((flag for flag in _VECTOR_FLAGS if flag in flags), "")
    family = _cpu_field("cpu family") and f"family {_cpu_field('cpu family')}"
    parts = _cpu_field("model name") or platform.processor(), family, vector, f"{cores()} cores"
    return ", ".join(part for part in parts if part)


def hardware() -> dict[str, object]:
    """The CPU and JAX's devices."""
    import jax

    return {
        "cpu": cpu_name(),
        "devices": [device.device_kind for device in jax.devices()],
        "processes": jax.process_count(),
    }


def versions() -> dict[str, str]:
    """Versions of Python and of the packages that decide a result."""
    from streetseg_jax import __version__

    names = "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow"
    own = {"python": platform.python_version(), "streetseg-jax": __version__}
    return own | {name: metadata.version(name) for name in names}


def describe_devices() -> str:
    """One line on the devices in use, with advice where a GPU lies idle."""
    import jax

    devices = jax.devices()
    if devices[0].platform != "cpu":
        return f"Devices: {len(devices)} x {devices[0].device_kind}"
    line = f"Devices: {len(devices)} x CPU ({cpu_name()})"
    if shutil.which("nvidia-smi") and Path("/dev/nvidiactl").exists():
        line += "\nAn NVIDIA GPU is present but unused. To use it: pip install '.[cuda]'"
    return line
