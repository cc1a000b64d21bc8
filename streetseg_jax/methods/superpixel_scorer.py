"""Label one frame by the superpixel method: SLIC, the network, retrieval and the MRF."""

from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np

from streetseg_jax.data.media.images import resize_image
from streetseg_jax.errors import UserError
from streetseg_jax.inference.options import Options
from streetseg_jax.methods.scene_features import scene_describer
from streetseg_jax.models.variables import nested
from streetseg_jax.settings import SuperpixelSettings
from streetseg_jax.storage.card import StoredModel
from streetseg_jax.superpixels import energy, graph_cut, handcrafted, retrieval
from streetseg_jax.superpixels.segments import SIZE, adjacent_pairs, slic


class SuperpixelScorer:
    """The network always classifies `chunk` superpixels, so their number costs no compilation."""

    def __init__(
        self,
        network: nn.Module,
        chunk: int,
        dtype: np.dtype,
        settings: SuperpixelSettings,
        model: StoredModel,
        options: Options,
    ) -> None:
        self._settings, self._bank, self._options = settings.superpixels, model.assets, options
        self._chunk, self._variables = chunk, jax.device_put(nested(model.weights))

        # A rare class gains tenfold at most, and one that training never saw gains nothing.
        counts = model.assets["histograms"][1, :-1]
        shares = np.where(counts, np.maximum(counts / counts.max(), 0.1), 1)
        offsets = self._settings.balance * np.log(shares)

        def log_scores(variables: dict, rgb: jax.Array, *others: jax.Array) -> jax.Array:
            logits = network.apply(variables, rgb[None].astype(dtype), *(x[None] for x in others))
            return jax.nn.log_softmax(jax.numpy.float32(logits)[0, :, :-1] - offsets)  # no void

        self._network = jax.jit(log_scores)
        self._deep = (
            scene_describer(settings.model, model.assets) if options.retrieval == "deep" else None
        )
        if options.retrieval == "deep" and self._deep is None:
            raise UserError("This model has no deep scene features. Use --retrieval handcrafted.")

    def segment(self, rgb: np.ndarray) -> np.ndarray:
        return slic(rgb, self._settings.count, self._settings.compactness, self._settings.smallest)

    def classify(self, rgb: np.ndarray, segments: np.ndarray) -> np.ndarray:
        """Log-probabilities [superpixels,classes]."""
        count = int(segments.max()) + 1
        ids = np.arange(count + -count % self._chunk, dtype=np.int32).reshape(-1, self._chunk)
        picks = np.stack([np.zeros_like(ids), ids], -1)
        draws = np.random.default_rng(0).random(picks.shape, np.float32)
        frame = jax.device_put((rgb, segments[None]))
        parts = [
            self._network(self._variables, *frame, *part) for part in zip(picks, draws, strict=True)
        ]
        return np.concatenate(parts)[:count]

    def retrieve(self, rgb: np.ndarray) -> np.ndarray:
        """The places in the bank of the nearest training frames."""
        rgb = resize_image(rgb, SIZE, SIZE)
        query = (
            {"deep": self._deep(rgb)}
            if self._deep
            else handcrafted.describe_scene(rgb, self._bank["words"])
        )
        return retrieval.nearest(self._bank, rgb, query, self._options.neighbours or 1)

    def smooth(
        self, logits: np.ndarray, segments: np.ndarray, neighbours: np.ndarray
    ) -> np.ndarray:
        """The logits with the MRF's label exchanged for the best one, so that it is decided."""
        smoothing, kind = self._options.mrf_lambda or 0.0, str(self._options.edge_weight)
        counts, edges = self._bank["pairs"][neighbours].sum(0), adjacent_pairs(segments)
        chosen = graph_cut.minimize(
            energy.soft_restricted(np.exp(logits), edges, counts, smoothing, kind)
        )
        rows, smoothed = np.arange(len(logits)), logits.copy()
        smoothed[rows, logits.argmax(1)] = logits[rows, chosen]
        smoothed[rows, chosen] = logits.max(1) + 1e-4
        return smoothed

    def stages(self, rgb: np.ndarray) -> dict[str, Callable[[], object]]:
        """Each stage on this frame, for timing."""
        rgb = resize_image(rgb, SIZE, SIZE)
        segments, neighbours = self.segment(rgb), self.retrieve(rgb)
        logits = self.classify(rgb, segments)
        return {
            "SLIC": lambda: self.segment(rgb),
            "network": lambda: self.classify(rgb, segments),
            "retrieval": lambda: self.retrieve(rgb),
            "MRF": lambda: self.smooth(logits, segments, neighbours),
        }

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        rgb = resize_image(rgb, SIZE, SIZE)
        segments = self.segment(rgb)
        logits = self.classify(rgb, segments)
        if self._options.mrf_lambda:
            logits = self.smooth(logits, segments, self.retrieve(rgb))
        return logits.take(segments, 0)
