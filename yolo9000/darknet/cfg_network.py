"""A backbone that is built from a darknet `.cfg`."""

from typing import Literal

import torch
from pydantic import validate_call
from torch import Tensor, nn
from torch.nn import functional as F

from yolo9000.darknet.cfg_files import Layer, Section, parse_cfg
from yolo9000.darknet.darknet19 import ConvBlock, DarknetBackbone, reorg

MAX_FILTERS = 8192


class CfgNetwork(DarknetBackbone):
    """It has the layers of Darknet-19, YOLOv2 and YOLO9000, in any order and width."""

    @validate_call
    def __init__(self, *, cfg: str, text: str, epsilon: Literal["inside", "outside"], weights: str | None) -> None:
        super().__init__(weights)
        self.sections, self.epsilon = parse_cfg(text, cfg).body, epsilon
        self.blocks = nn.ModuleDict()
        self.routes: dict[int, list[int]] = {}
        shapes = {-1: (3, 1)}  # the channels and stride of each layer's output
        for index, section in enumerate(self.sections):
            shapes[index] = self._add(index, section, shapes)
        self.channels, self.stride = shapes[len(self.sections) - 1]

    def _add(self, index: int, section: Section, shapes: dict[int, tuple[int, int]]) -> tuple[int, int]:
        channels, stride = shapes[index - 1]
        if section.kind == "convolutional":
            section.require(batch_normalize=("0", "1"), activation=("logistic", "leaky"), stride=("1", "1"))
            section.require(
                groups=("1", "1"), dilation=("1", "1"), binary=("0", "0"), xnor=("0", "0"), flipped=("0", "0")
            )
            filters, size = section.count("filters"), section.count("size", "1")
            if size != 1:
                section.require(size=("1", "3"), pad=("0", "1"))
            if filters > MAX_FILTERS:
                raise section.refuse(f"has more than {MAX_FILTERS:,} filters")
            self.blocks[str(index)] = ConvBlock(channels, filters, size)
            return filters, stride
        if section.kind == "maxpool":
            section.require(stride=("1", "2"), size=("2", "2"))
            return channels, 2 * stride
        if section.kind == "reorg":
            section.require(stride=("1", "2"), reverse=("0", "0"), flatten=("0", "0"), extra=("0", "0"))
            if channels % 4:
                raise section.refuse("needs channels that divide by 4")
            return 4 * channels, 2 * stride
        if section.kind == "route":
            section.require(groups=("1", "1"))
            sources = [number + index * (number < 0) for number in section.numbers("layers")]
            if not all(source in range(index) for source in sources) or len({shapes[int(at)][1] for at in sources}) > 1:
                raise section.refuse("should join earlier layers of one size")
            self.routes[index] = list(map(int, sources))
            return sum(shapes[source][0] for source in self.routes[index]), shapes[self.routes[index][0]][1]
        raise section.refuse("is not supported. Darknet-19, YOLOv2 and YOLO9000 are")

    def forward(self, x: Tensor) -> Tensor:
        wanted, kept = {source for sources in self.routes.values() for source in sources}, dict[int, Tensor]()
        for index, section in enumerate(self.sections):
            if section.kind == "convolutional":
                x = self.blocks[str(index)](x)
            elif section.kind == "route":
                x = torch.cat([kept[source] for source in self.routes[index]], dim=1)
            else:
                x = reorg(x) if section.kind == "reorg" else F.max_pool2d(x, 2)
            if index in wanted:
                kept[index] = x
        return x

    def layers(self) -> list[Layer]:
        return [(section.kind, section.options) for section in self.sections]

    def fuse_batch_norm(self) -> None:
        if self.epsilon == "outside":  # darknet on a CPU divides by sqrt(variance) + 1e-6
            for _, norm in self.convolutions():
                norm.running_var, norm.eps = (norm.running_var.sqrt() + 1e-6).square(), 0
        super().fuse_batch_norm()
