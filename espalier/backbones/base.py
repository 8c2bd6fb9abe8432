"""What a method may ask of any backbone."""

import copy
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from espalier.backbones.winograd import WinogradConv
from espalier.errors import UserError
from espalier.io.cache import Cache


class Probe(NamedTuple):
    """One layer's features of whole images."""

    values: Tensor  # (B, channels)
    depth: float  # the share of the layers up to this one: 1 at the last
    is_pooled: bool  # true for a mean over the image, and false for a class token


class Backbone(nn.Module):
    """An image encoder.

    A subclass sets `channels` and `stride`, and writes `forward`. That takes RGB images (B, 3, H, W) with values from
    0 to 1, and returns a feature map (B, channels, H / stride, W / stride).

    Args:
        weights: The setting `backbone.weights`, which `load_pretrained` acts on.
    """

    channels: int
    stride: int
    winograd_tile: int | None = None  # set it to have the layers tuned for a CPU: see `cpu_layers.use_cpu_layers`

    def __init__(self, weights: str | None) -> None:
        super().__init__()
        self.weights = weights

    @property
    def input_mean(self) -> Tensor:
        """(3, 1, 1): the colour that is 0 after the backbone's own preprocessing."""
        for module in self.children():
            if isinstance(module, Standardise):
                return module.mean
        return next(self.parameters()).new_full((3, 1, 1), 0.5)

    def feature_maps(self, images: Tensor, count: int = 1) -> list[Tensor]:
        """At most `count` feature maps, from shallow to deep. By default there is only that of `forward`."""
        return [self(images)]

    def summary(self, images: Tensor) -> Tensor:
        """(B, summary_size): the features of each image as a whole. By default, the mean of its feature map."""
        return self(images).mean((2, 3))

    def probes(self, images: Tensor) -> list[Probe]:
        """The features of whole images at several depths. By default there is only the `summary`."""
        return [Probe(self.summary(images), depth=1.0, is_pooled=True)]

    @property
    def summary_size(self) -> int:
        return self.channels

    @property
    def starts_pretrained(self) -> bool:
        return self.weights not in (None, "none")

    def load_pretrained(self, cache: Cache) -> None:
        """Load what `weights` names: `pretrained`, a file, or `none`."""
        if self.starts_pretrained:
            self.load_weights(str(self.weights), cache)

    def load_weights(self, weights: str, cache: Cache) -> None:
        """A subclass writes this if it has pretrained weights.

        Args:
            weights: `pretrained`, or the path of a file.
            cache: Keeps what is downloaded.
        """
        raise UserError(f"{type(self).__name__} has no load_weights. Write one, or set backbone.weights=none.")

    def prepare_for_sgd(self) -> None:
        """Bring the weights to a scale that suits YOLO9000's learning rate. Batch norm cancels the change."""

    def fused(self, dtype: torch.dtype) -> Self:
        """A faster copy for inference, which takes inputs of `dtype` and cannot be trained."""
        fused = copy.deepcopy(self).eval().requires_grad_(False)
        fused.fuse_batch_norm()
        for module in fused.to(dtype).modules():
            if isinstance(module, WinogradConv):
                module.freeze()
        return fused

    def fuse_batch_norm(self) -> None:
        """Merge batch norm into the convolutions, where the backbone knows how."""


class BackboneWithDenseLayers(Backbone):
    """A backbone that keeps the fully connected layers of its classifier, such as AlexNet's fc6 and fc7.

    `forward` ends before them. They are frozen until a method that uses them says otherwise.
    """

    dense: nn.Sequential  # takes a flattened feature map of `grid` x `grid` cells
    grid: int
    dense_outputs: int  # the width of the last dense layer


def as_input(images: Tensor, backbone: nn.Module) -> Tensor:
    """RGB bytes (B, H, W, 3) as the backbone takes them: (B, 3, H, W) from 0 to 1, channels last."""
    dtype = next(backbone.parameters()).dtype
    return images.permute(0, 3, 1, 2).to(dtype, copy=True).div_(255)


class Standardise(nn.Module):
    """Subtracts a mean colour and divides by a standard deviation. Both are stored with the weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean).div_(self.std)
