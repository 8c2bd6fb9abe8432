"""A network and its post-processing as one module that ONNX can hold, for one image at a time.

Candidates, voting and NMS across classes are those of `postprocess`. What depends on the classes is written again
here in fixed shapes: a graph computes all class rows and masks them, where `decoding` gathers the few that it needs.

A graph always returns at least one row, so that no tensor is empty. `kept` says which rows passed the threshold.
"""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from yolo9000.models.network import TreeNetwork
from yolo9000.postprocess import Options, final_boxes, is_highest, select_candidates, suppress_across_classes
from yolo9000.tree_softmax import ROOT_GROUP

OUTPUTS = ["boxes", "objectness", "node", "probability", "kept"]
FARTHEST_CORNER = 5  # in sides of the input. Boxes are cut there, so that each class can have a place of its own
MASKED_LOGIT = -1e30  # not -inf: below a leaf every logit is masked, and their softmax must stay finite


class TreeDecoder(nn.Module):
    """One box for each object, which descends the tree."""

    def __init__(self, network: TreeNetwork, options: Options) -> None:
        super().__init__()
        self.network = network
        self.options = replace(options, clip=True, min_objectness=0)  # the latter keeps the best box in any case

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        head = self.network.head
        candidates = select_candidates(self.network(image), head, self.options)
        candidates = suppress_across_classes(candidates, self.options.nms_iou)
        vectors, anchors = candidates.embeddings
        torch._check(anchors.shape[0] > 0)

        logits_by_anchor = vectors @ head.class_weight.mT + head.class_bias[:, None]  # (A, M, N)
        nodes, probabilities = self._descend(logits_by_anchor[anchors, torch.arange(anchors.shape[0])])
        kept = head.confidence(candidates.objectness) * probabilities >= self.options.threshold
        return candidates.boxes, candidates.objectness, nodes, probabilities, kept

    def _descend(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """From the logits (M, N) to the node (M,) at which each box stops, and its probability (M,)."""
        softmax = self.network.head.softmax
        depth = min(self.options.depth or softmax.depth, softmax.depth)
        probabilities, nodes = logits.masked_fill(softmax.group_of != ROOT_GROUP, MASKED_LOGIT).softmax(1).max(1)
        for _ in range(depth - 1):
            groups = softmax.child_group[nodes]
            child_logits = logits.masked_fill(softmax.group_of != groups[:, None], MASKED_LOGIT)
            conditionals, children = child_logits.softmax(1).max(1)
            child_probabilities = probabilities * conditionals
            descends = (softmax.sizes[groups] > 0) & (child_probabilities > self.options.tree_threshold)
            nodes = children.where(descends, nodes)
            probabilities = child_probabilities.where(descends, probabilities)
        return nodes, probabilities


class FlatDecoder(nn.Module):
    """Without a tree: every pair of a box and one of `nodes` whose score passes, with NMS within each class."""

    def __init__(self, network: TreeNetwork, options: Options, nodes: Tensor) -> None:
        super().__init__()
        self.network = network
        self.options = options
        self.nodes = nodes

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        head = self.network.head
        output = self.network(image)
        boxes = final_boxes(output, head)[0]
        objectness = output.objectness[0]
        logits = F.linear(output.embeddings[0], head.class_weight.flatten(0, 1), head.class_bias.flatten())
        probabilities = logits.reshape(-1, len(head.tree)).softmax(1)[:, self.nodes]
        scores = (probabilities * head.confidence(objectness)[:, None]).flatten()

        class_count = len(self.nodes)
        pairs = ((scores > self.options.threshold) | is_highest(scores)).nonzero()[:, 0]
        class_offsets = 2 * FARTHEST_CORNER * (pairs % class_count)[:, None]
        boxes_apart = boxes[pairs // class_count].clamp(-FARTHEST_CORNER, FARTHEST_CORNER) + class_offsets
        pairs = pairs[nms(boxes_apart, scores[pairs], self.options.nms_iou)]

        rows = pairs // class_count
        nodes = self.nodes[pairs % class_count]
        kept = scores[pairs] >= self.options.threshold
        return boxes[rows].clamp(0, 1), objectness[rows], nodes, probabilities.flatten()[pairs], kept
