"""Probabilities on a WordTree: one softmax for the children of each node, multiplied along paths."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from yolo9000.wordtree import WordTree


def log_softmax_by_group(logits: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """Along the first axis. `groups` has the shape of the leading axes of `logits`."""
    groups = groups.view(*groups.shape, *[1] * (logits.ndim - groups.ndim)).expand_as(logits)
    zeros = logits.new_zeros(group_count, *logits.shape[1:])
    shifted = logits - zeros.scatter_reduce(0, groups, logits.detach(), "amax", include_self=False).gather(0, groups)
    return shifted - zeros.scatter_add(0, groups, shifted.exp()).gather(0, groups).log()


class PathRows(NamedTuple):
    """For each of T labels, the R nodes that its probability depends on: those on its path, and their siblings."""

    nodes: Tensor  # (T, R)
    levels: Tensor  # (T, R) which softmax each belongs to; padding has one of its own
    on_path: Tensor  # (T, R)
    level_count: int

    def log_probability(self, logits: Tensor) -> Tensor:
        """log P(label), (T, K), from the logits (T, R, K) of these rows for K boxes."""
        conditionals = log_softmax_by_group(logits.transpose(0, 1), self.levels.T, self.level_count)
        return (conditionals * self.on_path.T[..., None]).sum(0)


class TreeSoftmax(nn.Module):
    """The tree as index tensors. Group 0 is the roots. The last group is empty: it is what lies below a leaf."""

    group_of: Tensor  # (N,)
    child_group: Tensor  # (N,)
    members: Tensor  # (N,) nodes, group after group
    starts: Tensor  # (groups,) in `members`
    sizes: Tensor  # (groups,)
    paths: Tensor  # (N, depth) padded with -1
    path_groups: Tensor  # (N, depth) padded with the empty group
    parents: Tensor  # (N + 1,) with N for "above the roots"

    def __init__(self, tree: WordTree) -> None:
        super().__init__()
        owners, group_of, sizes = np.unique(tree.parents, return_inverse=True, return_counts=True)
        empty_group, sizes = len(owners), np.append(sizes, 0)
        child_group = np.full(len(tree), empty_group)
        child_group[owners[1:]] = np.arange(1, empty_group)
        path_groups = np.append(group_of, empty_group)[tree.paths]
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
        """log P(node | parent) from logits (..., N)."""
        return log_softmax_by_group(logits.movedim(-1, 0), self.group_of, len(self.sizes)).movedim(0, -1)

    def forward(self, logits: Tensor) -> Tensor:
        """log P(node) from logits (..., N)."""
        sums = self.log_conditionals(logits).movedim(-1, 0)
        sums, ancestors = torch.cat([sums, torch.zeros_like(sums[:1])]), self.parents
        for _ in range((self.depth - 1).bit_length()):  # each round doubles the stretch of path that is summed
            sums, ancestors = sums + sums.index_select(0, ancestors), ancestors[ancestors]
        return sums[:-1].movedim(0, -1)

    def path_rows(self, labels: Tensor) -> PathRows:
        """Padded to the longest path's rows, so that no shape depends on a value on the device."""
        groups = self.path_groups[labels]
        ends = self.sizes[groups].cumsum(1)
        slots = torch.arange(self.most_rows, device=labels.device).repeat(len(labels), 1)
        levels = torch.searchsorted(ends, slots, right=True)
        is_row, level = levels < self.depth, levels.clamp(max=self.depth - 1)
        shifts = self.starts[groups] + self.sizes[groups] - ends
        nodes = self.members[(slots + shifts.gather(1, level)) * is_row]
        return PathRows(nodes, levels, is_row & (nodes == self.paths[labels].gather(1, level)), self.depth + 1)

    def close_untrained_groups(self, labels: Sequence[int]) -> None:
        """Descent stops above groups that none of `labels` trains. Their weights are random, yet may look sure."""
        is_trained = torch.isin(self.child_group, self.path_groups[list(labels)])
        self.child_group.masked_fill_(~is_trained, len(self.sizes) - 1)

    def members_of(self, groups: Tensor) -> Tensor:
        """The nodes of these groups, each group once."""
        is_wanted = torch.zeros_like(self.sizes, dtype=torch.bool).index_fill_(0, groups, True)
        return is_wanted[self.group_of].nonzero()[:, 0]
