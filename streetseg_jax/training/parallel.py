"""The only `pmap`, and how a batch is divided among the devices."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from streetseg_jax.errors import UserError
from streetseg_jax.models.layers import AXIS


def on_all_devices(
    function: Callable[..., Any], donate: bool = False, constants: int = 0
) -> Callable[..., Any]:
    """Map `function(shared, mapped, *constants)`. Its results must be equal on all devices."""
    axes, donated = (None, 0, *[None] * constants), (0,) if donate else ()
    return jax.pmap(function, AXIS, in_axes=axes, out_axes=None, donate_argnums=donated)


def check_batch(batch: int, parts: int) -> None:
    unit = jax.device_count() * parts
    if batch % unit:
        nearest = [str(n) for n in (batch - batch % unit, batch - batch % unit + unit) if n]
        raise UserError(
            f"A batch of {batch} does not divide among {jax.device_count()} device(s) and "
            f"{parts} accumulated part(s). Set --config.train.batch to {' or '.join(nearest)}."
        )


def local_batch(
    sample: Callable[[int], dict[str, np.ndarray]], step: int, batch: int, parts: int
) -> dict[str, np.ndarray]:
    """This host's share of a step's batch, as [devices, parts, samples, ...]."""
    shape = parts, jax.process_count(), jax.local_device_count(), -1
    positions = (step * batch + np.arange(batch)).reshape(shape)[:, jax.process_index()]
    positions = positions.swapaxes(0, 1)
    samples = [sample(int(position)) for position in positions.flat]
    return {
        key: np.stack([s[key] for s in samples]).reshape(*positions.shape, *first.shape)
        for key, first in samples[0].items()
    }


def to_devices(batch: dict[str, np.ndarray]) -> dict[str, Any]:
    """Each device's share of a `local_batch`, placed where `pmap` wants it."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(batch, jax.NamedSharding(mesh, jax.sharding.PartitionSpec(AXIS)))


def to_host(tree: Any) -> Any:
    """NumPy copies of arrays that every device holds whole."""

    def copy(leaf: Any) -> np.ndarray:
        return np.array(leaf.addressable_data(0) if isinstance(leaf, jax.Array) else leaf)

    return jax.tree.map(copy, tree)
