"""VGG19 and VGG16, in the form that torchvision's ImageNet weights have."""

from typing import Annotated, Any, Literal

from pydantic import Field, validate_call
from torch import nn
from torchvision.models import VGG16_BN_Weights, VGG16_Weights, VGG19_BN_Weights, VGG19_Weights

from espalier.backbones.torchvision_models import TorchvisionBackbone

FILTERS = (64, 128, 256, 512, 512)
LAYERS = {16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}  # between the pools
PRETRAINED = {
    (16, False): VGG16_Weights,
    (16, True): VGG16_BN_Weights,
    (19, False): VGG19_Weights,
    (19, True): VGG19_BN_Weights,
}


class Vgg(TorchvisionBackbone):
    """The forward pass ends at pool5. `dense` is fc6 and fc7."""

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
        *filters, hidden = (max(8, 8 * round(count * width / 8)) for count in (*FILTERS, 4096))
        layers: list[nn.Module] = []
        channels = 3
        for outputs, count in zip(filters, LAYERS[depth], strict=True):
            for _ in range(count):
                layers.append(nn.Conv2d(channels, outputs, 3, padding=1))
                layers += [*[nn.BatchNorm2d(outputs)] * batch_norm, nn.ReLU(inplace=True)]
                channels = outputs
            layers.append(nn.MaxPool2d(2))
        self.convolutions = nn.Sequential(*layers)
        self.dense = nn.Sequential(
            *(nn.Linear(channels * grid**2, hidden), nn.ReLU(inplace=True), nn.Dropout(dropout)),
            *(nn.Linear(hidden, hidden), nn.ReLU(inplace=True), nn.Dropout(dropout)),
        )
        self.channels, self.grid, self.dense_outputs = channels, grid, hidden
        self.initialise()

    def stored_layers(self) -> dict[str, Any]:
        convolutions = {f"features.{index}": layer for index, layer in enumerate(self.convolutions)}
        return convolutions | {"classifier.0": self.dense[0], "classifier.3": self.dense[3]}
