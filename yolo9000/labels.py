"""Giving each label of the data its node in a tree."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from espalier.errors import UserError, some_of
from yolo9000.synsets import synset_of
from yolo9000.tree_files import read_coco_map, read_tree
from yolo9000.wordtree import WordTree


def tree_for(
    labels: Collection[str], box_labels: Collection[str], file: Path | None
) -> tuple[WordTree, dict[str, int]]:
    """The tree in `file`, or else one built from WordNet, and the node of each label."""
    if file:
        tree = read_tree(file)
        nodes = match_labels(tree, labels, str(file), read_coco_map(file, tree))
    else:
        from yolo9000.wordnet import build_wordtree  # nltk takes a second to import

        tree = build_wordtree(map(synset_of, labels), [synset_of(label) for label in box_labels])
        nodes = match_labels(tree, labels, "WordNet")
    for label, node in nodes.items():
        if label != tree.ids[node]:  # users know it as "tv", not as "television receiver"
            tree.names[node] = label
    return WordTree(**tree.as_plain()), nodes


def match_labels(
    tree: WordTree, labels: Iterable[str], origin: str, by_synset: Mapping[str, int] | None = None
) -> dict[str, int]:
    """A COCO or VOC class is found by its meaning where the tree has WordNet ids. Else an id or a name must match."""
    known = tree.index | dict(by_synset or {})
    nodes: dict[str, int] = {}
    problems: dict[str, str] = {}
    for label in labels:
        if (node := tree.index.get(label, known.get(synset_of(label)))) is not None:
            nodes[label] = node
        elif len(problems) > 5:  # looking for near matches is slow, and only the first is shown
            problems[label] = ""
        else:
            try:
                nodes[label] = tree.find(label)
            except UserError as error:
                problems[label] = str(error)
    if problems:
        raise UserError(
            f"The data has labels that {origin} cannot place: {some_of(problems)}. {next(iter(problems.values()))}"
        )
    return nodes
