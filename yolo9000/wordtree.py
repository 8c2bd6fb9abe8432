"""A hierarchy of labels in which each node has one parent."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from espalier.errors import UserError, did_you_mean, some_of

MAX_NODES = 200_000  # all of WordNet's nouns are 82,115
MAX_DEPTH = 64  # WordNet's longest path is 20


class WordTree:
    """Nodes are indices. Each has a unique id, a name for people, and a parent, which is -1 for a root."""

    def __init__(self, ids: Sequence[str], parents: Sequence[int], names: Sequence[str] | None = None) -> None:
        self.ids, self.names = list(ids), list(names or ids)
        if not 0 < len(ids) <= MAX_NODES:
            raise ValueError(f"a tree has from 1 to {MAX_NODES:,} nodes, not {len(ids):,}")
        self.index = {node_id: node for node, node_id in enumerate(ids)}
        if len(self.index) < len(ids):
            raise ValueError(f"{next(id_ for node, id_ in enumerate(ids) if self.index[id_] != node)} appears twice")
        if strays := [id_ for id_, parent in zip(ids, parents, strict=True) if not -1 <= parent < len(ids)]:
            raise ValueError(f"the parent of {some_of(strays)} is not in the tree")
        self.parents = np.asarray(parents, np.int64)
        self.paths = self._paths_from_roots()
        self.depths = (self.paths >= 0).sum(1)

    @classmethod
    def from_parents(cls, parents: Mapping[str, str | None], names: Mapping[str, str] | None = None) -> WordTree:
        index = {node_id: node for node, node_id in enumerate(parents)}
        numbers = [-1 if parent is None else index.get(parent, len(index)) for parent in parents.values()]
        return cls(list(parents), numbers, [names[node_id] for node_id in parents] if names else None)

    def state_dict(self) -> dict[str, Any]:
        """The arguments that make this tree again."""
        return {"ids": self.ids, "parents": self.parents.tolist(), "names": self.names}

    def __len__(self) -> int:
        return len(self.ids)

    def path(self, node: int) -> list[int]:
        """From the root down to `node`."""
        return self.paths[node, : self.depths[node]].tolist()

    def find(self, word: str) -> int:
        """The node with this id or name, in any letter case."""
        matches = [self.index[word]] if word in self.index else self._by_word.get(plain_name(word), [])
        if len(matches) > 1:
            senses = some_of(f"{self.ids[node]} (under {self.names[self.path(node)[-2:][0]]})" for node in matches)
            raise UserError(f"Several nodes are called {word}: {senses}. Use the id.")
        if not matches:
            raise UserError(f"The tree has no node {word}.{did_you_mean(word, self.names)}")
        return matches[0]

    def title(self, node: int) -> str:
        name, node_id = self.names[node], self.ids[node]
        return name if name == node_id else f"{name} <{node_id}>"

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """Of each node that has any. The roots are those of -1."""
        children: dict[int, list[int]] = {}
        for node, parent in enumerate(self.parents.tolist()):
            children.setdefault(parent, []).append(node)
        return children

    def darknet_order(self) -> np.ndarray:
        """Darknet needs parents before their children, and siblings side by side. An order that has both is kept."""
        order = np.arange(len(self))
        if (self.parents < order).all() and np.count_nonzero(np.diff(self.parents)) + 1 == len(self.children):
            return order
        return np.lexsort((self.parents, self.depths))

    def reordered(self, order: np.ndarray) -> WordTree:
        parents = np.append(np.argsort(order), -1)[self.parents[order]].tolist()
        return WordTree([self.ids[node] for node in order], parents, [self.names[node] for node in order])

    def around(self, nodes: Iterable[int]) -> tuple[WordTree, np.ndarray]:
        """The subtree that these nodes' probabilities depend on (paths and siblings), and its nodes' indices here."""
        on_paths = np.unique(self.paths[list(nodes)])
        kept = np.flatnonzero(np.isin(self.parents, self.parents[on_paths[on_paths >= 0]]))
        parents = np.where(self.parents[kept] < 0, -1, np.searchsorted(kept, self.parents[kept]))
        return WordTree([self.ids[node] for node in kept], parents.tolist()), kept

    @cached_property
    def _by_word(self) -> dict[str, list[int]]:
        nodes = defaultdict(list)
        for node, words in enumerate(zip(self.ids, self.names, strict=True)):
            for word in set(map(plain_name, words)):
                nodes[word].append(node)
        return nodes

    def _paths_from_roots(self) -> np.ndarray:
        """(nodes, depth), padded with -1."""
        parent_of = np.append(self.parents, -1)  # so that -1 is its own parent
        upwards = [np.arange(len(self))]
        while (above := parent_of[upwards[-1]]).max() >= 0:
            if len(upwards) == MAX_DEPTH:
                raise ValueError(self._endless_path(int(above.argmax())))
            upwards.append(above)
        table = np.stack(upwards, axis=1)
        # Negative places wrap round into the padding.
        return np.take_along_axis(table, (table >= 0).sum(1, keepdims=True) - 1 - np.arange(len(upwards)), axis=1)

    def _endless_path(self, start: int) -> str:
        places, node = dict[int, int](), start
        while node >= 0 and node not in places:
            places[node], node = len(places), int(self.parents[node])
        if node < 0:
            return f"{self.ids[start]} is at the end of a path of more than {MAX_DEPTH} nodes"
        return f"there is a cycle through {some_of(self.ids[one] for one in list(places)[places[node] :])}"


def plain_name(word: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", word).casefold().replace("_", " ").split())
