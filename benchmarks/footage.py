"""How well `prelabel` picks frames from a labelled split, and how long tracks are in a clip."""

import argparse
import collections

import numpy as np

import streetseg_jax
from streetseg_jax import runtime
from streetseg_jax.data.audit import thumbnail_of
from streetseg_jax.data.sources import open_data
from streetseg_jax.evaluation.scoring import mapping_for
from streetseg_jax.recall.objects import Truth, mask_of
from streetseg_jax.teaching.picking import Candidate, Pool, doubt


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("measure", choices=["picks", "tracks"])
    arguments.add_argument("--model")
    arguments.add_argument("--data", required=True)
    arguments.add_argument("--split", default="val")
    arguments.add_argument("--count", type=int, default=50)
    options = arguments.parse_args()
    runtime.keep_freed_memory()
    model, dataset = streetseg_jax.load(options.model), open_data(options.data)
    examples = (entry.load() for entry in dataset.split(options.split))
    if options.measure == "tracks":
        results = model.stream(example.image for example in examples)
        lengths = collections.Counter(item["track"] for r in results for item in r.objects)
        share = sum(n for n in lengths.values() if n >= 15) / lengths.total()
        print(f"{share:.1%} of {lengths.total()} detections lie in tracks of 15 frames or more")
        return
    mapping, pool, counts = mapping_for(model, dataset), Pool[int](options.count), []
    for example in examples:
        result = model.label(example.image)
        found = mask_of(result.labels, model.labels.protected)
        counts.append(sum(Truth(example, mapping).missed(found)))
        pool.offer(Candidate(doubt(result), thumbnail_of(example.image), counts[-1]))
    picked = np.mean([candidate.content for candidate in pool.best()])
    print(f"Missed people a frame: {picked:.2f} in the picks, {np.mean(counts):.2f} in all")


if __name__ == "__main__":
    main()
