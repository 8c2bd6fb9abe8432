"""Backbones that start from one of torchvision's ImageNet classifiers, dense layers included."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from espalier.backbones.base import BackboneWithDenseLayers, Standardise
from espalier.backbones.pooling import average_pool
from espalier.errors import UserError
from espalier.io.cache import Cache


class TorchvisionBackbone(BackboneWithDenseLayers):
    convolutions: nn.Sequential

    def __init__(self, weights: str | None, name: str, url: str) -> None:
        super().__init__(weights)
        self.name, self.url = name, url
        self.standardise = Standardise((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

    def initialise(self) -> None:
        self.dense.requires_grad_(False)  # until a method that uses it says otherwise
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    def stored_layers(self) -> dict[str, Any]:
        """Our layers, by their names in torchvision's file."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.convolutions(self.standardise(images))

    def summary(self, images: Tensor) -> Tensor:
        return self.dense(average_pool(self(images), self.grid).flatten(1))

    @property
    def summary_size(self) -> int:
        return self.dense_outputs

    def load_weights(self, weights: str, cache: Cache) -> None:
        self._load_file(cache.download(self.url, check=self._load_file) if weights == "pretrained" else Path(weights))

    def _load_file(self, path: Path) -> None:
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            for name, layer in self.stored_layers().items():
                keys = [key for key in layer.state_dict() if key != "num_batches_tracked"]
                layer.load_state_dict({key: stored[f"{name}.{key}"] for key in keys}, strict=False)
        except (OSError, EOFError, RuntimeError, KeyError, TypeError, IndexError, pickle.UnpicklingError) as error:
            raise UserError(
                f"backbone.weights={path} is not a file of torchvision's {self.name} weights that fits this backbone."
            ) from error
