import jax
import numpy as np


def assert_close(actual, expected, tolerance):
    """Every array of a tree agrees to a share of its range."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        scale = max(np.ptp(theirs), np.abs(theirs).max(), 1e-12)
        assert np.abs(np.asarray(ours) - theirs).max() <= tolerance * scale
