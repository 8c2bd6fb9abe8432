"""AlexNet, in the form that torchvision's ImageNet weights have."""

import pickle
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, validate_call
from torch import Tensor, nn
from torchvision.models import AlexNet_Weights

from espalier.backbones.base import Backbone, Standardise
from espalier.backbones.winograd import WinogradConv
from espalier.cache import Cache
from espalier.errors import UserError

PRETRAINED_URL = AlexNet_Weights.IMAGENET1K_V1.url
GRID = 6  # pool5 at an input of 224


class AlexNet(Backbone):
    """The forward pass ends at pool5. `dense` is fc6 and fc7, which R-CNN runs on each region."""

    stride = 32
    grid = GRID

    @validate_call
    def __init__(self, *, width: Annotated[float, Field(gt=0, le=4)], response_norm: bool, weights: str | None) -> None:
        super().__init__(weights)
        c1, c2, c3, c4, c5, hidden = (max(8, 8 * round(n * width / 8)) for n in (64, 192, 384, 256, 256, 4096))

        def pooled(conv: nn.Module) -> list[nn.Module]:
            if response_norm:
                return [conv, nn.ReLU(inplace=True), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)]
            return [conv, nn.MaxPool2d(3, 2), nn.ReLU(inplace=True)]  # they commute, and this way is less work

        self.standardise = Standardise((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        self.convolutions = nn.Sequential(
            *pooled(nn.Conv2d(3, c1, 11, stride=4, padding=2)),
            *pooled(WinogradConv(c1, c2, 5, bias=True)),
            *(WinogradConv(c2, c3, 3, bias=True, step=5), nn.ReLU(inplace=True)),
            *(WinogradConv(c3, c4, 3, bias=True, step=5), nn.ReLU(inplace=True)),
            *(WinogradConv(c4, c5, 3, bias=True, step=5), nn.MaxPool2d(3, 2), nn.ReLU(inplace=True)),
        )
        self.dense = nn.Sequential(
            *(nn.Dropout(), nn.Linear(c5 * GRID**2, hidden), nn.ReLU(inplace=True)),
            *(nn.Dropout(), nn.Linear(hidden, hidden), nn.ReLU(inplace=True)),
        )
        self.dense.requires_grad_(False)  # until a method that uses it says otherwise
        self.channels, self.dense_outputs = c5, hidden
        for layer in self._layers():
            nn.init.kaiming_normal_(layer.weight)

    def _layers(self) -> list[nn.Conv2d | nn.Linear]:
        return [module for module in self.modules() if isinstance(module, nn.Conv2d | nn.Linear)]

    def forward(self, images: Tensor) -> Tensor:
        return self.convolutions(self.standardise(images))

    def load_weights(self, weights: str, cache: Cache) -> None:
        if weights == "pretrained":
            self._load_file(cache.download(PRETRAINED_URL, check=self._load_file))
        else:
            self._load_file(Path(weights))

    @torch.no_grad()
    def _load_file(self, path: Path) -> None:
        names = [*(f"features.{index}" for index in (0, 3, 6, 8, 10)), "classifier.1", "classifier.4"]
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            for name, layer in zip(names, self._layers(), strict=True):
                layer.load_state_dict({key: stored[f"{name}.{key}"] for key in ("weight", "bias")})
        except (OSError, EOFError, RuntimeError, KeyError, TypeError, pickle.UnpicklingError) as error:
            raise UserError(
                f"backbone.weights={path} is not a file of torchvision's AlexNet weights that fits this backbone."
            ) from error
