"""The config's loss, as a function of the network and a batch."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from streetseg_jax import losses, outside
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError
from streetseg_jax.kernels.pooling import resize
from streetseg_jax.models.layers import AXIS
from streetseg_jax.settings import Loss
from streetseg_jax.training.step import Batch, Network


def bound_loss(settings: Loss) -> Callable[..., jax.Array]:
    """The function that `kind` names, with its keyword arguments."""
    is_own = outside.is_outside(settings.kind)
    function = outside.resolve(settings.kind) if is_own else getattr(losses, settings.kind)
    return outside.bind(function, settings.args, "loss.args")


def class_weights(settings: Loss, shares: np.ndarray) -> np.ndarray:
    return losses.paper_class_weights(shares) ** settings.class_weight_power


def make_loss(
    settings: Loss, labels: LabelSpace, shares: np.ndarray, dtype: np.dtype
) -> Callable[[Network, Batch], jax.Array]:
    function = bound_loss(settings)
    groups = [np.array(labels.required_groups())] if settings.kind == "importance_aware" else []
    by_class = class_weights(settings, shares)

    def loss(network: Network, batch: Batch) -> jax.Array:
        label, weights = batch["label"], (by_class, batch.get("weights"), AXIS)
        guides = [batch[key] for key in ("patches", "rows", "columns") if key in batch]
        logits = network(batch["image"].astype(dtype), *guides)
        check_logits(logits, len(label), len(labels))
        logits = resize(logits.astype(jnp.float32), label.shape[1:])
        if "known" in batch:
            logits = losses.within_known(logits, batch["known"], labels.background)
        if outside.is_outside(settings.kind):
            value = losses.pixelwise(function, logits, label, *weights)
        else:
            value = function(logits, label, *groups, *weights)
        if settings.dice:
            value += settings.dice * losses.dice(logits, label, AXIS)
        return value

    return loss


def check_logits(logits: object, batch: int, classes: int) -> None:
    shape = list(getattr(logits, "shape", ()))
    if len(shape) != 4 or (shape[0], shape[3]) != (batch, classes):
        raise UserError(
            f"The network must return logits [{batch},h,w,{classes}], not "
            f"{shape or type(logits).__name__}."
        )
