"""The dense and the superpixel method, behind one protocol."""

from streetseg_jax.methods.base import Method
from streetseg_jax.settings import DenseSettings, Settings


def method_of(settings: Settings) -> Method:
    if isinstance(settings, DenseSettings):
        from streetseg_jax.methods.dense import DenseMethod

        return DenseMethod(settings)
    from streetseg_jax.methods.superpixel import SuperpixelMethod

    return SuperpixelMethod(settings)
