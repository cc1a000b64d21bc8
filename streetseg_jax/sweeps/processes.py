"""Run trials as child processes, so that a crash ends one trial and each has its own device."""

import collections
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence

from streetseg_jax import runtime
from streetseg_jax.errors import Interrupted, UserError


def only(device: str) -> dict[str, str]:
    """The variables that show a process one GPU or TPU chip, counted among the visible ones."""
    variables = dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS"), "1,1,1")
    for name in ("CUDA_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS"):
        visible = [item.strip() for item in os.environ.get(name, "").split(",") if item]
        if not visible or not device.isdecimal():
            variables[name] = device
        elif int(device) < len(visible):
            variables[name] = visible[int(device)]
        else:
            raise UserError(
                f"--devices counts from 0 within {name}={os.environ[name]}: {device} is past it."
            )
    return variables


def run_each(
    arguments: Sequence[str],
    indices: Iterable[int],
    devices: Sequence[str] | None,
    ended: Callable[[int, int], None],
) -> None:
    """`streetseg ARGUMENTS --index K` for each K. A signal is passed on, and starts no more."""
    waiting, free = collections.deque(indices), collections.deque(devices or [""])
    running: dict[subprocess.Popen[bytes], tuple[int, str]] = {}
    shown, stopping = {device: only(device) for device in devices or ()}, False
    with runtime.deferred_signals() as signals:
        while running or (waiting and not signals):
            while waiting and free and not signals:
                index, device = waiting.popleft(), free.popleft()
                command, environment = runtime.own_command(*arguments, "--index", index)
                environment.update(shown.get(device, {}))
                child = subprocess.Popen(command, env=environment)
                running[child] = index, device
            time.sleep(0.1)
            if signals and not stopping:
                stopping = True
                for child in running:
                    child.terminate()
            for child in [child for child in running if child.poll() is not None]:
                index, device = running.pop(child)
                free.append(device)
                if not signals:
                    ended(index, child.returncode)
    if signals:
        raise Interrupted("The sweep stopped. Run the same command to go on.", signals[0])
