"""A model's missed people by day and night and by size, and whether a target rate carries over.

The last is tested on seeded halves of the split: one calibrates and the other is scored.
"""

import argparse

import numpy as np

import streetseg_jax
from streetseg_jax import runtime
from streetseg_jax.data.sources import open_data
from streetseg_jax.evaluation.scoring import mapping_for
from streetseg_jax.progress import text_table
from streetseg_jax.recall.calibration import bias_for
from streetseg_jax.recall.objects import Truth, mask_of

NIGHT = 50  # a frame is a night frame if its upper third is darker than this, of 255


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model")
    arguments.add_argument("--data", required=True)
    arguments.add_argument("--split", default="val")
    options = arguments.parse_args()
    runtime.keep_freed_memory()
    model, dataset = streetseg_jax.load(options.model), open_data(options.data)
    mapping, frames, people, criticals = mapping_for(model, dataset), [], [], []
    for example in (entry.load() for entry in dataset.split(options.split)):
        result, truth = model.label(example.image), Truth(example, mapping)
        found = mask_of(result.labels, model.labels.protected)
        is_night = example.image[: len(found) // 3].mean() < NIGHT
        pixels = (found & truth.mask).sum(), (found & truth.labelled).sum()
        frames.append((is_night, len(truth.false_alarms(found)), *pixels))
        pairs = zip(truth.objects, truth.missed(found), strict=True)
        people += [(is_night, len(person.inside), missed) for person, missed in pairs]
        margin = model.candidates(result.logits, found.shape).margin
        criticals.append([person.critical_bias(margin) for person in truth.objects])

    night, alarms, inside, predicted = np.array(frames).T
    dark, tall, missed = np.array(people).T
    rows = []
    for name, kinds in {"all": [0, 1], "day": [0], "night": [1]}.items():
        own, theirs = np.isin(night, kinds), np.isin(dark, kinds)
        shares = missed[theirs].mean(), inside[own].sum() / predicted[own].sum()
        scores = (*(f"{100 * share:.1f}" for share in shares), f"{alarms[own].mean():.2f}")
        rows.append([name, own.sum(), theirs.sum(), *scores])
    for low, high in ((0, 25), (25, 50), (50, 10_000)):
        theirs = (low <= tall) & (tall < high)
        rows.append(
            [
                f"from {low} pixels tall",
                "",
                theirs.sum(),
                f"{100 * missed[theirs].mean():.1f}",
                "",
                "",
            ]
        )
    print(text_table(["", "frames", "people", "missed", "precision", "false alarms"], rows))

    for target in (0.05, 0.1, 0.2):
        rates = []
        for seed in range(200):
            order = np.random.default_rng(seed).permutation(len(criticals))
            first, second = ([criticals[i] for i in half] for half in np.array_split(order, 2))
            rates.append(np.mean(np.concatenate(second) >= bias_for([first], target)))
        print(
            f"Target {target:.0%}: missed {np.mean(rates):.1%} on average over {len(rates)} splits"
        )


if __name__ == "__main__":
    main()
