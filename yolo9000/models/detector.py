"""The detector: a backbone, perhaps a neck, and a head."""

import copy
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from espalier.backbones.base import Backbone
from espalier.loading.inputs import THUMBNAIL_CELL, Features
from yolo9000.models.anchor_free_head import AnchorFreeHead
from yolo9000.models.anchor_heads import AnchorHead
from yolo9000.models.head import HeadOutput
from yolo9000.models.network import TreeNetwork, as_float32

TRIAL_CELLS = 4  # the side of the input that shows a backbone's maps


class MapLayout(NamedTuple):
    """The backbone's maps that a detector reads. They are brought to the first one's grid, and joined."""

    channels: list[int]  # of each
    cell: int  # the side of a cell of that grid, in pixels of the input

    @classmethod
    @torch.no_grad()
    def of(cls, backbone: Backbone, count: int = 1) -> MapLayout:
        if count == 1:
            return cls([backbone.channels], backbone.stride)
        side = TRIAL_CELLS * backbone.stride
        was_training = backbone.training
        maps = backbone.eval().feature_maps(torch.zeros(1, 3, side, side), count)
        backbone.train(was_training)
        cell = backbone.stride * maps[-1].shape[2] // maps[0].shape[2]
        return cls([feature_map.shape[1] for feature_map in maps], cell)


class Detector(TreeNetwork[AnchorHead | AnchorFreeHead]):
    """It has two halves, `features` and `detect`, because a frozen backbone's features are cached.

    Args:
        backbone: Any.
        neck: Takes `Features`, and returns a list of maps (B, H, W, C).
        head: Takes that list.
        layout: By default, only the backbone's last map is read.
    """

    def __init__(
        self,
        backbone: Backbone,
        neck: nn.Module | None,
        head: AnchorHead | AnchorFreeHead,
        layout: MapLayout | None = None,
    ) -> None:
        super().__init__(backbone, head)
        self.neck = neck  # after the head: a stored optimiser knows its weights by their order
        self.layout = layout or MapLayout.of(backbone)

    @property
    def cell(self) -> int:
        return self.layout.cell

    @property
    def needs_thumbnails(self) -> bool:
        return isinstance(self.head, AnchorFreeHead)

    def forward(self, images: Tensor) -> HeadOutput:
        return self.detect(self.features(images))

    def features(self, images: Tensor) -> Features:
        maps, *deeper_maps = self.backbone_maps(images, len(self.layout.channels))
        rows, columns = maps.shape[1:3]
        if deeper_maps:
            maps = torch.cat([maps, *(_resized(deeper, rows, columns) for deeper in deeper_maps)], dim=-1)
        if not self.needs_thumbnails:
            return Features(maps, None)
        return Features(maps, _resized(images.float(), THUMBNAIL_CELL * rows, THUMBNAIL_CELL * columns))

    def detect(self, features: Features) -> HeadOutput:
        return self.head.finish(self.from_features(features))

    def from_features(self, features: Features) -> HeadOutput:
        """The output that the loss takes."""
        maps = self.neck(features) if self.neck else [features.maps]
        with torch.autocast(features.maps.device.type, enabled=False):  # boxes need float32
            return self.head(as_float32(maps))

    def for_inference(self, dtype: torch.dtype) -> Self:
        neck = copy.deepcopy(self.neck).eval() if self.neck else None
        return type(self)(self.backbone.fused(dtype), neck, self.head, self.layout)


def _resized(maps: Tensor, height: int, width: int) -> Tensor:
    """Of (B, H, W, C)."""
    return F.interpolate(maps.permute(0, 3, 1, 2), (height, width), mode="bilinear").permute(0, 2, 3, 1)
