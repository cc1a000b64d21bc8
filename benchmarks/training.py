"""A whole training step of the paper's SFN, with AdamW: ours beside plain Flax and PyTorch."""

import contextlib
import itertools
from typing import Any

import flax.linen as nn
import numpy as np
from harness import Case, Peers, parser, plain_flax, race, timed

from streetseg_jax import runtime
from streetseg_jax.arrays import Arrays
from streetseg_jax.config import load_config
from streetseg_jax.data.sources import open_data
from streetseg_jax.data.training_data import read_training_data
from streetseg_jax.methods import method_of
from streetseg_jax.models import layers
from streetseg_jax.progress import text_table
from streetseg_jax.storage.card import Plan
from streetseg_jax.training.trainer import Trainer

SETTINGS = {"model.weights": "none", "optimizer.kind": "adamw", "loss.class_weight_power": 0}


def flax_batch_norm(x: Any, scale: Any, bias: Any, axis_name: str) -> tuple[Any, Any, Any]:
    """Flax's own layer, in place of the one with a hand-written gradient."""
    layer = nn.BatchNorm(False, momentum=0, axis_name=axis_name, parent=None)
    zeros = {"mean": 0 * bias, "var": 0 * bias}
    variables = {"params": {"scale": scale, "bias": bias}, "batch_stats": zeros}
    y, changed = layer.apply(variables, x, mutable=["batch_stats"])
    return y, changed["batch_stats"]["mean"], changed["batch_stats"]["var"]


class Steps:
    """Training steps from one set of weights. Ours include the input pipeline."""

    def __init__(self, data: str, batch: int, crop: int, precision: str) -> None:
        self.config = load_config("sfn:plain_loss", SETTINGS).settings
        self.data = read_training_data(self.config.data, [open_data(data).for_training()])
        self.plan = Plan(max(crop, self.data.survey.median_height), crop, batch, 0, (), precision)
        self.weights: Arrays = method_of(self.config).initial_weights(self.data.labels, self.plan)
        self.task = method_of(self.config).make_task(self.data, self.plan, {})

    def ours(self) -> Case:
        trainer = Trainer(self.task, self.config, self.plan.batch, imported=False)
        state, batches = trainer.state(self.weights), enumerate(trainer.batches(itertools.count()))

        def step() -> float:
            nonlocal state
            number, batch = next(batches)
            state, outcome = trainer.step(state, batch, number, 1e-4)
            return outcome.read()[0]

        return timed(step)

    def flax(self) -> Case:
        case, own = self.ours(), layers.batch_norm
        with plain_flax():
            layers.batch_norm = flax_batch_norm
            first = case()
            layers.batch_norm = own
        return itertools.chain([first], iter(case, None)).__next__

    def pytorch(self, peers: Peers, precision: str) -> Case:
        """On the first batch, which is made beforehand."""
        samples = [*map(self.task.sample, range(self.plan.batch))]
        np.save(peers.folder / "labels.npy", [sample["label"] for sample in samples])
        return peers.case("training", np.stack([sample["image"] for sample in samples]), precision)


def report(cases: dict[str, Case], repeats: int, title: str) -> list[float]:
    """Print the times, and return each case's first loss."""
    results = race(cases, repeats)
    rows = [
        [name, f"{ms:.0f}", f"{ms / results['ours'][0]:.2f}", f"{loss:.5f}"]
        for name, (ms, loss) in results.items()
    ]
    print(text_table([title, "median ms", "over ours", "first loss"], rows))
    return [float(loss) for _, loss in results.values()]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--data", default="generated")
    arguments.add_argument("--batch", type=int, default=4)
    arguments.add_argument("--crop", type=int, default=352)
    arguments.add_argument("--flax", action="store_true", help="also time plain Flax")
    options = arguments.parse_args()
    runtime.keep_freed_memory()
    precisions = ["bfloat16"] * runtime.has_bfloat16() + ["float32"]
    steps = Steps(options.data, options.batch, options.crop, precisions[0])
    cases = {"ours": steps.ours()} | ({"plain Flax": steps.flax()} if options.flax else {})
    with contextlib.ExitStack() as stack:
        for allocator, remark in ((False, ""), (True, ", with our allocator settings")):
            peers = Peers(options.peers, steps.weights, allocator)
            stack.callback(peers.close)
            cases |= {f"PyTorch {p}{remark}": steps.pytorch(peers, p) for p in precisions}
        report(cases, options.repeats, f"{options.batch} crops of {options.crop}")


if __name__ == "__main__":
    main()
