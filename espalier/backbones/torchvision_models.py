"""Backbones that start from one of torchvision's ImageNet classifiers, dense layers included."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from espalier.backbones.base import BackboneWithDenseLayers, Standardise
from espalier.backbones.pooling import average_pool
from espalier.errors import UserError
from espalier.io.cache import Cache

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# What loading raises for a file that is damaged, or that holds another network.
_LOADING_ERRORS = (OSError, EOFError, RuntimeError, KeyError, TypeError, IndexError, pickle.UnpicklingError)


class TorchvisionBackbone(BackboneWithDenseLayers):
    """A subclass builds `convolutions` and `dense`, calls `initialise`, and writes `torchvision_layers`.

    Args:
        weights: See `Backbone`.
        name: Of the network, for messages.
        url: Of torchvision's file of pretrained weights.
    """

    convolutions: nn.Sequential

    def __init__(self, weights: str | None, name: str, url: str) -> None:
        super().__init__(weights)
        self.name = name
        self.url = url
        self.standardise = Standardise(IMAGENET_MEAN, IMAGENET_STD)

    def initialise(self) -> None:
        """Draw random weights as He et al. (2015) do, and freeze the dense layers."""
        self.dense.requires_grad_(False)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    def torchvision_layers(self) -> Mapping[str, nn.Module]:
        """Our layers, by their names in torchvision's file."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.convolutions(self.standardise(images))

    def summary(self, images: Tensor) -> Tensor:
        pooled = average_pool(self(images), self.grid)
        return self.dense(pooled.flatten(1))

    @property
    def summary_size(self) -> int:
        return self.dense_outputs

    def load_weights(self, weights: str, cache: Cache) -> None:
        if weights == "pretrained":
            downloaded = cache.download(self.url, check=self._load_file)
            self._load_file(downloaded)
        else:
            self._load_file(Path(weights))

    def _load_file(self, path: Path) -> None:
        try:
            state_dict = torch.load(path, map_location="cpu", weights_only=True)
            for name, layer in self.torchvision_layers().items():
                keys = [key for key in layer.state_dict() if key != "num_batches_tracked"]  # older files lack it
                layer.load_state_dict({key: state_dict[f"{name}.{key}"] for key in keys}, strict=False)
        except _LOADING_ERRORS as error:
            raise UserError(
                f"backbone.weights={path} is not a file of torchvision's {self.name} weights that fits this backbone."
            ) from error
