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

from yolo9000.models.head import Embeddings, HeadOutput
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
        torch._check(candidates.objectness.shape[0] > 0)
        confidence = head.confidence(candidates.objectness)
        embeddings = head.for_descent(candidates.embeddings, self.options.threshold / confidence)
        nodes, probabilities = self._descend(self._table(embeddings))
        kept = (confidence * probabilities >= self.options.threshold) & head.may_show(embeddings, nodes[:, None])[:, 0]
        return candidates.boxes, candidates.objectness, nodes, probabilities, kept

    def _table(self, embeddings: Embeddings) -> Tensor:
        """What descent reads for each box and node, (M, N): here, the logits."""
        head = self.network.head
        logits_by_anchor = embeddings.vectors @ head.class_weight.mT + head.class_bias[:, None]  # (A, M, N)
        return logits_by_anchor[embeddings.anchors, torch.arange(embeddings.anchors.shape[0])]

    def _best_child(self, table: Tensor, is_child: Tensor, parents: Tensor | float) -> tuple[Tensor, Tensor]:
        """Its node (M,) and its probability (M,), given the probability of each box's parent."""
        conditionals, children = table.masked_fill(~is_child, MASKED_LOGIT).softmax(1).max(1)
        return children, parents * conditionals

    def _descend(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """The node (M,) at which each box stops, and its probability (M,)."""
        softmax = self.network.head.softmax
        depth = min(self.options.depth or softmax.depth, softmax.depth)
        nodes, probabilities = self._best_child(table, softmax.group_of == ROOT_GROUP, 1.0)
        for _ in range(depth - 1):
            groups = softmax.child_group[nodes]
            children, child_probabilities = self._best_child(table, softmax.group_of == groups[:, None], probabilities)
            descends = (softmax.sizes[groups] > 0) & (child_probabilities > self.options.tree_threshold)
            nodes = children.where(descends, nodes)
            probabilities = child_probabilities.where(descends, probabilities)
        return nodes, probabilities


class NamedTreeDecoder(TreeDecoder):
    """With name-only classes, a box's embedding is its probabilities."""

    def _table(self, embeddings: Embeddings) -> Tensor:
        return embeddings.vectors

    def _best_child(self, table: Tensor, is_child: Tensor, parents: Tensor | float) -> tuple[Tensor, Tensor]:
        probabilities, children = table.masked_fill(~is_child, MASKED_LOGIT).max(1)
        return children, probabilities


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
        probabilities = self._probabilities(output)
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

    def _probabilities(self, output: HeadOutput) -> Tensor:
        """(K, C)"""
        head = self.network.head
        logits = F.linear(output.embeddings[0], head.class_weight.flatten(0, 1), head.class_bias.flatten())
        return logits.reshape(-1, len(head.tree)).softmax(1)[:, self.nodes]


class NamedFlatDecoder(FlatDecoder):
    def _probabilities(self, output: HeadOutput) -> Tensor:
        boxes = torch.arange(output.objectness.shape[1])
        embeddings = output.embeddings_at(torch.zeros_like(boxes), boxes)
        return embeddings.vectors[:, self.nodes] * self.network.head.may_show(embeddings, self.nodes)
