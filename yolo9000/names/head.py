"""The class probabilities of a detector with name-only classes. See `yolo9000.models.head` for the shapes.

It has two kinds of box, and each has a tree softmax of its own:

- An *own* box is one of the trained head's, whose probabilities stay as they were. A name-only class below one of its
  leaves, such as a breed below "dog", takes a part of that leaf's probability.
- A *general* box may hold any object. It stands only for the other name-only classes.

A text-image model rates each *outcome*: that the box shows this class, and none of the classes below it. P(node) is
the sum of the outcomes in the node's subtree, so an unsure breed leaves the probability with "dog".
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolo9000.decoding import ALWAYS_DESCEND
from yolo9000.models.head import Embeddings, TreeHead
from yolo9000.specs import NameSpec
from yolo9000.tree_softmax import log_softmax_by_group
from yolo9000.wordtree import WordTree

SCALE = 80  # from a cosine to a logit
BACKGROUND_COSINE = 0.07  # with no class above it, a general box more likely shows none of them
TINY = 1e-30


class OutcomeSums(nn.Module):
    """From the probabilities of some outcomes to P(node). The outcomes are sorted, so each subtree is one range.

    Args:
        paths: (O, depth) to the node of each outcome.
        is_chosen: (O,) the outcomes to sum.
        counts: (N,) the nodes that get their sum. The others get 0.
    """

    outcomes: Tensor  # the chosen ones, in the order that `forward` takes
    starts: Tensor  # (N,)
    ends: Tensor  # (N,)

    def __init__(self, paths: np.ndarray, is_chosen: np.ndarray, counts: np.ndarray) -> None:
        super().__init__()
        order = np.lexsort(paths.T[::-1])
        outcomes = order[is_chosen[order]]
        places, levels = np.nonzero(paths[outcomes] >= 0)
        nodes, firsts, sizes = np.unique(paths[outcomes[places], levels], return_index=True, return_counts=True)
        starts, ends = np.zeros((2, len(counts)), np.int64)
        starts[nodes] = places[firsts]
        ends[nodes] = places[firsts] + sizes * counts[nodes]
        for name, table in {"outcomes": outcomes, "starts": starts, "ends": ends}.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)

    def forward(self, probabilities: Tensor) -> Tensor:
        """From (M, outcomes) to (M, N)."""
        sums = F.pad(probabilities, (1, 0)).cumsum(1)
        return (sums[:, self.ends] - sums[:, self.starts]).clamp(min=0)


class NamedHead(TreeHead):
    """The `vectors` of its `Embeddings` are P(node) itself, for all N nodes.

    Args:
        trained: The detector's head.
        trained_labels: The nodes of the labels that it was trained on.
        names: The larger tree, and its outcomes.
        text_vectors: One for each outcome.
    """

    text_vectors: Tensor  # (O, channels)
    is_name_only: Tensor  # (N,) true where no training image had the node's class or one below it
    _is_trained_class: Tensor  # (N,) true for the trained labels, and for the trained nodes below them
    _own_nodes: Tensor  # those that the trained head rates
    _leaves: Tensor  # the trained leaf of each outcome in `_below_leaves`

    def __init__(self, trained: TreeHead, trained_labels: Sequence[int], names: NameSpec, text_vectors: Tensor) -> None:
        tree = names.tree.build()
        super().__init__(tree, names.nodes)
        self.trained = trained
        self.objectness_power = trained.objectness_power

        is_trained = np.isin(np.arange(len(tree)), tree.paths[list(trained_labels)])
        is_below_label = np.isin(tree.paths, trained_labels).any(1)
        trained_leaves = np.setdiff1d(np.flatnonzero(is_trained), tree.parents[is_trained])
        paths = tree.paths[names.nodes]
        leaves = np.where(np.isin(paths, trained_leaves), paths, -1).max(1)  # -1 for an outcome below none
        is_new = ~is_trained[names.nodes]

        # General boxes stand for the novel outcomes. Own boxes choose among those at and below their leaf.
        self._novel = OutcomeSums(paths, is_new & (leaves < 0), np.ones_like(is_trained))
        self._below_leaves = OutcomeSums(paths, (leaves >= 0) & np.isin(leaves, leaves[is_new]), ~is_trained)
        own_tree, own_nodes = trained.tree.around(trained_labels)
        tables = {
            "text_vectors": text_vectors.float().numpy(),
            "is_name_only": np.isin(np.arange(len(tree)), paths) & ~is_trained,
            "_is_trained_class": is_trained & is_below_label,
            "_own_nodes": own_nodes,
            "_leaves": leaves[self._below_leaves.outcomes.numpy()],
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        self.to(trained.device)
        self._own_log_probabilities = trained.subtree_model(own_tree, self._own_nodes)

    @property
    def device(self) -> torch.device:
        return self.trained.device

    @property
    def trained_tree(self) -> WordTree:
        return self.trained.tree

    def novel_outcomes(self, box_vectors: Tensor) -> Tensor:
        """For general boxes with these unit vectors. The trained classes and the background have the rest of 1."""
        cosines = F.pad(box_vectors @ self.text_vectors.T, (0, 1), value=BACKGROUND_COSINE)
        return (SCALE * cosines).softmax(-1)[..., self._novel.outcomes]

    def general_probabilities(self, novel_outcomes: Tensor) -> Tensor:
        """P(node), (M, N), given that each general box shows a novel class."""
        shares = novel_outcomes / novel_outcomes.sum(1, keepdim=True).clamp(min=TINY)
        return self._novel(shares)

    def own_probabilities(self, embeddings: Embeddings, box_vectors: Callable[[], Tensor]) -> Tensor:
        """P(node), (M, N), for own boxes. Their unit vectors are asked for only if a leaf has name-only classes."""
        trained = self._own_log_probabilities(embeddings).exp() * ~self.is_name_only[self._own_nodes]
        probabilities = trained.new_zeros(trained.shape[0], len(self.tree)).index_copy(1, self._own_nodes, trained)
        if not len(self._leaves):
            return probabilities
        logits = SCALE * self.text_vectors[self._below_leaves.outcomes] @ box_vectors().T
        shares = log_softmax_by_group(logits, self._leaves, len(self.trained.tree)).exp().T
        return probabilities + self._below_leaves(shares * probabilities[:, self._leaves])

    def subtree_model(self, subtree: WordTree, nodes: Tensor) -> Callable[[Embeddings], Tensor]:
        return lambda embeddings: embeddings.vectors[:, nodes].log()

    def child_probabilities(self, embeddings: Embeddings, nodes: Tensor, is_child: Tensor, parents: Tensor) -> Tensor:
        return embeddings.vectors[:, nodes].where(is_child, ALWAYS_DESCEND)

    def may_show(self, embeddings: Embeddings, nodes: Tensor) -> Tensor:
        assert embeddings.is_general is not None
        return ~(self._is_trained_class[nodes] & embeddings.is_general[:, None])

    def for_descent(self, embeddings: Embeddings, least: Tensor) -> Embeddings:
        """An own box stays a "dog" where the score of its breed would be too low to be shown."""
        assert embeddings.is_general is not None
        is_barred = self.is_name_only & ~embeddings.is_general[:, None] & (embeddings.vectors <= least[:, None])
        return embeddings._replace(vectors=embeddings.vectors.masked_fill(is_barred, ALWAYS_DESCEND))
