"""The baseline: YOLO9000 as one would first write it. Eager, float32, the full head, a vectorised group softmax."""

import copy

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from yolo9000.darknet.darknet19 import ConvBlock
from yolo9000.models.detector import Detector
from yolo9000.models.head import WordTreeHead


class DenseHead(WordTreeHead):
    """Computes every class logit of every box, and answers the loss's questions from those."""

    def compute(self, features: Tensor) -> None:
        """Keep log P(node | parent), (B, A, N, H * W), for the features (B, D, H, W)."""
        weight, bias = self.class_weight.flatten(0, 1)[..., None, None], self.class_bias.flatten()
        logits = nn.functional.conv2d(features, weight, bias).flatten(2).unflatten(1, self.class_bias.shape)
        groups = self.softmax.group_of
        zeros = logits.new_zeros(*logits.shape[:2], len(self.softmax.sizes) - 1, logits.shape[3])
        peaks = zeros.scatter_reduce(2, groups[:, None].expand_as(logits), logits.detach(), "amax", include_self=False)
        shifted = logits - peaks.index_select(2, groups)
        self.conditionals = shifted - zeros.index_add(2, groups, shifted.exp()).log().index_select(2, groups)

    def log_probability(self, features: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        images, cells, anchors = torch.unravel_index(
            boxes, (len(features), features[0, ..., 0].numel(), len(self.anchors))
        )
        paths = self.softmax.paths[labels]
        return (self.conditionals[images[:, None], anchors[:, None], paths, cells[:, None]] * (paths >= 0)).sum(1)

    def log_probability_everywhere(self, features: Tensor, images: Tensor, labels: Tensor) -> Tensor:
        paths = self.softmax.paths[labels]
        steps = self.conditionals[images[:, None], :, paths] * (paths >= 0)[..., None, None]
        return steps.sum(1).mT.flatten(1)


class DenseDetector(nn.Module):
    """The same function as `detector`, from copies of its weights."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for block in (module for module in copy.deepcopy(detector.backbone).modules() if isinstance(module, ConvBlock)):
            is_pooled = bool(block.pool) or len(layers) == 4 + 3 * 12  # the 13th block's pool stands outside it
            conv = nn.Conv2d(
                block.conv.in_channels,
                block.conv.out_channels,
                block.conv.kernel_size,
                1,
                block.conv.padding,
                bias=False,
            )
            conv.weight = block.conv.weight
            layers += [conv, block.norm, nn.LeakyReLU(0.1, inplace=True), *[nn.MaxPool2d(2)] * is_pooled]
        self.backbone = nn.Sequential(*layers).to(memory_format=torch.contiguous_format)
        ours = detector.head
        self.head = DenseHead(ours.class_weight.shape[-1], ours.anchors, ours.tree).to(ours.anchors.device)
        self.head.load_state_dict(ours.state_dict())

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images.permute(0, 3, 1, 2).contiguous() / 255)
        self.head.compute(features)
        return features.permute(0, 2, 3, 1)

    def detect(self, images: Tensor, threshold: float, nms_iou: float, tree_threshold: float) -> list[list[int]]:
        """The label of each object in each image."""
        boxes, softmax, labels = self.head.boxes(self(images)), self.head.softmax, []
        for corners, objectness, conditionals in zip(
            boxes.corners, boxes.objectness, self.head.conditionals, strict=True
        ):
            passing = (objectness > threshold).nonzero()[:, 0]
            kept = passing[nms(corners[passing].clamp(0, 1), objectness[passing], nms_iou)]
            rows = conditionals[kept % len(conditionals), :, kept // len(conditionals)].exp()
            reach, nodes = rows.masked_fill(softmax.group_of != 0, 0).max(1)
            probabilities = reach
            for _ in range(softmax.depth - 1):
                best, children = rows.masked_fill(softmax.parents[:-1] != nodes[:, None], 0).max(1)
                goes_on = reach * best > tree_threshold
                nodes, reach = children.where(goes_on, nodes), reach * best * goes_on
                probabilities = reach.where(goes_on, probabilities)
            labels.append(nodes[objectness[kept] * probabilities >= threshold].tolist())
        return labels
