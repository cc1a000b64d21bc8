"""Several hosts, through JAX's distributed runtime. With one host, all of this is trivial."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from streetseg_jax.errors import UserError


def _visible_gpus() -> int:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return len([name for name in listed.split(",") if name])
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


def _slurm_place() -> tuple[int, int]:
    """This task's number among those that see the same GPUs, and their count."""
    variables = os.environ
    if "SLURM_GPUS_PER_TASK" in variables or "gpu" in variables.get("SLURM_TRES_PER_TASK", ""):
        return 0, 1
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", variables.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    if not counts:
        return 0, 1
    return int(variables.get("SLURM_LOCALID", 0)), counts[int(variables.get("SLURM_NODEID", 0))]


def own_gpus(place: int, neighbours: int) -> list[int] | None:
    """An equal share of the visible GPUs, for one of the processes on a host."""
    visible = _visible_gpus()
    if not visible or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    share = visible // neighbours  # none: each process has been shown its own
    return list(range(place * share, (place + 1) * share) if share else range(visible))


def join(
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
    local_devices: Sequence[str] | None = None,
) -> None:
    """Start the distributed runtime. With no arguments, Slurm or the TPU VM supplies them."""
    options: dict[str, Any] = {}
    place = _slurm_place()
    if coordinator is not None:
        if processes is None or process_id is None or not 0 <= process_id < processes:
            raise UserError("--coordinator needs --processes N and a --process-id from 0 to N-1.")
        options = {"cluster_detection_method": "deactivate"}
        if coordinator.startswith(("127.", "localhost:")):
            options["coordinator_bind_address"], place = coordinator, (process_id, processes)
    if not all(map(str.isdecimal, local_devices or ())):
        raise UserError("--local-devices takes numbers, such as 0,1.")
    options["local_device_ids"] = [*map(int, local_devices)] if local_devices else own_gpus(*place)
    # The training loop handles SIGTERM itself; JAX's service would only swallow it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator, processes, process_id, heartbeat_timeout_seconds=30, **options
        )
    except ValueError as error:
        raise UserError(
            f"Found no cluster ({error}). Give --coordinator, --processes and --process-id."
        ) from error


def are_several() -> bool:
    return jax.process_count() > 1


def is_writer() -> bool:
    """Whether this process is the one that writes and prints."""
    return jax.process_index() == 0


def say(message: object) -> None:
    if is_writer():
        print(message, flush=True)


def my_share[Item](items: Sequence[Item]) -> Sequence[Item]:
    """This host's items; over all hosts, each appears once."""
    return items[jax.process_index() :: jax.process_count()]


def from_all(content: bytes = b"") -> list[bytes]:
    """Every host's bytes, on every host. It waits for all of them, so it is also a barrier."""
    if not are_several():
        return [content]
    from jax.experimental.multihost_utils import process_allgather

    sizes = process_allgather(np.int32(len(content)))
    padded = np.frombuffer(content.ljust(int(sizes.max()) + 1), np.uint8)
    return [row[:n].tobytes() for row, n in zip(process_allgather(padded), sizes, strict=True)]
