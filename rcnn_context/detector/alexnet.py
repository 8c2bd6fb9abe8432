"""AlexNet, in the form that torchvision's ImageNet weights have."""

from typing import Annotated

from pydantic import Field, validate_call
from torch import nn
from torchvision.models import AlexNet_Weights

from espalier.backbones.torchvision_models import TorchvisionBackbone

PRETRAINED_URL = AlexNet_Weights.IMAGENET1K_V1.url
FILTERS = (64, 192, 384, 256, 256)  # of conv1 to conv5
DENSE_UNITS = 4096  # of fc6 and of fc7
TORCHVISION_NAMES = (
    "features.0",
    "features.3",
    "features.6",
    "features.8",
    "features.10",
    "classifier.1",
    "classifier.4",
)


class AlexNet(TorchvisionBackbone):
    """The forward pass ends at pool5. `dense` is fc6 and fc7, which R-CNN runs on each region.

    Args:
        width: A factor on the number of filters and units.
        response_norm: Whether local response normalisation follows conv1 and conv2, as in the original.
        weights: The setting `backbone.weights`.
    """

    stride = 32
    grid = 6  # pool5 of an input of 224 pixels
    winograd_tile = 5  # the last maps have 13 cells a side

    @validate_call
    def __init__(self, *, width: Annotated[float, Field(gt=0, le=4)], response_norm: bool, weights: str | None) -> None:
        super().__init__(weights, "AlexNet", PRETRAINED_URL)
        filters = [_scaled(count, width) for count in FILTERS]
        units = _scaled(DENSE_UNITS, width)
        self.channels = filters[4]
        self.dense_outputs = units

        self.convolutions = nn.Sequential(
            nn.Conv2d(3, filters[0], 11, stride=4, padding=2),
            *_relu_and_pool(response_norm),
            nn.Conv2d(filters[0], filters[1], 5, padding=2),
            *_relu_and_pool(response_norm),
            nn.Conv2d(filters[1], filters[2], 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(filters[2], filters[3], 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(filters[3], filters[4], 3, padding=1),
            *_relu_and_pool(response_norm=False),
        )
        self.dense = nn.Sequential(
            nn.Dropout(),
            nn.Linear(self.channels * self.grid**2, units),
            nn.ReLU(inplace=True),
            nn.Dropout(),
            nn.Linear(units, units),
            nn.ReLU(inplace=True),
        )
        self.initialise()

    def torchvision_layers(self) -> dict[str, nn.Module]:
        layers = [module for module in self.modules() if isinstance(module, nn.Conv2d | nn.Linear)]
        return dict(zip(TORCHVISION_NAMES, layers, strict=True))


def _scaled(count: int, width: float) -> int:
    """`count * width`, rounded to a multiple of 8."""
    return max(8, 8 * round(count * width / 8))


def _relu_and_pool(response_norm: bool) -> list[nn.Module]:
    if response_norm:
        return [nn.ReLU(inplace=True), nn.LocalResponseNorm(5), nn.MaxPool2d(3, 2)]
    return [nn.MaxPool2d(3, 2), nn.ReLU(inplace=True)]  # the two commute, and this order is less work
