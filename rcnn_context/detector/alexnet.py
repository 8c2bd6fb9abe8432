"""AlexNet, in the form that torchvision's ImageNet weights have."""

from typing import Annotated, Any

from pydantic import Field, validate_call
from torch import nn
from torchvision.models import AlexNet_Weights

from espalier.backbones.torchvision_models import TorchvisionBackbone

PRETRAINED_URL = AlexNet_Weights.IMAGENET1K_V1.url
GRID = 6  # pool5 at an input of 224


class AlexNet(TorchvisionBackbone):
    """The forward pass ends at pool5. `dense` is fc6 and fc7, which R-CNN runs on each region."""

    stride = 32
    grid = GRID
    winograd_tile = 5  # the last maps have 13 cells a side

    @validate_call
    def __init__(self, *, width: Annotated[float, Field(gt=0, le=4)], response_norm: bool, weights: str | None) -> None:
        super().__init__(weights, "AlexNet", PRETRAINED_URL)
        c1, c2, c3, c4, c5, hidden = (max(8, 8 * round(n * width / 8)) for n in (64, 192, 384, 256, 256, 4096))

        def pooled(conv: nn.Module) -> list[nn.Module]:
            if response_norm:
                return [conv, nn.ReLU(inplace=True), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)]
            return [conv, nn.MaxPool2d(3, 2), nn.ReLU(inplace=True)]  # they commute, and this way is less work

        self.convolutions = nn.Sequential(
            *pooled(nn.Conv2d(3, c1, 11, stride=4, padding=2)),
            *pooled(nn.Conv2d(c1, c2, 5, padding=2)),
            *(nn.Conv2d(c2, c3, 3, padding=1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(c3, c4, 3, padding=1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(c4, c5, 3, padding=1), nn.MaxPool2d(3, 2), nn.ReLU(inplace=True)),
        )
        self.dense = nn.Sequential(
            *(nn.Dropout(), nn.Linear(c5 * GRID**2, hidden), nn.ReLU(inplace=True)),
            *(nn.Dropout(), nn.Linear(hidden, hidden), nn.ReLU(inplace=True)),
        )
        self.channels, self.dense_outputs = c5, hidden
        self.initialise()

    def stored_layers(self) -> dict[str, Any]:
        names = [*(f"features.{index}" for index in (0, 3, 6, 8, 10)), "classifier.1", "classifier.4"]
        layers = [module for module in self.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
        return dict(zip(names, layers, strict=True))
