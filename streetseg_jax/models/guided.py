"""The accurate model's network: a frozen backbone says what is where, and a CNN finds the edges."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from streetseg_jax.kernels.pooling import resize
from streetseg_jax.models import ops
from streetseg_jax.models.graph_classifier import ClassGraph
from streetseg_jax.models.layers import Conv, Dropout, norm_relu
from streetseg_jax.models.sfn import DecoderBlock, classify, encode


class GuidedNetwork(nn.Module):
    """The backbone's patches join the CNN's maps at strides 16 and 8. Logits are at stride 4.

    The CNN is the path for what is smaller than a patch, such as poles and distant people.
    """

    classes: int
    encoder: nn.Module
    width: int = 128
    graph: ClassGraph | None = None

    @nn.compact
    def __call__(
        self,
        rgb: jax.Array,
        patches: jax.Array,
        rows: jax.Array | None = None,
        columns: jax.Array | None = None,
    ) -> jax.Array:
        """`patches` [B,r,c,F] span the frame, unless `rows` [B,H/8,r] and `columns` place them."""
        fine, middle, coarse = encode(self, rgb)[:3]
        x = Dropout(0.15, whole_channels=True)(patches.astype(rgb.dtype))
        x = Conv(2 * self.width, (1, 1), use_bias=True, name="patch_in")(x)
        x = nn.gelu(nn.LayerNorm(dtype=x.dtype, name="patch_norm")(x))
        x = Conv(self.width, (1, 1), name="patch_out")(x)
        if rows is None or columns is None:
            guide = resize(x, middle.shape[1:3])
        else:
            guide = jnp.einsum("bih,bjw,bhwc->bijc", rows, columns, x).astype(x.dtype)
        x = nn.avg_pool(guide, (2, 2), (2, 2), "SAME", count_include_pad=False).astype(x.dtype)
        x += Conv(self.width, (1, 1), gain=0.2, name="lateral")(norm_relu(coarse, "lateral_bn"))
        x += Conv(self.width, name="context")(norm_relu(x, "context_bn"))
        x = ops.resize_like(x, middle, doubling=True) + guide
        x += Conv(self.width, (1, 1), gain=0.2, name="detail")(norm_relu(middle, "detail_bn"))
        x = Conv(max(1, self.width // 2), name="blend")(norm_relu(x, "blend_bn"))
        last = DecoderBlock("swiftnet", max(1, 3 * self.width // 8), aligned=True, name="decoder")
        return classify(norm_relu(last(x, fine), "head_bn"), self.classes, 1, self.graph)
