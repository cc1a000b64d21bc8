"""`train`: start or resume a run, then score it on val. Sweeps call the same function."""

from streetseg_jax.runs import train

__all__ = ["train"]
