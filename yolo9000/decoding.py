"""From features to boxes and classes. Class rows are computed only for boxes whose objectness passes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from yolo9000.models.head import Boxes, WordTreeHead
from yolo9000.models.overlaps import iou
from yolo9000.tree_softmax import TreeSoftmax

VOTERS, VOTE_IOU = 200, 0.6


class Passing(NamedTuple):
    """K boxes, image after image."""

    images: Tensor  # (K,)
    corners: Tensor  # (K, 4) in fractions of the input
    objectness: Tensor  # (K,)
    features: Tensor  # (K, D)
    anchors: Tensor  # (K,)

    def take(self, chosen: Tensor) -> Passing:
        return Passing(*(column[chosen] for column in self))

    def by_image(self, image_count: int) -> list[Passing]:
        counts = self.images.bincount(minlength=image_count).tolist()
        return [Passing(*parts) for parts in zip(*(column.split(counts) for column in self), strict=True)]


class Paths(NamedTuple):
    """For each box, the way from a root down to its label."""

    nodes: Tensor  # (K, depth) padded with -1
    probabilities: Tensor  # (K, depth) P(node), padded with 0


def find_candidates(head: WordTreeHead, features: Tensor, threshold: float, keep_best: bool = False) -> Passing:
    """The boxes whose objectness is above `threshold`; with `keep_best`, also each image's best."""
    boxes = head.boxes(features)
    passes = boxes.objectness > threshold
    if keep_best:
        passes.scatter_(1, boxes.objectness.argmax(1, keepdim=True), True)
    return _passing(head, features, boxes, passes)


def find_able_to_score(head: WordTreeHead, features: Tensor, threshold: float) -> Passing:
    """The boxes whose score would be above `threshold` if P(class) were 1. No other box needs its classes."""
    boxes = head.boxes(features)
    return _passing(head, features, boxes, head.confidence(boxes.objectness) > threshold)


def _passing(head: WordTreeHead, features: Tensor, boxes: Boxes, passes: Tensor) -> Passing:
    images, places = passes.nonzero().T
    cells, anchors = places // len(head.anchors), places % len(head.anchors)
    cell_features = features.flatten(1, 2)[images, cells]
    corners = boxes.corners if head.reach == 1 else voted(boxes)
    return Passing(images, corners[images, places], boxes.objectness[images, places], cell_features, anchors)


def voted(boxes: Boxes) -> Tensor:
    """Where several cells answer for an object, each box becomes the mean of the likeliest that overlap it well."""
    weights, voters = boxes.objectness.topk(min(VOTERS, boxes.objectness.shape[1]))
    theirs = boxes.corners.gather(1, voters[..., None].expand(-1, -1, 4))
    weights = (iou(boxes.corners[:, :, None], theirs[:, None]) > VOTE_IOU) * weights[:, None] ** 2
    return (weights @ theirs + 1e-9 * boxes.corners) / (weights.sum(2, keepdim=True) + 1e-9)


def descend(head: WordTreeHead, candidates: Passing, threshold: float, max_depth: int | None = None) -> Paths:
    """Take the likeliest root, then the likeliest child for as long as P(child) is above `threshold`.

    Ties go to the lowest index. All boxes move down one level at a time.
    """
    softmax, count, device = head.softmax, len(candidates.images), candidates.images.device
    nodes = torch.full((count, softmax.depth), -1, device=device)
    probabilities = torch.zeros(count, softmax.depth, device=device)
    boxes = torch.arange(count, device=device)
    groups, reach = torch.zeros_like(boxes), torch.ones(count, device=device)
    for level in range(min(softmax.depth, max_depth or softmax.depth)):
        if not len(boxes):
            break
        rows = softmax.members_of(groups)
        logits = head.class_rows(rows).logits(candidates.features[boxes], candidates.anchors[boxes])
        conditional, choice = (
            logits.masked_fill_(softmax.group_of[rows] != groups[:, None], -torch.inf).softmax(1).max(1)
        )
        reach, children = reach * conditional, rows[choice]
        accepted = (reach > threshold) | (level == 0)
        nodes[boxes, level], probabilities[boxes, level] = children.where(accepted, -1), reach * accepted
        groups = softmax.child_group[children]
        goes_on = (accepted & (softmax.sizes[groups] > 0)).nonzero()[:, 0]
        boxes, groups, reach = boxes[goes_on], groups[goes_on], reach[goes_on]
    return Paths(nodes, probabilities)


class ClassScorer:
    """P(class) for a fixed list of nodes, from the part of the head that they depend on."""

    def __init__(self, head: WordTreeHead, nodes: Sequence[int]) -> None:
        subtree, kept = head.tree.around(nodes)
        device = head.anchors.device
        self.softmax = TreeSoftmax(subtree).to(device)
        self.nodes = torch.from_numpy(kept).to(device)
        self.rows = head.class_rows(self.nodes)
        self.places = torch.searchsorted(self.nodes, torch.tensor(nodes, device=device))

    def __call__(self, candidates: Passing) -> Tensor:
        """(K, classes)"""
        return self._log_probabilities(candidates)[:, self.places].exp()

    def paths(self, candidates: Passing, classes: Tensor) -> Paths:
        """The path of each box to the class (K,) given for it."""
        steps = self.softmax.paths[self.places[classes]]
        probabilities = self._log_probabilities(candidates).gather(1, steps.clamp(min=0)).exp()
        return Paths(self.nodes[steps].where(steps >= 0, -1), probabilities * (steps >= 0))

    def _log_probabilities(self, candidates: Passing) -> Tensor:
        logits = self.rows.logits(candidates.features, candidates.anchors)
        return self.softmax(logits.T.contiguous().T)  # a node's values side by side, as the softmax walks them
