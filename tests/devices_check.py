"""Run by test_devices.py, in a process with four simulated devices. Prints errors as JSON."""

import json

import jax
import numpy as np

from streetseg_jax.config import load_config, to_settings
from streetseg_jax.data.known import CAMVID
from streetseg_jax.methods import dense
from streetseg_jax.models.layers import AXIS
from streetseg_jax.models.variables import nested
from streetseg_jax.runtime import cache_compilations
from streetseg_jax.training.step import Task, TrainState, gradients
from tests.helpers import TINY_SFN, scene

cache_compilations()
config = to_settings(load_config("sfn:importance_aware", TINY_SFN))
loss = dense.make_loss(config, CAMVID, np.full(11, 1 / 11))
task = Task(dense.make_network(config, CAMVID), loss, dict)
weights = nested(dense.initial_weights(config, CAMVID))
state = TrainState(weights["params"], weights["batch_stats"], ())
examples = [scene(seed) for seed in range(4)]
batch = {key: np.stack([getattr(e, key) for e in examples]) for key in ("image", "label")}
batch["label"][0], batch["label"][1, 20:] = 255, 255  # so that a mean of means would be wrong


def run(devices):
    def function(state, batch):
        return gradients(task, state, batch, jax.random.key(0))

    shares = {key: x.reshape(devices, 1, -1, *x.shape[1:]) for key, x in batch.items()}
    return jax.pmap(function, AXIS, in_axes=(None, 0), out_axes=None)(state, shares)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


pairs = zip(("loss", "gradients", "statistics"), map(flat, run(1)), map(flat, run(4)), strict=True)
print(json.dumps({name: float(np.abs(a - b).max() / np.abs(a).max()) for name, a, b in pairs}))
