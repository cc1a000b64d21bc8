"""Open a stored model for prediction."""

from streetseg_jax.files import PathLike
from streetseg_jax.inference.options import Options
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.methods import method_of
from streetseg_jax.runtime import cache_compilations, refuse_forked
from streetseg_jax.storage.card import StoredModel
from streetseg_jax.storage.models import check_trust, read_model


def make_predictor(model: StoredModel, options: Options | None = None) -> Predictor:
    """For a model whose code is trusted."""
    refuse_forked()
    cache_compilations()
    method = method_of(model.card.config)
    options = (options or Options()).resolve(model.card, method.own_options(model.card.plan))
    return Predictor(model, options, method.make_scorer(model, options))


def read_trusted(path: PathLike | None, options: Options) -> StoredModel:
    model = read_model(path, options.checkpoint)
    if model.onnx is None:  # an ONNX file holds its whole network
        check_trust(model.card.config, path, options.trust)
    return model


def load_model(path: PathLike | None, options: Options | None = None) -> Predictor:
    return make_predictor(read_trusted(path, options or Options()), options)
