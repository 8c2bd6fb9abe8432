"""What the detector and the classifier share."""

from typing import Self

import torch
from torch import Tensor, nn

from espalier.backbones.base import Backbone, as_input
from yolo9000.models.head import TreeHead


class TreeNetwork[Head: TreeHead](nn.Module):
    """A backbone and a head. `forward` takes RGB images (B, H, W, 3) from 0 to 255, and returns a `HeadOutput`."""

    def __init__(self, backbone: Backbone, head: Head) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self.head = head

    @property
    def cell(self) -> int:
        """The side of a cell of the head's map, in pixels of the input."""
        return self.backbone.stride

    def backbone_maps(self, images: Tensor, count: int = 1) -> list[Tensor]:
        """At most `count` of the backbone's feature maps, from shallow to deep, each (B, H, W, C)."""
        maps = self.backbone.feature_maps(as_input(images, self.backbone), count)
        return [feature_map.permute(0, 2, 3, 1) for feature_map in maps]

    def for_inference(self, dtype: torch.dtype) -> Self:
        """A faster copy that cannot be trained. Its backbone computes in `dtype`, and it shares this one's head."""
        raise NotImplementedError


def as_float32(maps: list[Tensor]) -> list[Tensor]:
    return [feature_map.float() for feature_map in maps]
