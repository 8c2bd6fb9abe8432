"""What every head has: a typed output, and a linear classifier with a row of weights for each node of the tree.

The rows of all nodes would be most of the network's work, so they are computed only where something reads them.

Shapes: B images, K boxes in each, A anchors (boxes that share a cell), D features, N nodes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from yolo9000.tree_softmax import TreeSoftmax
from yolo9000.wordtree import WordTree

SMALL_START = 0.01  # a factor on random class rows, which makes siblings about equally likely


class Embeddings(NamedTuple):
    """What the classifier needs to know of M boxes."""

    vectors: Tensor  # (M, D) the features of each box's cell
    anchors: Tensor  # (M,) each anchor has class rows of its own
    is_general: Tensor | None = None  # (M,) with name-only classes: see `yolo9000.names.head`

    def take(self, chosen: Tensor) -> Embeddings:
        is_general = None if self.is_general is None else self.is_general[chosen]
        return Embeddings(self.vectors[chosen], self.anchors[chosen], is_general)


@dataclass(frozen=True)
class HeadOutput:
    """Every box of a batch. Box k of an image belongs to cell k // A and to anchor k % A."""

    boxes: Tensor  # (B, K, 4) x1, y1, x2, y2 in fractions of the input. They carry no gradient
    objectness: Tensor  # (B, K) from 0 to 1
    embeddings: Tensor  # (B, K / A, D) the features of each cell, row after row

    def embeddings_at(self, images: Tensor, boxes: Tensor) -> Embeddings:
        """Those of M boxes, each given by its image (M,) and its index within that image (M,)."""
        anchor_count = self.objectness.shape[1] // self.embeddings.shape[1]
        return Embeddings(self.embeddings[images, boxes // anchor_count], boxes % anchor_count)

    def best_embeddings(self) -> Embeddings:
        """Those of the box with the highest objectness in each image."""
        images = torch.arange(len(self.objectness), device=self.objectness.device)
        return self.embeddings_at(images, self.objectness.argmax(1))


def take_boxes(values: Tensor, indices: Tensor) -> Tensor:
    """From (B, K, C) and indices (B, R) to (B, R, C)."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))


class ClassRows(NamedTuple):
    """The classifier's rows for U of the nodes."""

    weight: Tensor  # (A, U, D)
    bias: Tensor  # (A, U)

    def logits(self, embeddings: Embeddings) -> Tensor:
        """(M, U) for M boxes."""
        if len(self.weight) == 1:
            return torch.addmm(self.bias[0], embeddings.vectors, self.weight[0].T)
        logits = embeddings.vectors.new_empty(embeddings.vectors.shape[0], self.bias.shape[1])
        for anchor, (weight, bias) in enumerate(zip(self.weight, self.bias, strict=True)):
            boxes = (embeddings.anchors == anchor).nonzero()[:, 0]
            logits[boxes] = torch.addmm(bias, embeddings.vectors[boxes], weight.T)
        return logits


def random_rows(anchor_count: int, row_count: int, channels: int) -> tuple[nn.Parameter, nn.Parameter]:
    """The weights (A, rows, D) and biases (A, rows) of a 1 x 1 convolution, with He's initialisation."""
    weight = torch.empty(anchor_count, row_count, channels).normal_(std=(2 / channels) ** 0.5)
    return nn.Parameter(weight), nn.Parameter(torch.zeros(anchor_count, row_count))


class TreeHead(nn.Module):
    """A subclass makes the class rows, and writes `forward`: from a list of maps (B, H, W, D) to a `HeadOutput`.

    Args:
        tree: The classes.
        labelled_nodes: As for `TreeSoftmax`.
    """

    class_weight: nn.Parameter  # (A, N, D)
    class_bias: nn.Parameter  # (A, N)
    # How post-processing should read this head's output:
    objectness_power: float = 1  # a box scores objectness ** power x P(class)
    needs_box_voting = False

    def __init__(self, tree: WordTree, labelled_nodes: Sequence[int] | None) -> None:
        super().__init__()
        self.tree = tree
        self.softmax = TreeSoftmax(tree, labelled_nodes)

    @property
    def anchor_count(self) -> int:
        return len(self.class_bias)

    @property
    def boxes_per_cell(self) -> int:
        """A multiple of `anchor_count`. Where it is more, several boxes of a cell share their class rows."""
        return self.anchor_count

    @property
    def device(self) -> torch.device:
        return self.class_bias.device

    @property
    def trained_tree(self) -> WordTree:
        """The tree without the name-only classes that were added to it."""
        return self.tree

    def finish(self, output: HeadOutput) -> HeadOutput:
        """From the output that is trained to the one that predicts. They differ only if there is a second stage."""
        return output

    def confidence(self, objectness: Tensor) -> Tensor:
        """The factor on P(class) in a box's score."""
        return objectness**self.objectness_power

    def class_rows(self, nodes: Tensor) -> ClassRows:
        anchors = torch.arange(self.anchor_count, device=nodes.device)
        return ClassRows(*self._gather_rows(anchors[:, None], nodes))

    def subtree_model(self, subtree: WordTree, nodes: Tensor) -> Callable[[Embeddings], Tensor]:
        """A function that gives log P(node), (M, S), for the S nodes of a subtree from `WordTree.around`."""
        softmax = TreeSoftmax(subtree).to(self.device)
        rows = self.class_rows(nodes)
        # A node's values lie side by side, as the softmax walks them.
        return lambda embeddings: softmax(rows.logits(embeddings).T.contiguous().T)

    def child_probabilities(self, embeddings: Embeddings, nodes: Tensor, is_child: Tensor, parents: Tensor) -> Tensor:
        """One step of descent for M boxes.

        Args:
            embeddings: Of the boxes.
            nodes: (U,) those that any of them can choose.
            is_child: (M, U) whether a box can choose a node.
            parents: (M,) the probability of the node at which each box stands.

        Returns:
            (M, U) P(node) where `is_child`. Its other values are no higher.
        """
        logits = self.class_rows(nodes).logits(embeddings).masked_fill_(~is_child, -torch.inf)
        return parents[:, None] * logits.softmax(1)

    def may_show(self, embeddings: Embeddings, nodes: Tensor) -> Tensor:
        """Whether each of M boxes may be listed for each of these nodes, which are (C,) or (M, 1)."""
        return torch.ones_like(embeddings.anchors, dtype=torch.bool)[:, None]

    def for_descent(self, embeddings: Embeddings, least: Tensor) -> Embeddings:
        """A head may bar some nodes, given the probability (M,) that each box needs to pass the threshold."""
        return embeddings

    def log_probability(self, output: HeadOutput, boxes: Tensor, labels: Tensor) -> Tensor:
        """log P(label) at some boxes.

        Args:
            output: What this head made of a batch.
            boxes: (T,) indices among all B x K boxes of the batch.
            labels: (T,) a node for each.

        Returns:
            (T,)
        """
        rows = self.softmax.path_rows(labels)
        anchors = boxes % self.anchor_count
        vectors = output.embeddings.flatten(0, 1).index_select(0, boxes // self.boxes_per_cell)
        weight, bias = self._gather_rows(anchors[:, None], rows.nodes)
        logits = torch.baddbmm(bias[..., None], weight, vectors[..., None])
        return rows.log_probability(logits)[:, 0]

    def log_probability_everywhere(self, output: HeadOutput, images: Tensor, labels: Tensor) -> Tensor:
        """log P(label) at every box of some images.

        Args:
            output: What this head made of a batch.
            images: (L,) positions in the batch.
            labels: (L,) a node for each.

        Returns:
            (L, K)
        """
        rows = self.softmax.path_rows(labels)
        anchors = torch.arange(self.anchor_count, device=labels.device)
        weight, bias = self._gather_rows(anchors, rows.nodes[..., None])  # (L, R, A, D) and (L, R, A)
        logits = torch.baddbmm(bias.flatten(1)[..., None], weight.flatten(1, 2), output.embeddings[images].mT)
        logits = logits.unflatten(1, bias.shape[1:])  # (L, R, A, cells)
        log_probabilities = rows.log_probability(logits.transpose(2, 3).flatten(2))
        return log_probabilities.repeat_interleave(self.boxes_per_cell // self.anchor_count, dim=1)

    def _gather_rows(self, anchors: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Weights (..., D) and biases (...), for anchors and nodes that broadcast to (...)."""
        index = anchors * len(self.tree) + nodes
        weight = self.class_weight.flatten(0, 1).index_select(0, index.flatten())
        bias = self.class_bias.flatten().index_select(0, index.flatten())
        return weight.view(*index.shape, weight.shape[1]), bias.view(index.shape)
