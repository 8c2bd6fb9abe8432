"""The image classifier that pretrains the detector: a backbone, global average pooling and the tree's softmax."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from yolo9000.models.anchor_heads import BOX_ROWS
from yolo9000.models.head import SMALL_START, HeadOutput, TreeHead, random_rows
from yolo9000.models.network import TreeNetwork, as_float32
from yolo9000.wordtree import WordTree


class PoolingHead(TreeHead):
    """An image's embedding is the mean of its last map.

    The output has the whole image as its one box, so that evaluation and export need no case for a classifier.
    """

    def __init__(self, channels: int, tree: WordTree, labelled_nodes: Sequence[int] | None = None) -> None:
        super().__init__(tree, labelled_nodes)
        # These draws are unused. A seed's run depends on how many numbers are drawn, and stored configs repeat it.
        random_rows(1, BOX_ROWS, channels)
        self.class_weight, self.class_bias = random_rows(1, len(tree), channels)
        with torch.no_grad():
            self.class_weight.mul_(SMALL_START)

    def forward(self, maps: list[Tensor]) -> HeadOutput:
        embeddings = maps[-1].mean((1, 2))[:, None]
        ones = embeddings.new_ones(len(embeddings), 1)
        zeros = torch.zeros_like(ones)
        whole_images = torch.stack([zeros, zeros, ones, ones], dim=-1)
        return HeadOutput(boxes=whole_images, objectness=ones, embeddings=embeddings)


class Classifier(TreeNetwork[PoolingHead]):
    def forward(self, images: Tensor) -> HeadOutput:
        return self.head(as_float32(self.backbone_maps(images)))

    def for_inference(self, dtype: torch.dtype) -> Self:
        return type(self)(self.backbone.fused(dtype), self.head)
