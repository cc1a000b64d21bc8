"""Matrix products whose operands may be bfloat16, while sums and maps stay float32.

This is how a CPU trains in bfloat16: it has instructions for such products and for nothing else.
"""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax.runtime import on_accelerator


def in_bfloat16(wanted: bool = True) -> contextlib.AbstractContextManager[object]:
    """For what is traced in the block. JAX's own setting is used, as its caches are keyed by it."""
    return jax.default_matmul_precision("bfloat16") if wanted else contextlib.nullcontext()


def are_halved() -> bool:
    return jax.default_matmul_precision.value == "bfloat16"


def operand(x: jax.Array, halved: bool = True) -> jax.Array:
    return x.astype(jnp.bfloat16) if halved and are_halved() else x


def product(subscripts: str, first: jax.Array, second: jax.Array) -> jax.Array:
    return jnp.einsum(subscripts, first, second, preferred_element_type=jnp.float32)


def map_dtype(precision: str) -> np.dtype:
    return jnp.dtype("bfloat16" if precision == "bfloat16" and on_accelerator() else "float32")
