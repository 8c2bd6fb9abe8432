"""VGG19 and VGG16, in the form that torchvision's ImageNet weights have."""

from typing import Annotated, Literal

from pydantic import Field, validate_call
from torch import nn
from torchvision.models import VGG16_BN_Weights, VGG16_Weights, VGG19_BN_Weights, VGG19_Weights

from espalier.backbones.torchvision_models import TorchvisionBackbone

# There are five blocks of convolutions, and each ends in a max pool.
BLOCK_FILTERS = (64, 128, 256, 512, 512)
BLOCK_LENGTHS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}  # by depth
DENSE_UNITS = 4096
PRETRAINED = {  # by depth and batch norm
    (16, False): VGG16_Weights,
    (16, True): VGG16_BN_Weights,
    (19, False): VGG19_Weights,
    (19, True): VGG19_BN_Weights,
}


class Vgg(TorchvisionBackbone):
    """The forward pass ends at pool5. `dense` is fc6 and fc7. `configs/backbone/vgg19.yaml` explains the arguments."""

    stride = 32
    winograd_tile = 4

    @validate_call
    def __init__(
        self,
        *,
        depth: Literal[16, 19],
        batch_norm: bool,
        width: Annotated[float, Field(gt=0, le=4)],
        grid: Annotated[int, Field(ge=1, le=32)],
        dropout: Annotated[float, Field(ge=0, lt=1)],
        weights: str | None,
    ) -> None:
        super().__init__(weights, f"VGG{depth}", PRETRAINED[depth, batch_norm].IMAGENET1K_V1.url)
        layers: list[nn.Module] = []
        channels = 3
        for full_filters, length in zip(BLOCK_FILTERS, BLOCK_LENGTHS[depth], strict=True):
            filters = _scaled(full_filters, width)
            for _ in range(length):
                layers.append(nn.Conv2d(channels, filters, kernel_size=3, padding=1))
                if batch_norm:
                    layers.append(nn.BatchNorm2d(filters))
                layers.append(nn.ReLU(inplace=True))
                channels = filters
            layers.append(nn.MaxPool2d(2))
        self.convolutions = nn.Sequential(*layers)

        units = _scaled(DENSE_UNITS, width)
        self.dense = nn.Sequential(
            nn.Linear(channels * grid**2, units),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            nn.Linear(units, units),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
        )
        self.channels = channels
        self.grid = grid
        self.dense_outputs = units
        self.initialise()

    def torchvision_layers(self) -> dict[str, nn.Module]:
        convolutions = {f"features.{index}": layer for index, layer in enumerate(self.convolutions)}
        return convolutions | {"classifier.0": self.dense[0], "classifier.3": self.dense[3]}


def _scaled(channels: int, width: float) -> int:
    """`channels` times `width`, as a multiple of 8."""
    return max(8, 8 * round(channels * width / 8))
