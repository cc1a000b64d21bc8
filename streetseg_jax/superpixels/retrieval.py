"""The bank of training frames, and the k nearest to a query."""

from collections.abc import Callable, Mapping

import numpy as np

from streetseg_jax.data.dataset import pixel_digest
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.progress import passing
from streetseg_jax.superpixels import handcrafted
from streetseg_jax.superpixels.energy import count_pairs
from streetseg_jax.superpixels.sampling import SuperpixelSet
from streetseg_jax.superpixels.segments import adjacent_pairs, majority_labels
from streetseg_jax.threads import ahead

Features = Mapping[str, np.ndarray]
_HISTOGRAMS = "pyramid", "colours"  # compared by intersection, which ranks as the L1 distance does


def _digest(rgb: np.ndarray) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(pixel_digest(rgb)), np.uint8)


def build_bank(
    superpixels: SuperpixelSet, deep: Callable[[np.ndarray], np.ndarray] | None, seed: int
) -> dict[str, np.ndarray]:
    """The SIFT `words`, and each frame's features, digest, thumbnail and adjacent label pairs."""
    frames, classes = range(len(superpixels.frames)), superpixels.classes
    sample = (superpixels.frame(index)[0] for index in frames[:: -(-len(frames) // 64)])
    words = handcrafted.learn_words(sample, np.random.default_rng(seed))

    def entry(index: int) -> dict[str, np.ndarray]:
        rgb, label, (segments, *_) = superpixels.frame(index)
        features = handcrafted.describe_scene(rgb, words) | ({"deep": deep(rgb)} if deep else {})
        labels = majority_labels(segments, label, classes)
        return {name: values.astype(np.float32) for name, values in features.items()} | {
            "pairs": count_pairs(labels, adjacent_pairs(segments), classes).astype(np.uint16),
            "digests": _digest(rgb),
            "thumbnails": resize_image(rgb, 48, 48),
        }

    entries = list(passing(ahead(entry, frames), "Retrieval bank", len(frames)))
    return {name: np.stack([e[name] for e in entries]) for name in entries[0]} | {"words": words}


def nearest(bank: Features, rgb: np.ndarray, query: Features, k: int) -> np.ndarray:
    """Up to k frames, ordered by their best rank under any feature. None is the query itself."""
    others = np.flatnonzero((bank["digests"] != _digest(rgb)).any(1))
    ranks = []
    for name, values in query.items():
        difference = bank[name] - values.astype(np.float32)
        distance = np.linalg.norm(difference, 1 if name in _HISTOGRAMS else 2, 1)[others]
        ranks.append(np.argsort(np.argsort(distance, kind="stable")))
    return others[np.lexsort((np.sum(ranks, 0), np.min(ranks, 0)))[:k]]
