"""Probabilities on a WordTree: one softmax for the children of each node, multiplied along paths.

A group is a set of siblings, which share a softmax. The tree has N nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from yolo9000.wordtree import WordTree

ROOT_GROUP = 0


def log_softmax_by_group(logits: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """A log softmax along the first axis, within each group. `groups` has the shape of the leading axes of `logits`."""
    trailing_axes = [1] * (logits.ndim - groups.ndim)
    groups = groups.view(*groups.shape, *trailing_axes).expand_as(logits)
    zeros = logits.new_zeros(group_count, *logits.shape[1:])
    maxima = zeros.scatter_reduce(0, groups, logits.detach(), "amax", include_self=False)
    shifted = logits - maxima.gather(0, groups)
    sums = zeros.scatter_add(0, groups, shifted.exp())
    return shifted - sums.gather(0, groups).log()


class PathRows(NamedTuple):
    """For each of T labels, the R nodes that its probability depends on: those on its path, and their siblings."""

    nodes: Tensor  # (T, R)
    levels: Tensor  # (T, R) which softmax each belongs to. The padding has one of its own
    on_path: Tensor  # (T, R)
    level_count: int

    def log_probability(self, logits: Tensor) -> Tensor:
        """log P(label), (T, K), from the logits (T, R, K) of these rows at K boxes."""
        log_conditionals = log_softmax_by_group(logits.transpose(0, 1), self.levels.T, self.level_count)
        return (log_conditionals * self.on_path.T[..., None]).sum(0)


class TreeSoftmax(nn.Module):
    """The tree as index tensors. Group 0 is the roots. The last group is empty: it is what lies below a leaf.

    Args:
        tree: Its nodes index the logits.
        labelled_nodes: The labels of the data, if descent should stop above the groups that none of them trains. The
            weights of such a group are random, yet may look sure.
    """

    group_of: Tensor  # (N,) the group that each node is in
    child_group: Tensor  # (N,) the group that descent enters below each node
    members: Tensor  # (N,) the nodes, group after group
    starts: Tensor  # (groups,) where each begins in `members`
    sizes: Tensor  # (groups,)
    paths: Tensor  # (N, depth) padded with -1
    path_groups: Tensor  # (N, depth) padded with the empty group
    parents: Tensor  # (N + 1,) where N stands for "above the roots"

    def __init__(self, tree: WordTree, labelled_nodes: Sequence[int] | None = None) -> None:
        super().__init__()
        group_parents, group_of, sizes = np.unique(tree.parents, return_inverse=True, return_counts=True)
        empty_group = len(group_parents)
        sizes = np.append(sizes, 0)
        path_groups = np.append(group_of, empty_group)[tree.paths]
        child_group = np.full(len(tree), empty_group)
        child_group[group_parents[1:]] = np.arange(1, empty_group)
        if labelled_nodes is not None:
            is_trained = np.isin(child_group, path_groups[list(labelled_nodes)])
            child_group[~is_trained] = empty_group

        tables = {
            "group_of": group_of,
            "child_group": child_group,
            "members": np.argsort(group_of, kind="stable"),
            "starts": sizes.cumsum() - sizes,
            "sizes": sizes,
            "paths": tree.paths,
            "path_groups": path_groups,
            "parents": np.append(tree.parents, -1) % (len(tree) + 1),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)
        self.depth = tree.paths.shape[1]
        self.most_rows = int(sizes[path_groups].sum(1).max())

    def log_conditionals(self, logits: Tensor) -> Tensor:
        """log P(node | parent), from logits (..., N)."""
        return log_softmax_by_group(logits.movedim(-1, 0), self.group_of, len(self.sizes)).movedim(0, -1)

    def forward(self, logits: Tensor) -> Tensor:
        """log P(node), from logits (..., N)."""
        sums = self.log_conditionals(logits).movedim(-1, 0)
        sums = torch.cat([sums, torch.zeros_like(sums[:1])])
        ancestors = self.parents
        for _ in range((self.depth - 1).bit_length()):  # each round doubles the stretch of path that is summed
            sums = sums + sums.index_select(0, ancestors)
            ancestors = ancestors[ancestors]
        return sums[:-1].movedim(0, -1)

    def path_rows(self, labels: Tensor) -> PathRows:
        """For labels (T,). All are padded to the most rows that any node needs, so no shape depends on a value."""
        groups = self.path_groups[labels]
        # A label's slots hold the members of the groups on its path, one group after the other.
        slots = torch.arange(self.most_rows, device=labels.device).repeat(len(labels), 1)
        group_ends = self.sizes[groups].cumsum(1)
        levels = torch.searchsorted(group_ends, slots, right=True)
        is_used = levels < self.depth
        real_levels = levels.clamp(max=self.depth - 1)

        slot_to_member = self.starts[groups] + self.sizes[groups] - group_ends
        member_indices = slots + slot_to_member.gather(1, real_levels)
        nodes = self.members[member_indices * is_used]
        on_path = is_used & (nodes == self.paths[labels].gather(1, real_levels))
        return PathRows(nodes, levels, on_path, self.depth + 1)

    def members_of(self, groups: Tensor) -> Tensor:
        """The nodes of these groups, each group once."""
        is_wanted = torch.zeros_like(self.sizes, dtype=torch.bool).index_fill_(0, groups, True)
        return is_wanted[self.group_of].nonzero()[:, 0]
