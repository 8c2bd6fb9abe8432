"""From the embeddings of M boxes to classes: by descending the tree, or by scoring a list of classes.

Both compute only the class rows that they read.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from yolo9000.models.head import Embeddings, TreeHead
from yolo9000.tree_softmax import ROOT_GROUP

ALWAYS_DESCEND = -1.0  # as a threshold on P(child)


class Paths(NamedTuple):
    """For each box, the way from a root down to its label."""

    nodes: Tensor  # (M, depth) padded with -1
    probabilities: Tensor  # (M, depth) P(node), padded with 0

    def ends(self) -> tuple[Tensor, Tensor]:
        """The last node (M,) of each path, and its probability (M,)."""
        last_levels = (self.nodes >= 0).sum(1, keepdim=True) - 1
        return self.nodes.gather(1, last_levels)[:, 0], self.probabilities.gather(1, last_levels)[:, 0]


def descend(head: TreeHead, embeddings: Embeddings, threshold: float, max_depth: int | None = None) -> Paths:
    """Take the likeliest root, then the likeliest child for as long as P(child) is above `threshold`.

    Ties go to the lowest index. All boxes move down together, one level at a time.
    """
    softmax = head.softmax
    box_count = len(embeddings.vectors)
    paths = Paths(
        nodes=torch.full((box_count, softmax.depth), -1, device=head.device),
        probabilities=torch.zeros(box_count, softmax.depth, device=head.device),
    )
    # The boxes that are still descending, the group that each chooses from, and P(parent of that group).
    boxes = torch.arange(box_count, device=head.device)
    groups = torch.full_like(boxes, ROOT_GROUP)
    probabilities = torch.ones(box_count, device=head.device)
    for level in range(min(softmax.depth, max_depth or softmax.depth)):
        if not len(boxes):
            break
        nodes = softmax.members_of(groups)
        is_child = softmax.group_of[nodes] == groups[:, None]
        probabilities, choices = head.child_probabilities(embeddings.take(boxes), nodes, is_child, probabilities).max(1)
        children = nodes[choices]

        is_accepted = (probabilities > threshold) | (level == 0)
        paths.nodes[boxes, level] = children.where(is_accepted, -1)
        paths.probabilities[boxes, level] = probabilities * is_accepted

        groups = softmax.child_group[children]
        continuing = (is_accepted & (softmax.sizes[groups] > 0)).nonzero()[:, 0]
        boxes = boxes[continuing]
        groups = groups[continuing]
        probabilities = probabilities[continuing]
    return paths


class ClassScorer:
    """P(class) for a fixed list of C classes, from the subtree of S nodes that they depend on.

    It copies those rows of the head, so it must be made anew when the weights change.

    Args:
        head: On the device where it will run.
        nodes: The node of each class.
    """

    def __init__(self, head: TreeHead, nodes: Sequence[int]) -> None:
        subtree, subtree_nodes = head.tree.around(nodes)
        self.nodes = torch.tensor(nodes, device=head.device)
        self.depths = torch.from_numpy(head.tree.depths[list(nodes)]).to(head.device)
        self._head = head
        self._paths = torch.from_numpy(subtree.paths).to(head.device)
        self._subtree_nodes = torch.from_numpy(subtree_nodes).to(head.device)
        self._subtree_model = head.subtree_model(subtree, self._subtree_nodes)
        self._columns = torch.searchsorted(self._subtree_nodes, self.nodes)  # of each class, among the S nodes

    def __call__(self, embeddings: Embeddings) -> Tensor:
        """P(class), (M, C)."""
        return self.probabilities(self.subtree_log_probabilities(embeddings), embeddings)

    def subtree_log_probabilities(self, embeddings: Embeddings) -> Tensor:
        """(M, S), for a caller that wants both `probabilities` and `paths`."""
        return self._subtree_model(embeddings)

    def probabilities(self, log_probabilities: Tensor, embeddings: Embeddings) -> Tensor:
        return log_probabilities[:, self._columns].exp() * self._head.may_show(embeddings, self.nodes)

    def paths(self, log_probabilities: Tensor, boxes: Tensor, classes: Tensor) -> Paths:
        """The path to its class for each pair of a box (a row of `log_probabilities`) and a class."""
        steps = self._paths[self._columns[classes]]
        is_step = steps >= 0
        probabilities = log_probabilities[boxes[:, None], steps].exp()
        return Paths(self._subtree_nodes[steps].where(is_step, -1), probabilities * is_step)
