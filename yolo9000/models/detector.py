"""The detector: a backbone, perhaps a neck, and a head."""

import copy
from typing import Self

import torch
from torch import Tensor, nn

from espalier.backbones.base import Backbone
from yolo9000.models.anchor_heads import AnchorHead, AnchorOutput
from yolo9000.models.network import TreeNetwork, as_float32


class Detector(TreeNetwork[AnchorHead]):
    """A neck takes a list of feature maps (B, H, W, C), and returns another."""

    def __init__(self, backbone: Backbone, neck: nn.Module | None, head: AnchorHead) -> None:
        super().__init__(backbone, head)
        self.neck = neck or nn.Identity()  # after the head: a stored optimiser knows its weights by their order

    def forward(self, images: Tensor) -> AnchorOutput:
        return self.head(self.neck_maps(self.backbone_maps(images)))

    def neck_maps(self, backbone_maps: list[Tensor]) -> list[Tensor]:
        """The head's input, which is always float32."""
        return as_float32(self.neck(as_float32(backbone_maps)))

    def for_inference(self, dtype: torch.dtype) -> Self:
        return type(self)(self.backbone.fused(dtype), copy.deepcopy(self.neck).eval(), self.head)
