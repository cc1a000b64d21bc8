"""A researcher's file: nothing in it comes from streetseg_jax but the data set's type."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import streetseg_jax


class Network(nn.Module):
    classes: int
    width: int = 16
    dropout: float = 0.1

    @nn.compact
    def __call__(self, rgb, train=False):
        x = nn.Conv(self.width, (4, 4), 4, use_bias=False)(rgb / 127.5 - 1)
        x = nn.gelu(nn.BatchNorm(use_running_average=not train, momentum=0.9)(x))
        tokens = nn.LayerNorm()(x.reshape(len(x), -1, self.width))
        x += nn.MultiHeadDotProductAttention(2)(tokens).reshape(x.shape)
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Conv(self.classes, (1, 1), name="head")(x)


class Encoder(nn.Module):
    width: int = 8

    @nn.compact
    def __call__(self, rgb, train):
        x, maps = rgb / 255, []
        for stride in (4, 2):
            x = nn.relu(nn.BatchNorm(not train)(nn.Conv(self.width, (stride, stride), stride)(x)))
            maps.append(x)
        return maps


def focal(logits, labels, gamma=2.0):
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return (1 - jnp.exp(-loss)) ** gamma * loss


def mean_only(logits, labels):
    return jax.nn.logsumexp(logits)


def halves(count=8):
    def pair(seed):
        label = np.arange(48)[:, None].repeat(48, 1) > 10 + seed
        return np.dstack([label * 200] * 3).astype(np.uint8), label.astype(int)

    pairs = [pair(seed) for seed in range(count)]
    return streetseg_jax.Dataset.from_arrays(["sky", "road"], train=pairs[2:], val=pairs[:2])
