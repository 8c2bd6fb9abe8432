"""A backbone that is built from a darknet `.cfg`."""

from typing import Literal, NamedTuple

import torch
from pydantic import validate_call
from torch import Tensor, nn
from torch.nn import functional as F

from yolo9000.darknet.cfg_files import Layer, Section, parse_cfg
from yolo9000.darknet.darknet19 import ConvBlock, DarknetBackbone, reorg

MAX_FILTERS = 8192


class MapShape(NamedTuple):
    channels: int
    stride: int


class CfgNetwork(DarknetBackbone):
    """It has the layers of Darknet-19, YOLOv2 and YOLO9000, in any order and width.

    Args:
        cfg: The file's name, for messages.
        text: Its content.
        epsilon: Whether batch norm adds its epsilon inside the square root, as darknet does on a GPU, or outside.
        weights: As for any `Backbone`.
    """

    @validate_call
    def __init__(self, *, cfg: str, text: str, epsilon: Literal["inside", "outside"], weights: str | None) -> None:
        super().__init__(weights)
        self.sections = parse_cfg(text, cfg).backbone
        self.epsilon = epsilon
        self.blocks = nn.ModuleDict()  # by the index of the layer
        self.routes: dict[int, list[int]] = {}  # the layers whose outputs each [route] joins

        shape = MapShape(channels=3, stride=1)
        earlier_shapes: list[MapShape] = []
        for section in self.sections:
            shape = self._add_layer(section, shape, earlier_shapes)
            earlier_shapes.append(shape)
        self.channels, self.stride = shape

    def _add_layer(self, section: Section, shape: MapShape, earlier_shapes: list[MapShape]) -> MapShape:
        """From the shape of the layer's input to that of its output."""
        index = len(earlier_shapes)
        match section.kind:
            case "convolutional":
                block = _conv_block(section, shape.channels)
                self.blocks[str(index)] = block
                return MapShape(block.conv.out_channels, shape.stride)
            case "maxpool":
                section.require("stride", "2", default="1")
                section.require("size", "2")
                return MapShape(shape.channels, 2 * shape.stride)
            case "reorg":
                section.require("stride", "2", default="1")
                for key in ("reverse", "flatten", "extra"):
                    section.require(key, "0")
                if shape.channels % 4:
                    raise section.refuse("needs channels that divide by 4")
                return MapShape(4 * shape.channels, 2 * shape.stride)
            case "route":
                self.routes[index] = _route_sources(section, earlier_shapes)
                joined = [earlier_shapes[source] for source in self.routes[index]]
                return MapShape(sum(source.channels for source in joined), joined[0].stride)
        raise section.refuse("is not supported. Darknet-19, YOLOv2 and YOLO9000 are")

    def forward(self, x: Tensor) -> Tensor:
        routed_layers = set().union(*self.routes.values())
        outputs: dict[int, Tensor] = {}
        for index, section in enumerate(self.sections):
            match section.kind:
                case "convolutional":
                    x = self.blocks[str(index)](x)
                case "maxpool":
                    x = F.max_pool2d(x, 2)
                case "reorg":
                    x = reorg(x)
                case "route":
                    x = torch.cat([outputs[source] for source in self.routes[index]], dim=1)
            if index in routed_layers:
                outputs[index] = x
        return x

    def layers(self) -> list[Layer]:
        return [(section.kind, section.options) for section in self.sections]

    def fuse_batch_norm(self) -> None:
        if self.epsilon == "outside":  # darknet on a CPU divides by sqrt(variance) + 1e-6
            for _, norm in self.convolutions():
                norm.running_var = (norm.get_buffer("running_var").sqrt() + 1e-6).square()
                norm.eps = 0
        super().fuse_batch_norm()


def _conv_block(section: Section, in_channels: int) -> ConvBlock:
    section.require("batch_normalize", "1", default="0")
    section.require("activation", "leaky", default="logistic")
    for key in ("stride", "groups", "dilation"):
        section.require(key, "1")
    for key in ("binary", "xnor", "flipped"):
        section.require(key, "0")
    filters = section.count("filters")
    kernel_size = section.count("size", default="1")
    if kernel_size != 1:
        section.require("size", "3")
        section.require("pad", "1", default="0")
    if filters > MAX_FILTERS:
        raise section.refuse(f"has more than {MAX_FILTERS:,} filters")
    return ConvBlock(in_channels, filters, kernel_size)


def _route_sources(section: Section, earlier_shapes: list[MapShape]) -> list[int]:
    """A negative number counts back from the route itself."""
    section.require("groups", "1")
    index = len(earlier_shapes)
    numbers = [number + index if number < 0 else number for number in section.numbers("layers")]
    sources = [int(number) for number in numbers if number in range(index)]
    strides = {earlier_shapes[source].stride for source in sources}
    if len(sources) < len(numbers) or len(strides) > 1:
        raise section.refuse("should join earlier layers of one size")
    return sources
