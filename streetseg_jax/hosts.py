"""Several hosts, through JAX's distributed runtime. With one host, all of this is trivial."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from streetseg_jax.errors import UserError

Item = TypeVar("Item")


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Start the distributed runtime. With no arguments, Slurm or the TPU VM supplies them."""
    options: dict[str, Any] = {}
    if coordinator is not None:
        if processes is None or process_id is None or not 0 <= process_id < processes:
            raise UserError("--coordinator needs --processes N and a --process-id from 0 to N-1.")
        options = {"cluster_detection_method": "deactivate"}
        if coordinator.startswith(("127.", "localhost:")):
            options["coordinator_bind_address"] = coordinator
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


def my_share(items: Sequence[Item]) -> Sequence[Item]:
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
