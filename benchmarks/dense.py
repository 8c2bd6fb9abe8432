"""The baseline: YOLO9000 as one would first write it. Eager, float32, the full head, a vectorised group softmax."""

import copy
from typing import Self

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from espalier.backbones.base import Backbone
from yolo9000.darknet.darknet19 import LEAKY_SLOPE, conv_blocks
from yolo9000.models.anchor_heads import AnchorHead, AnchorOutput
from yolo9000.models.detector import Detector
from yolo9000.models.head import HeadOutput
from yolo9000.tree_softmax import ROOT_GROUP

BLOCKS_BEFORE_LAST_POOL = 13  # in our Darknet-19 that pool stands outside the blocks


class DenseHead(AnchorHead):
    """Computes every class logit of every box, and answers the loss's questions from those."""

    log_conditionals: Tensor  # (B, A, N, cells) log P(node | parent) for the latest batch

    def forward(self, maps: list[Tensor]) -> AnchorOutput:
        weight = self.class_weight.flatten(0, 1)[..., None, None]
        logits = nn.functional.conv2d(maps[-1].permute(0, 3, 1, 2), weight, self.class_bias.flatten())
        logits = logits.flatten(2).unflatten(1, self.class_bias.shape)
        groups = self.softmax.group_of
        zeros = logits.new_zeros(*logits.shape[:2], len(self.softmax.sizes) - 1, logits.shape[3])
        maxima = zeros.scatter_reduce(2, groups[:, None].expand_as(logits), logits.detach(), "amax", include_self=False)
        shifted = logits - maxima.index_select(2, groups)
        self.log_conditionals = shifted - zeros.index_add(2, groups, shifted.exp()).log().index_select(2, groups)
        return super().forward(maps)

    def log_probability(self, output: HeadOutput, boxes: Tensor, labels: Tensor) -> Tensor:
        images, cells, anchors = torch.unravel_index(boxes, (*output.embeddings.shape[:2], self.anchor_count))
        paths = self.softmax.paths[labels]
        steps = self.log_conditionals[images[:, None], anchors[:, None], paths, cells[:, None]]
        return (steps * (paths >= 0)).sum(1)

    def log_probability_everywhere(self, output: HeadOutput, images: Tensor, labels: Tensor) -> Tensor:
        paths = self.softmax.paths[labels]
        steps = self.log_conditionals[images[:, None], :, paths] * (paths >= 0)[..., None, None]
        return steps.sum(1).mT.flatten(1)


class PlainDarknet19(Backbone):
    """Copies of our backbone's weights, in PyTorch's own layers and in the usual order."""

    def __init__(self, ours: Backbone) -> None:
        super().__init__(None)
        self.channels = ours.channels
        self.stride = ours.stride
        self.layers = nn.Sequential()
        for number, block in enumerate(conv_blocks(copy.deepcopy(ours)), start=1):
            tuned = block.conv
            conv = nn.Conv2d(tuned.in_channels, tuned.out_channels, tuned.kernel_size[0], 1, tuned.padding, bias=False)  # type: ignore[arg-type]
            conv.weight = tuned.weight
            self.layers.extend([conv, block.norm, nn.LeakyReLU(LEAKY_SLOPE, inplace=True)])
            if block.pool or number == BLOCKS_BEFORE_LAST_POOL:
                self.layers.append(nn.MaxPool2d(2))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.contiguous())


class DenseDetector(Detector):
    """The same function as `detector`, from copies of its weights."""

    head: DenseHead

    def __init__(self, detector: Detector) -> None:
        assert isinstance(detector.head, AnchorHead)
        head = DenseHead(detector.backbone.channels, detector.head.anchors, detector.head.tree).to(detector.head.device)
        head.load_state_dict(detector.head.state_dict())
        super().__init__(PlainDarknet19(detector.backbone), None, head)
        self.backbone.to(memory_format=torch.contiguous_format)

    def for_inference(self, dtype: torch.dtype) -> Self:
        return self

    def find_labels(self, images: Tensor, threshold: float, nms_iou: float, tree_threshold: float) -> list[list[int]]:
        """The node of each object in each image."""
        output = self(images)
        anchor_count = self.head.anchor_count
        labels = []
        for boxes, objectness, table in zip(output.boxes, output.objectness, self.head.log_conditionals, strict=True):
            passing = (objectness > threshold).nonzero()[:, 0]
            kept = passing[nms(boxes[passing].clamp(0, 1), objectness[passing], nms_iou)]
            conditionals = table[kept % anchor_count, :, kept // anchor_count].exp()
            nodes, probabilities = self._descend(conditionals, tree_threshold)
            labels.append(nodes[objectness[kept] * probabilities >= threshold].tolist())
        return labels

    def _descend(self, conditionals: Tensor, tree_threshold: float) -> tuple[Tensor, Tensor]:
        softmax = self.head.softmax
        probabilities, nodes = conditionals.masked_fill(softmax.group_of != ROOT_GROUP, 0).max(1)
        for _ in range(softmax.depth - 1):
            best, children = conditionals.masked_fill(softmax.parents[:-1] != nodes[:, None], 0).max(1)
            descends = probabilities * best > tree_threshold
            nodes = children.where(descends, nodes)
            probabilities = (probabilities * best).where(descends, probabilities)
        return nodes, probabilities
