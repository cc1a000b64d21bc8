"""A model that is ready to label frames."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from streetseg_jax.data.media.images import resize_scores
from streetseg_jax.errors import UserError
from streetseg_jax.inference import decision
from streetseg_jax.inference.choice import Choice
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.results import Result, full_probabilities
from streetseg_jax.inference.streaming import as_rgb, stream
from streetseg_jax.recall import rules
from streetseg_jax.runtime import frames_in_flight, refuse_forked
from streetseg_jax.storage.card import StoredModel
from streetseg_jax.threads import ahead

# uint8[H,W,3] at any size, to float32[h,w,classes] logits that span the whole frame.
# They are NumPy's, or JAX's where they lie on an accelerator.
Scorer = Callable[[np.ndarray], Any]
_hold_back_on_device = jax.jit(rules.hold_back, static_argnums=(1, 2))


class Predictor:
    """Labels frames at their own size: uint8 RGB [H,W,3], PIL images, paths, or batches of them."""

    def __init__(
        self, stored: StoredModel, options: Options, scorer: Scorer, choice: Choice
    ) -> None:
        self.choice = choice
        self.stored, self.card, self.options, self.scorer = stored, stored.card, options, scorer
        self.labels = self.card.labels.protecting(self.options.protect or [])
        self.class_names = self.labels.names
        self.bias = self.options.bias  # None: the highest logit wins
        if self.bias is not None and not self.labels.protected:
            raise UserError("A bias needs protected classes. Name them with --protect.")
        self._likelihood_bias = functools.lru_cache(4)(self._make_likelihood_bias)

    @property
    def engine(self) -> str:
        """What runs the network, such as "OpenVINO int8". The first frame settles it."""
        return str(self.choice.engine)

    def _make_likelihood_bias(self, height: int, width: int) -> np.ndarray:
        assert self.options.softening is not None
        bias = rules.likelihood_bias(self.stored.assets, self.options.softening)
        return resize_scores(bias, height, width)

    def logits(self, rgb: np.ndarray) -> np.ndarray:
        """One frame's coarse logits [h,w,classes] under the decision rule, before any bias."""
        return np.asarray(self.scores(rgb))

    def scores(self, rgb: np.ndarray) -> Any:
        """`logits`, left on the device that made them."""
        refuse_forked()
        logits = self.scorer(rgb)
        if self.options.rule == "ml":
            return logits + self._likelihood_bias(*logits.shape[:2])
        return logits

    def spread_bias(self, logits: np.ndarray, spread: str | None = None) -> np.ndarray:
        """The logits that a bias on the protected classes is added to."""
        focus = rules.FOCUS.get(str(spread or self.options.spread))
        if focus and self.labels.protected:
            hold_back = rules.hold_back if isinstance(logits, np.ndarray) else _hold_back_on_device
            return hold_back(logits, self.labels.protected, focus)
        return logits

    def candidates(
        self, logits: np.ndarray, size: tuple[int, ...], spread: str | None = None
    ) -> decision.Candidates:
        """What each bias would decide."""
        return decision.candidates(
            self.spread_bias(logits, spread), size[:2], self.labels.protected
        )

    def decide(self, logits: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        logits = logits if self.bias is None else self.spread_bias(logits)
        return decision.decide(logits, size[:2], self.labels.protected, self.bias or 0.0)

    def label(self, rgb: np.ndarray) -> Result:
        logits = self.scores(rgb)
        return Result(rgb, self.decide(logits, rgb.shape), logits, self.labels)

    def predict(self, frames: Any) -> Any:
        """uint8[H,W] class ids; [N,H,W] for a batch, or a list for frames of several sizes."""
        return _each_frame(lambda rgb: self.label(rgb).labels, frames)

    def probabilities(self, frames: Any) -> Any:
        """float32[H,W,classes]. A calibrated bias moves the labels and not these."""
        return _each_frame(lambda rgb: full_probabilities(self.logits(rgb), rgb.shape), frames)

    def objects(self, frame: Any) -> list[dict[str, Any]]:
        """A frame's protected objects: class, box (left, top, right, bottom), area, confidence."""
        return self.label(as_rgb(frame)).objects

    def stream(self, source: Any, every: int = 1) -> Iterator[Result]:
        """A result for each frame of a photo, a folder, a video or an iterable of frames.

        In a video or an iterable, `every` Nth frame is labelled, and objects have a `track`.
        """
        return stream(self.label, source, every)


def _each_frame(function: Callable[[np.ndarray], np.ndarray], frames: Any) -> Any:
    if not isinstance(frames, list | tuple) and getattr(frames, "ndim", 3) != 4:
        return function(as_rgb(frames))
    results = list(ahead(lambda frame: function(as_rgb(frame)), frames, frames_in_flight()))
    if not results:
        return np.zeros(np.shape(frames)[:3], np.uint8)
    return np.stack(results) if len({result.shape for result in results}) == 1 else results
