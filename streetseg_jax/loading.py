"""Open a stored model for prediction."""

import functools

from streetseg_jax.files import PathLike
from streetseg_jax.inference.engines import permitted
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.methods import method_of
from streetseg_jax.runtime import cache_compilations, keep_freed_memory, refuse_forked
from streetseg_jax.storage.card import StoredModel
from streetseg_jax.storage.models import check_trust, read_model


def make_predictor(model: StoredModel, options: Options | None = None) -> Predictor:
    """For a model whose code is trusted."""
    refuse_forked()
    keep_freed_memory()
    cache_compilations()
    method = method_of(model.card.config)
    options = (options or Options()).resolve(model.card, method.own_options(model.card.plan))
    select = functools.partial(permitted, model=model, options=options)
    return Predictor(model, options, *method.make_scorer(model, options, select))


def read_trusted(path: PathLike | None, options: Options) -> StoredModel:
    keep_freed_memory()  # reading a checkpoint starts JAX's threads
    model = read_model(path, options.checkpoint)
    if model.onnx is None:  # an ONNX file holds its whole network
        check_trust(model.card.config, path, options.trust)
    return model


def load_model(path: PathLike | None, options: Options | None = None) -> Predictor:
    return make_predictor(read_trusted(path, options or Options()), options)
