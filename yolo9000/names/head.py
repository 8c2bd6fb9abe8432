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
from torch import Tensor
from torch.nn import functional as F

from yolo9000.models.head import Embeddings, TreeHead
from yolo9000.specs import NameSpec
from yolo9000.tree_softmax import log_softmax_by_group
from yolo9000.wordtree import WordTree

SCALE = 100  # from a cosine to a logit
BACKGROUND_COSINE = 0.07  # with no class above it, a general box more likely shows none of them
TINY = 1e-30


class NamedHead(TreeHead):
    """The `vectors` of its `Embeddings` are P(node) itself, for all N nodes.

    Args:
        trained: The detector's head.
        trained_labels: The nodes of the labels that it was trained on.
        names: The larger tree, and its outcomes.
        text_vectors: One for each outcome.
    """

    text_vectors: Tensor  # (O, channels)
    is_name_only: Tensor  # (N,)
    _novel: Tensor  # the outcomes that general boxes stand for
    _below_leaves: Tensor  # the outcomes at and below the trained leaves that have name-only classes
    _leaves: Tensor  # the leaf of each of those
    _own_nodes: Tensor  # those that the trained head rates
    _novel_sums: Tensor  # (2, pairs) of an outcome, by its place in `_novel`, and a node that it counts for
    _leaf_sums: Tensor  # the same for `_below_leaves`

    def __init__(self, trained: TreeHead, trained_labels: Sequence[int], names: NameSpec, text_vectors: Tensor) -> None:
        tree = names.tree.build()
        super().__init__(tree, names.nodes)
        self.trained = trained
        self.objectness_power = trained.objectness_power

        paths = tree.paths[names.nodes]
        is_trained = _is_on_paths(tree, trained_labels)
        is_name_only = _is_on_paths(tree, names.nodes) & ~is_trained
        is_leaf = is_trained & ~np.isin(np.arange(len(tree) + 1), tree.parents[is_trained[:-1]])
        leaves = np.where(is_leaf[paths], paths, -1).max(1)
        is_new = is_name_only[names.nodes]
        novel = np.flatnonzero(is_new & (leaves < 0))
        below_leaves = np.flatnonzero((leaves >= 0) & np.isin(leaves, leaves[is_new]))

        own_tree, own_nodes = trained.tree.around(trained_labels)
        tables = {
            "text_vectors": text_vectors.float().numpy(),
            "is_name_only": is_name_only[:-1],
            "_novel": novel,
            "_below_leaves": below_leaves,
            "_leaves": leaves[below_leaves],
            "_own_nodes": own_nodes,
            "_novel_sums": _pairs(paths[novel], paths[novel] >= 0),
            "_leaf_sums": _pairs(paths[below_leaves], is_name_only[paths[below_leaves]]),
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

    @property
    def needs_general_boxes(self) -> bool:
        return len(self._novel) > 0

    def novel_outcomes(self, box_vectors: Tensor) -> Tensor:
        """For general boxes with these unit vectors. The trained classes and the background have the rest of 1."""
        cosines = F.pad(box_vectors @ self.text_vectors.T, (0, 1), value=BACKGROUND_COSINE)
        return (SCALE * cosines).softmax(-1)[..., self._novel]

    def general_probabilities(self, novel_outcomes: Tensor) -> Tensor:
        """P(node), (M, N), given that each general box shows a novel class."""
        shares = novel_outcomes / novel_outcomes.sum(1, keepdim=True).clamp(min=TINY)
        return self._summed(shares, self._novel_sums)

    def own_probabilities(self, embeddings: Embeddings, box_vectors: Callable[[], Tensor]) -> Tensor:
        """P(node), (M, N), for own boxes. Their unit vectors are asked for only if a leaf has name-only classes."""
        trained = self._own_log_probabilities(embeddings).exp() * ~self.is_name_only[self._own_nodes]
        probabilities = trained.new_zeros(trained.shape[0], len(self.tree)).index_copy(1, self._own_nodes, trained)
        if not len(self._below_leaves):
            return probabilities
        logits = SCALE * self.text_vectors[self._below_leaves] @ box_vectors().T
        shares = log_softmax_by_group(logits, self._leaves, len(self.trained.tree)).exp().T
        return probabilities + self._summed(shares * probabilities[:, self._leaves], self._leaf_sums)

    def subtree_model(self, subtree: WordTree, nodes: Tensor) -> Callable[[Embeddings], Tensor]:
        return lambda embeddings: embeddings.vectors[:, nodes].log()

    def child_probabilities(self, embeddings: Embeddings, nodes: Tensor, is_child: Tensor, parents: Tensor) -> Tensor:
        return embeddings.vectors[:, nodes].where(is_child, -1)

    def may_show(self, embeddings: Embeddings, nodes: Tensor) -> Tensor:
        assert embeddings.is_general is not None
        return self.is_name_only[nodes] | ~embeddings.is_general[:, None]

    def _summed(self, outcomes: Tensor, pairs: Tensor) -> Tensor:
        terms = outcomes.T.contiguous()[pairs[0]]
        sums = terms.new_zeros(len(self.tree), terms.shape[1])
        return sums.scatter_add(0, pairs[1, :, None].expand_as(terms), terms).T


def _is_on_paths(tree: WordTree, nodes: Sequence[int]) -> np.ndarray:
    """(N + 1,) The last is false, for the -1 that pads a path."""
    return np.isin(np.arange(len(tree) + 1), tree.paths[list(nodes)])


def _pairs(paths: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.stack([counts.nonzero()[0], paths[counts]])
