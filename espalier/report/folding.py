"""The nested groups into which a confusion matrix folds its classes, so that it stays small enough to read."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import TypedDict

from espalier.metrics.hierarchy import ClassTree

MOST_MEMBERS = 20  # of a group. As many rows fit on a screen


class Group(TypedDict, total=False):
    """Either a class, which has a `label`, or a group, which has `members`."""

    name: str
    label: int  # the index of the class
    members: list[Group]


def fold_classes(classes: Sequence[str], tree: ClassTree | None) -> Group:
    """Along the tree. Where a node has too many children, or there is no tree, alphabetical ranges stand in."""
    leaves = [Group(name=name, label=label) for label, name in enumerate(classes)]
    if tree is None:
        return _group("all classes", leaves)

    members: dict[int, list[Group]] = defaultdict(list)  # by node, with -1 above the roots
    for node, leaf in zip(tree.nodes.tolist(), leaves, strict=True):
        members[node].append(leaf)
    for node in tree.from_the_leaves_up():
        if node in members:
            members[tree.parents[node]].append(_group(tree.names[node], members[node]))
    return _group("all classes", members[-1])


def _group(name: str, members: list[Group]) -> Group:
    if len(members) == 1:
        return members[0]
    members = sorted(members, key=lambda member: member["name"].casefold())
    if len(members) > MOST_MEMBERS:
        range_count = min(MOST_MEMBERS, math.ceil(len(members) / MOST_MEMBERS))
        ranges = batched(members, math.ceil(len(members) / range_count), strict=False)
        members = [_group(f"{part[0]['name']} to {part[-1]['name']}", list(part)) for part in ranges]
    return Group(name=name, members=members)
