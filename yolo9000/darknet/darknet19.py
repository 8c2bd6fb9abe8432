"""Darknet-19, as the backbone of a detector."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, validate_call
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from espalier.backbones.base import Backbone
from espalier.io.cache import Cache
from espalier.io.console import say
from yolo9000.darknet.cfg_files import Layer
from yolo9000.darknet.weights_files import Layers, holds, load_convolutions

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
_POOL: Layer = ("maxpool", {"size": 2, "stride": 2})


class ConvBlock(nn.Module):
    """Convolution, batch norm, leaky ReLU and perhaps a max-pool. The last two commute, so the pool goes first."""

    def __init__(self, inputs: int, outputs: int, kernel: int, pool: bool = False) -> None:
        super().__init__()
        self.conv: Any = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.norm: Any = nn.BatchNorm2d(outputs)
        self.pool = nn.MaxPool2d(2) if pool else None
        nn.init.kaiming_normal_(self.conv.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        if self.pool:
            x = self.pool(x)
        return F.leaky_relu_(x, 0.1)


def reorg(x: Tensor) -> Tensor:
    """Darknet's (B, C, H, W) to (B, 4C, H/2, W/2). It is not pixel-unshuffle, and its weights depend on that."""
    batch, channels, height, width = x.shape
    shuffled = x.reshape(batch, channels // 4, height, 2, width, 2).permute(0, 3, 5, 1, 2, 4)
    return shuffled.reshape(batch, channels * 4, height // 2, width // 2)


class DarknetBackbone(Backbone):
    """Its blocks are in the order of darknet's files."""

    winograd_tile = 4

    def layers(self) -> list[Layer]:
        """As in a `.cfg`."""
        raise NotImplementedError

    def convolutions(self) -> Layers:
        return [(block.conv, block.norm) for block in self._blocks()]

    def load_weights(self, weights: str, cache: Cache) -> None:
        """A file too short for all layers may still hold Darknet-19's, as the authors' pretrained one does."""

        def load(path: Path) -> None:
            layers = self.convolutions()
            held = layers if holds(path, layers) else layers[:DARKNET19_LAYERS]
            load_convolutions(held, path)
            if len(held) < len(layers):
                say(f"{path} fills the first {len(held)} of {len(layers)} convolutions. The others start at random.")

        load(cache.download(PRETRAINED_URL, load, MIRRORS) if weights == "pretrained" else Path(weights))

    @torch.no_grad()
    def prepare_for_sgd(self) -> None:
        """The rate is meant for pretrained weights. SGD moves a layer by the inverse square of its scale."""
        if self.weights in (None, "none"):
            for block in self._blocks():
                block.conv.weight *= RANDOM_START_SCALE

    def fuse_batch_norm(self) -> None:
        for block in self._blocks():
            block.conv, block.norm = fuse_conv_bn_eval(block.conv, block.norm), nn.Identity()

    def _blocks(self) -> list[ConvBlock]:
        return [module for module in self.modules() if isinstance(module, ConvBlock)]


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

        stages, channels = [], 3
        for number, stage in enumerate(STAGES):
            blocks = []
            for position, (filters, kernel) in enumerate(stage, start=1):
                # The last pool stays outside its block: the passthrough wants what comes before it.
                blocks.append(ConvBlock(channels, scaled(filters), kernel, pool=position == len(stage) and number < 4))
                channels = scaled(filters)
            stages.append(blocks)
        self.fine = nn.Sequential(*(block for stage in stages[:-1] for block in stage))
        self.coarse = nn.Sequential(*stages[-1])
        self.channels, self.passthrough = channels, passthrough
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
        def of(*blocks: Any) -> Iterator[Layer]:
            for block in blocks:
                shape = {"filters": block.conv.out_channels, "size": block.conv.kernel_size[0], "stride": 1, "pad": 1}
                yield "convolutional", {"batch_normalize": 1, **shape, "activation": "leaky"}
                if block.pool:
                    yield _POOL

        layers = [*of(*self.fine), _POOL, *of(*self.coarse)]
        if self.passthrough:
            layers += [*of(*self.deeper), ("route", {"layers": "-9"}), *of(self.shortcut), ("reorg", {"stride": 2})]
            layers += [("route", {"layers": "-1,-4"}), *of(self.join)]
        return layers
