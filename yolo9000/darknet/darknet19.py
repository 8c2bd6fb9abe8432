"""Darknet-19, as the backbone of a detector."""

import itertools
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, validate_call
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from espalier.backbones.base import Backbone
from espalier.io.cache import Cache
from espalier.io.console import say
from yolo9000.darknet.cfg_files import Layer
from yolo9000.darknet.weights_files import Convolutions, is_long_enough, load_convolutions

PRETRAINED_URL = "https://pjreddie.com/media/files/darknet19_448.conv.23"
MIRRORS = ["https://data.pjreddie.com/files/darknet19_448.conv.23"]  # where the author now keeps other weights
# Filters and kernel size. A 2 x 2 max-pool lies between the stages.
STAGES = (
    ((32, 3),),
    ((64, 3),),
    ((128, 3), (64, 1), (128, 3)),
    ((256, 3), (128, 1), (256, 3)),
    ((512, 3), (256, 1), (512, 3), (256, 1), (512, 3)),
    ((1024, 3), (512, 1), (1024, 3), (512, 1), (1024, 3)),
)
DARKNET19_LAYERS = sum(map(len, STAGES))
RANDOM_START_SCALE = 0.2
LEAKY_SLOPE = 0.1
_POOL: Layer = ("maxpool", {"size": 2, "stride": 2})


class ConvBlock(nn.Module):
    """Convolution, batch norm, leaky ReLU and perhaps a max-pool. The last two commute, so the pool goes first."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, pool: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)
        self.pool = nn.MaxPool2d(2) if pool else None
        nn.init.kaiming_normal_(self.conv.weight)

    def fuse_batch_norm(self) -> None:
        self.conv = fuse_conv_bn_eval(self.conv, self.norm)
        self.set_submodule("norm", nn.Identity())

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        if self.pool:
            x = self.pool(x)
        return F.leaky_relu_(x, LEAKY_SLOPE)


def reorg(x: Tensor) -> Tensor:
    """Darknet's (B, C, H, W) to (B, 4C, H/2, W/2). It is not pixel-unshuffle, and its weights depend on that."""
    batch, channels, height, width = x.shape
    shuffled = x.reshape(batch, channels // 4, height, 2, width, 2).permute(0, 3, 5, 1, 2, 4)
    return shuffled.reshape(batch, channels * 4, height // 2, width // 2)


class DarknetBackbone(Backbone):
    """Its blocks are in the order of darknet's files."""

    winograd_tile = 4

    def layers(self) -> list[Layer]:
        """The sections of a `.cfg` that describes this network."""
        raise NotImplementedError

    def convolutions(self) -> Convolutions:
        return [(block.conv, block.norm) for block in conv_blocks(self)]

    def load_weights(self, weights: str, cache: Cache) -> None:
        """A file too short for all layers may still hold Darknet-19's, as the authors' pretrained one does."""

        def load(path: Path) -> None:
            layers = self.convolutions()
            filled = layers if is_long_enough(path, layers) else layers[:DARKNET19_LAYERS]
            load_convolutions(filled, path)
            if len(filled) < len(layers):
                say(f"{path} fills the first {len(filled)} of {len(layers)} convolutions. The others start at random.")

        if weights == "pretrained":
            load(cache.download(PRETRAINED_URL, load, MIRRORS))  # a download that does not load is not kept
        else:
            load(Path(weights))

    @torch.no_grad()
    def prepare_for_sgd(self) -> None:
        """The rate is meant for pretrained weights. SGD moves a layer by the inverse square of its scale."""
        if self.weights in (None, "none"):
            for block in conv_blocks(self):
                block.conv.weight *= RANDOM_START_SCALE

    def fuse_batch_norm(self) -> None:
        for block in conv_blocks(self):
            block.fuse_batch_norm()


class Darknet19(DarknetBackbone):
    """RGB from 0 to 1, (B, 3, H, W), to features (B, channels, H / 32, W / 32).

    The released YOLO9000 has no passthrough. With it, this is YOLOv2's network: two more convolutions, then the
    finer features of stride 16 joined in, then one more.
    """

    stride = 32

    @validate_call
    def __init__(self, *, width: Annotated[float, Field(gt=0, le=4)], passthrough: bool, weights: str | None) -> None:
        super().__init__(weights)

        def scaled(filters: int) -> int:
            return max(8, 8 * round(filters * width / 8))

        channels = 3
        stages: list[list[ConvBlock]] = []
        for number, stage in enumerate(STAGES):
            # The last pool stays outside the blocks, because the passthrough takes what comes before it.
            ends_in_pool = number < len(STAGES) - 2
            blocks = []
            for position, (filters, kernel_size) in enumerate(stage, start=1):
                pool = ends_in_pool and position == len(stage)
                blocks.append(ConvBlock(channels, scaled(filters), kernel_size, pool))
                channels = scaled(filters)
            stages.append(blocks)
        self.fine = nn.Sequential(*itertools.chain(*stages[:-1]))  # down to stride 16
        self.coarse = nn.Sequential(*stages[-1])
        self.channels = channels
        self.passthrough = passthrough
        if passthrough:
            self.deeper = nn.Sequential(ConvBlock(channels, channels, 3), ConvBlock(channels, channels, 3))
            self.shortcut = ConvBlock(scaled(512), scaled(64), 1)
            self.join = ConvBlock(4 * scaled(64) + channels, channels, 3)

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images)
        coarse = self.coarse(F.max_pool2d(fine, 2))
        if not self.passthrough:
            return coarse
        joined = torch.cat([reorg(self.shortcut(fine)), self.deeper(coarse)], dim=1)
        return self.join(joined.contiguous(memory_format=torch.channels_last))

    def layers(self) -> list[Layer]:
        layers = [*_cfg_layers(self.fine), _POOL, *_cfg_layers(self.coarse)]
        if self.passthrough:
            layers += [
                *_cfg_layers(self.deeper),
                ("route", {"layers": "-9"}),  # back to the end of `fine`
                *_cfg_layers(self.shortcut),
                ("reorg", {"stride": 2}),
                ("route", {"layers": "-1,-4"}),  # joins that with the end of `deeper`
                *_cfg_layers(self.join),
            ]
        return layers


def conv_blocks(network: nn.Module) -> list[ConvBlock]:
    return [module for module in network.modules() if isinstance(module, ConvBlock)]


def _cfg_layers(network: nn.Module) -> list[Layer]:
    layers: list[Layer] = []
    for block in conv_blocks(network):
        shape = {"filters": block.conv.out_channels, "size": block.conv.kernel_size[0], "stride": 1, "pad": 1}
        layers.append(("convolutional", {"batch_normalize": 1, **shape, "activation": "leaky"}))
        if block.pool:
            layers.append(_POOL)
    return layers
