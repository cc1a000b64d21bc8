"""A model that is ready to label frames."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from streetseg_jax.card import StoredModel
from streetseg_jax.data.images import check_size, resize_scores
from streetseg_jax.deploy import decision
from streetseg_jax.errors import UserError
from streetseg_jax.methods.base import method_of
from streetseg_jax.methods.options import Options
from streetseg_jax.recall import rules
from streetseg_jax.threads import ahead

_MAX_PROBABILITIES = 2**30


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


class Predictor:
    """Labels uint8 RGB frames [H,W,3], or batches of them, at their own size."""

    def __init__(self, stored: StoredModel, options: Options | None = None) -> None:
        self.stored, self.card = stored, stored.card
        self.options = (options or Options()).resolve(self.card)
        self.labels = self.card.labels.protecting(self.options.protect or [])
        self.class_names = self.labels.names
        self.bias = self.options.bias  # None: the highest logit wins
        if self.bias is not None and not self.labels.protected:
            raise UserError("A bias needs protected classes. Name them with --protect.")
        self.scorer = method_of(self.card.config).make_scorer(stored, self.options)
        self._likelihood_bias = functools.lru_cache(4)(self._make_likelihood_bias)

    def _make_likelihood_bias(self, height: int, width: int) -> np.ndarray:
        assert self.options.softening is not None
        bias = rules.likelihood_bias(self.stored.assets["priors"], self.options.softening)
        return resize_scores(bias, height, width)

    def logits(self, rgb: np.ndarray) -> np.ndarray:
        """One frame's coarse logits [h,w,classes] under the decision rule, before any bias."""
        logits = self.scorer(rgb)
        if self.options.rule == "ml":
            return logits + self._likelihood_bias(*logits.shape[:2])
        return logits

    def spread_bias(self, logits: np.ndarray, spread: str | None = None) -> np.ndarray:
        """The logits that a bias on the protected classes is added to."""
        if (spread or self.options.spread) == "near" and self.labels.protected:
            return rules.hold_back_far_pixels(logits, self.labels.protected)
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

    def predict(self, rgb: Any) -> Any:
        """uint8[H,W] class ids; [N,H,W] for a batch, or a list for frames of several sizes."""
        return _each_frame(lambda frame: self.decide(self.logits(frame), frame.shape), rgb)

    def probabilities(self, rgb: Any) -> Any:
        """float32[H,W,classes]. A calibrated bias moves the labels and not these."""
        return _each_frame(lambda frame: full_probabilities(self.logits(frame), frame.shape), rgb)

    def objects(self, rgb: np.ndarray) -> list[dict[str, Any]]:
        """A frame's protected objects: class, box (left, top, right, bottom), area, confidence."""
        logits = self.logits(_checked(rgb))
        return self.describe_objects(logits, self.decide(logits, np.shape(rgb)))

    def describe_objects(self, logits: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
        from streetseg_jax.recall.objects import components, mask_of

        protected = list(self.labels.protected)
        belief = softmax(logits)[..., protected].sum(-1, keepdims=True)
        belief = resize_scores(belief, *labels.shape)[..., 0]
        return [
            {
                "class": self.class_names[np.bincount(region.of(labels)).argmax()],
                "box": [
                    region.box[1].start,
                    region.box[0].start,
                    region.box[1].stop,
                    region.box[0].stop,
                ],
                "area": region.area,
                "confidence": round(float(region.of(belief).mean()), 4),
            }
            for region in components(mask_of(labels, protected))
        ]


def full_probabilities(logits: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if size[0] * size[1] * logits.shape[-1] > _MAX_PROBABILITIES:
        raise UserError(
            f"Probabilities of {size[1]}x{size[0]} pixels and {logits.shape[-1]} classes are past "
            f"the limit of {_MAX_PROBABILITIES:,} values. Scale the frame down."
        )
    return softmax(resize_scores(logits, size[0], size[1]))


def _checked(rgb: Any) -> np.ndarray:
    rgb = np.asarray(rgb)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[-1] != 3:
        raise UserError(f"Expected uint8 RGB of shape [H,W,3], not {rgb.dtype}{list(rgb.shape)}.")
    check_size(rgb.shape[0], rgb.shape[1], "The frame")
    return rgb


def _each_frame(function: Callable[[np.ndarray], np.ndarray], rgb: Any) -> Any:
    if not isinstance(rgb, list | tuple) and np.ndim(rgb) != 4:
        return function(_checked(rgb))
    results = list(ahead(function, [_checked(frame) for frame in rgb], workers=2))
    if not results:
        return np.zeros(np.shape(rgb)[:3], np.uint8)
    return np.stack(results) if len({result.shape for result in results}) == 1 else results
