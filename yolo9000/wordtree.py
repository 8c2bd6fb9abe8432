"""A hierarchy of labels in which each node has one parent."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from espalier.errors import UserError, did_you_mean, some_of
from espalier.metrics.hierarchy import ClassTree

MAX_NODES = 200_000  # all of WordNet's nouns are 82,115
MAX_DEPTH = 64  # WordNet's longest path is 20


class WordTree:
    """Nodes are indices into the three lists.

    Args:
        ids: A unique text for each node.
        parents: The parent of each node, or -1 for a root.
        names: What people call each node. By default, its id.

    Attributes:
        index: The node of each id.
        paths: (nodes, depth) from a root down to each node, padded with -1.
        depths: (nodes,) the length of each path. A root has 1.
    """

    def __init__(self, ids: Sequence[str], parents: Sequence[int], names: Sequence[str] | None = None) -> None:
        if not 0 < len(ids) <= MAX_NODES:
            raise ValueError(f"a tree has from 1 to {MAX_NODES:,} nodes, not {len(ids):,}")
        self.ids = list(ids)
        self.names = list(names or ids)
        self.index = {node_id: node for node, node_id in enumerate(ids)}
        if len(self.index) < len(ids):
            duplicate = next(node_id for node, node_id in enumerate(ids) if self.index[node_id] != node)
            raise ValueError(f"{duplicate} appears twice")
        if orphans := [node_id for node_id, parent in zip(ids, parents, strict=True) if not -1 <= parent < len(ids)]:
            raise ValueError(f"the parent of {some_of(orphans)} is not in the tree")
        self.parents = np.asarray(parents, np.int64)
        self.paths = self._paths_from_roots()
        self.depths = (self.paths >= 0).sum(1)

    @classmethod
    def from_parents(cls, parents: Mapping[str, str | None], names: Mapping[str, str] | None = None) -> WordTree:
        """From the id of each node's parent, which is None for a root, and perhaps the name of each id."""
        ids = list(parents)
        index = {node_id: node for node, node_id in enumerate(ids)}
        unknown = len(ids)  # the constructor refuses it, and names the child
        parent_nodes = [-1 if parent is None else index.get(parent, unknown) for parent in parents.values()]
        return cls(ids, parent_nodes, [names[node_id] for node_id in ids] if names else None)

    def state_dict(self) -> dict[str, list[str] | list[int]]:
        """The arguments that make this tree again."""
        return {"ids": self.ids, "parents": self.parents.tolist(), "names": self.names}

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_flat(self) -> bool:
        """Whether every node is a root."""
        return self.paths.shape[1] == 1

    @property
    def leaves(self) -> list[int]:
        return [node for node in range(len(self)) if node not in self.children]

    def path(self, node: int) -> list[int]:
        """From the root down to `node`."""
        return self.paths[node, : self.depths[node]].tolist()

    def find(self, word: str) -> int:
        """The node with this id or name, in any letter case."""
        matches = [self.index[word]] if word in self.index else self.called(word)
        if len(matches) > 1:
            senses = some_of(map(self._id_and_place, matches))
            raise UserError(f"Several nodes are called {word}: {senses}. Use the id.")
        if not matches:
            raise UserError(f"The tree has no node {word}.{did_you_mean(word, self.names)}")
        return matches[0]

    def called(self, word: str) -> list[int]:
        """All nodes with this id or name, in any letter case."""
        return self._by_word.get(plain_name(word), [])

    def unique_name(self, node: int) -> str:
        """The name, or the id if other nodes have that name too."""
        return self.names[node] if self.called(self.names[node]) == [node] else self.ids[node]

    def place(self, node: int) -> str:
        """In words: `under dog`, or `a root`."""
        parent = self.parents[node]
        return f"under {self.names[parent]}" if parent >= 0 else "a root"

    def title(self, node: int) -> str:
        """The name, with the id if that differs: `dog <n02084071>`."""
        name = self.names[node]
        node_id = self.ids[node]
        return name if name == node_id else f"{name} <{node_id}>"

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The children of each node that has any. The roots are listed under -1."""
        children: dict[int, list[int]] = {}
        for node, parent in enumerate(self.parents.tolist()):
            children.setdefault(parent, []).append(node)
        return children

    def darknet_order(self) -> np.ndarray:
        """Darknet needs parents before their children, and siblings side by side. An order that has both is kept."""
        order = np.arange(len(self))
        parents_come_first = (self.parents < order).all()
        runs_of_siblings = np.count_nonzero(np.diff(self.parents)) + 1
        if parents_come_first and runs_of_siblings == len(self.children):
            return order
        return np.lexsort((self.parents, self.depths))

    def reordered(self, order: np.ndarray) -> WordTree:
        """The same tree, in which node i is this one's `order[i]`."""
        new_nodes = np.append(np.argsort(order), -1)  # so that -1 stays -1
        parents = new_nodes[self.parents[order]].tolist()
        return WordTree([self.ids[node] for node in order], parents, [self.names[node] for node in order])

    def renamed(self, names: Sequence[str]) -> WordTree:
        return WordTree(self.ids, self.parents.tolist(), names)

    def of_classes(self, nodes: Iterable[int]) -> ClassTree | None:
        """As the reports take it, for classes that have these nodes. A flat tree has nothing to tell them."""
        return None if self.is_flat else ClassTree(self.names, self.parents, self.paths, np.fromiter(nodes, int))

    def around(self, nodes: Iterable[int]) -> tuple[WordTree, np.ndarray]:
        """The subtree that the probabilities of `nodes` depend on: their paths, and the siblings along those.

        Returns:
            The subtree, and the index that each of its nodes has in this tree, in rising order.
        """
        on_paths = np.unique(self.paths[list(nodes)])
        on_paths = on_paths[on_paths >= 0]
        kept = np.flatnonzero(np.isin(self.parents, self.parents[on_paths]))
        old_parents = self.parents[kept]
        parents = np.where(old_parents < 0, -1, np.searchsorted(kept, old_parents))
        return WordTree([self.ids[node] for node in kept], parents.tolist()), kept

    @cached_property
    def _by_word(self) -> dict[str, list[int]]:
        nodes = defaultdict(list)
        for node, (node_id, name) in enumerate(zip(self.ids, self.names, strict=True)):
            for word in {plain_name(node_id), plain_name(name)}:
                nodes[word].append(node)
        return nodes

    def _id_and_place(self, node: int) -> str:
        return f"{self.ids[node]} ({self.place(node)})"

    def _paths_from_roots(self) -> np.ndarray:
        parent_of = np.append(self.parents, -1)  # so that -1 is its own parent
        generations = [np.arange(len(self))]
        while (ancestors := parent_of[generations[-1]]).max() >= 0:
            if len(generations) == MAX_DEPTH:
                raise ValueError(self._explain_endless_path(int(ancestors.argmax())))
            generations.append(ancestors)
        upward_paths = np.stack(generations, axis=1)
        depths = (upward_paths >= 0).sum(1, keepdims=True)
        reversed_columns = depths - 1 - np.arange(len(generations))  # the negative ones wrap round into the padding
        return np.take_along_axis(upward_paths, reversed_columns, axis=1)

    def _explain_endless_path(self, start: int) -> str:
        step_of_node: dict[int, int] = {}
        node = start
        while node >= 0 and node not in step_of_node:
            step_of_node[node] = len(step_of_node)
            node = int(self.parents[node])
        if node < 0:
            return f"{self.ids[start]} is at the end of a path of more than {MAX_DEPTH} nodes"
        cycle = list(step_of_node)[step_of_node[node] :]
        return f"there is a cycle through {some_of(self.ids[member] for member in cycle)}"


def plain_name(word: str) -> str:
    """The form in which names are compared: letter case, underscores and extra spaces do not count."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().replace("_", " ").split())
