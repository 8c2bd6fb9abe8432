"""The image encoder of SigLIP 2, a model that embeds images and texts in one space (Tschannen et al., 2025).

It is built from timm's layers, so a model that ships it needs neither `transformers` nor the text encoder.
"""

import math
from typing import Any, NamedTuple, Self

import torch
from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.base import Backbone, Probe, as_input
from espalier.backbones.dense import use_onednn_linear
from espalier.backbones.initialising import without_random_weights

PROBED_DEPTHS = (0.65, 0.8, 1)  # as shares of the blocks


class SiglipWeights(NamedTuple):
    """All that makes the encoder."""

    tensors: dict[str, Tensor]  # in float16, under timm's names
    heads: int  # of the attention


class SiglipImages(Backbone):
    """It squashes every image to a square, as SigLIP's training did.

    Args:
        stored: The weights.
        size: The side of that square. It may be larger than SigLIP's own, which is the default.
    """

    def __init__(self, stored: SiglipWeights, size: int | None = None) -> None:
        super().__init__(weights=None)
        tensors = {name: tensor.float() for name, tensor in stored.tensors.items()}
        self.channels, _, self.stride, _ = tensors["patch_embed.proj.weight"].shape
        self.cells = size // self.stride if size else math.isqrt(tensors["pos_embed"].shape[1])
        self.size = self.cells * self.stride
        tensors["pos_embed"] = resample_abs_pos_embed(tensors["pos_embed"], [self.cells] * 2, num_prefix_tokens=0)
        with without_random_weights():
            self.model = VisionTransformer(
                img_size=self.size,
                patch_size=self.stride,
                embed_dim=self.channels,
                depth=sum(name.endswith(".attn.qkv.weight") for name in tensors),
                num_heads=stored.heads,
                mlp_ratio=len(tensors["attn_pool.mlp.fc1.bias"]) / self.channels,
                act_layer="gelu_tanh",
                global_pool="map",
                class_token=False,
                num_classes=0,
            )
        self.model.load_state_dict(tensors, assign=True)
        self.eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        squares = F.interpolate(images.float(), (self.size, self.size), mode="bilinear", antialias=True)
        tokens = self.model.forward_features((2 * squares - 1).to(images.dtype))
        return tokens.mT.unflatten(2, (self.cells, self.cells))

    def probes(self, images: Tensor) -> list[Probe]:
        """For squares of `size`: the mean patch of some deep blocks, and last the embedding that texts compare with."""
        model: Any = self.model
        block_count = len(model.blocks)
        blocks = sorted({math.ceil(depth * block_count) - 1 for depth in PROBED_DEPTHS})
        outputs = model.forward_intermediates(
            2 * images - 1, indices=blocks, norm=True, output_fmt="NLC", intermediates_only=True
        )
        depths = [(block + 1) / block_count for block in blocks]
        means = [Probe(tokens.mean(1), depth, is_pooled=True) for tokens, depth in zip(outputs, depths, strict=True)]
        return [*means, Probe(model.attn_pool(outputs[-1]), depth=1.0, is_pooled=False)]

    def maps(self, images: Tensor) -> Tensor:
        """From RGB images (B, H, W, 3) with values up to 255, to maps (B, cells, cells, channels)."""
        return self(as_input(images, self)).permute(0, 2, 3, 1)

    def embed_means(self, means: Tensor) -> Tensor:
        """From means (..., channels) over parts of a map to unit vectors, which can be compared with those of texts.

        This is SigLIP's attention pooling with even weights. Its own favour a few cells that describe the whole image.
        """
        pool: Any = self.model.attn_pool
        values = F.linear(means.to(pool.kv.bias.dtype), pool.kv.weight[self.channels :], pool.kv.bias[self.channels :])
        pooled = pool.proj(values)
        return F.normalize((pooled + pool.mlp(pool.norm(pooled))).float(), dim=-1)

    def fused(self, dtype: torch.dtype) -> Self:
        fused = super().fused(dtype)
        use_onednn_linear(fused)
        return fused
