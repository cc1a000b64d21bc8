"""Run by test_devices.py, in a process with four simulated devices. Prints errors as JSON."""

import json

import jax
import numpy as np

from streetseg_jax.config import load_config
from streetseg_jax.data.known import CAMVID
from streetseg_jax.methods import method_of
from streetseg_jax.methods.dense_loss import make_loss
from streetseg_jax.methods.networks import make_network
from streetseg_jax.models.layers import AXIS
from streetseg_jax.models.variables import nested
from streetseg_jax.runtime import cache_compilations
from streetseg_jax.storage.card import Plan
from streetseg_jax.training.step import Task, TrainState, gradients
from tests.helpers import TINY_SFN, scene

cache_compilations()
config = load_config("sfn:importance_aware", TINY_SFN).settings
flax_only = {"model.network": "tests.outside_code:Network", "loss.kind": "tests.outside_code:focal"}
outside = load_config("sfn", flax_only | {"model.network_args.dropout": 0.0}).settings
examples = [scene(seed) for seed in range(4)]
batch = {key: np.stack([getattr(e, key) for e in examples]) for key in ("image", "label")}
batch["label"][0], batch["label"][1, 20:] = 255, 255  # so that a mean of means would be wrong


def run(config, frozen, devices):
    loss = make_loss(config.loss, CAMVID, np.full(11, 1 / 11), np.float32)
    task = Task(make_network(config.model, CAMVID), loss, dict)
    weights = nested(method_of(config).initial_weights(CAMVID, Plan(48, 48, 4, 1)))

    def function(state, batch):
        return gradients(task, state, batch, jax.random.key(0), frozen)

    shares = {key: x.reshape(devices, 1, -1, *x.shape[1:]) for key, x in batch.items()}
    state = TrainState(weights.pop("params"), weights, ())
    results = jax.pmap(function, AXIS, in_axes=(None, 0), out_axes=None)(state, shares)
    return [np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]) for tree in results]


cases = {"ours": (config, False), "Flax's": (outside, False), "Flax's, frozen": (outside, True)}
errors = {
    f"{name}: {part}": float(np.abs(a - b).max() / np.abs(a).max())
    for name, case in cases.items()
    for part, a, b in zip(
        ("loss", "gradients", "statistics"), run(*case, 1), run(*case, 4), strict=True
    )
}
print(json.dumps(errors))
