"""Giving each label of the data its node in a tree."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache
from espalier.io.console import say
from espalier.loading.data_sets import DetectionData, ScoredResults
from espalier.metrics.hierarchy import ClassTree
from yolo9000.hierarchy.synsets import synset_of
from yolo9000.hierarchy.tree_files import Link, read_coco_map, read_tree, tree_from_links
from yolo9000.wordtree import WordTree, plain_name

LABELS_WITH_HINTS = 6  # looking for near matches is slow, so further unknown labels are only counted


class LabelledTree(NamedTuple):
    tree: WordTree
    nodes: dict[str, int]  # of each label


def tree_for_data(
    data: DetectionData, source: str | None, senses: Mapping[str, str] | None, cache: Cache | None = None
) -> LabelledTree:
    """As `tree_for`. `source` may also be `supercategory`, and defaults to a hierarchy that came with the data.

    Boxes alone need no hierarchy. So by default they get a flat tree if WordNet cannot place them all.
    """
    if source == "supercategory":
        return _supercategory_tree(data.classes, data.supercategories)
    box_labels = data.boxes.train.box_classes()
    needs_hierarchy = source or data.tree_file or senses or any(data.labels)
    try:
        return tree_for(data.classes, box_labels, source or data.tree_file, senses, data.root, cache)
    except UserError as error:
        if needs_hierarchy:
            raise
        reason = re.split(r"(?<=\.)\s", str(error))[0]  # its first sentence
    say(f"The classes form a flat list, with no hierarchy. {reason}")
    return tree_for(data.classes, box_labels, "none")


def tree_for_results(
    *, results: ScoredResults, tree: str | None, senses: Mapping[str, str] | None, data_root: Path
) -> ClassTree | None:
    """The hierarchy in the report on another detector's results."""
    if tree in (None, "none"):
        return None
    if tree == "supercategory":
        labelled = _supercategory_tree(results.classes, results.supercategories)
    else:
        labelled = tree_for(results.classes, results.classes, tree, senses, data_root)
    return labelled.tree.of_classes(labelled.nodes[label] for label in results.classes)


def tree_for(
    labels: Collection[str],
    box_labels: Collection[str],
    source: str | Path | None,
    senses: Mapping[str, str] | None = None,
    data_root: Path | None = None,
    cache: Cache | None = None,
) -> LabelledTree:
    """Read or build a tree, and find each label in it.

    Args:
        labels: All that need a node.
        box_labels: Those that have boxes. Paths through them are preferred in WordNet.
        source: The setting `model.tree`: a file, `none` for a flat tree, or else `wordnet` or None.
        senses: The WordNet sense of labels that have several.
        data_root: A folder that may hold WordNet.
        cache: Where WordNet is downloaded to.
    """
    if source == "none":
        spellings = {plain_name(label): label for label in labels}
        tree = tree_from_links([(label, None) for label in spellings.values()], "The data")
        nodes = match_labels(tree, labels, "a flat tree")
    elif source and source != "wordnet":
        tree = read_tree(Path(source))
        nodes = match_labels(tree, labels, str(source), read_coco_map(Path(source), tree))
    else:
        from yolo9000.hierarchy import wordnet  # nltk takes a second to import

        wordnet.find_wordnet(cache or Cache(), data_root)
        meanings = wordnet.meanings_of({*labels, *box_labels}, senses or {})
        tree = wordnet.build_wordtree(meanings.values(), [meanings[label] for label in box_labels])
        nodes = {label: tree.index[meanings[label]] for label in labels}

    names = list(tree.names)
    for label, node in nodes.items():
        if label != tree.ids[node]:  # users know it as "tv", not as "television receiver"
            names[node] = label
    return LabelledTree(tree.renamed(names), nodes)


def _supercategory_tree(labels: Iterable[str], supercategories: Mapping[str, str]) -> LabelledTree:
    links: list[Link] = []
    for name, parent in supercategories.items():
        # COCO's "person" is its own supercategory, and Roboflow writes "none" for a root.
        is_root = plain_name(parent) in ("", "none", plain_name(name))
        links.append((name, None if is_root else parent))
    if not any(parent for _, parent in links):
        raise UserError(
            "model.tree=supercategory needs a COCO set whose categories have a supercategory, other than the "
            "placeholder that Roboflow writes. Name a hierarchy file, or set model.tree=none."
        )
    tree = tree_from_links(links, "COCO's supercategories")
    return LabelledTree(tree, match_labels(tree, labels, "COCO's supercategories"))


def match_labels(
    tree: WordTree, labels: Iterable[str], origin: str, by_synset: Mapping[str, int] | None = None
) -> dict[str, int]:
    """The node of each label: by id; else by meaning for a COCO or VOC class, so "sofa" finds "couch"; else by name.

    Args:
        tree: Where to look.
        labels: It is an error if the tree lacks any.
        origin: What that error calls the tree.
        by_synset: Nodes for WordNet ids that override the tree's own, as from darknet's `coco9k.map`.
    """
    node_of_synset = {synset_of(node_id): node for node, node_id in enumerate(tree.ids)}
    node_of_synset |= tree.index
    node_of_synset |= by_synset or {}

    nodes: dict[str, int] = {}
    problems: dict[str, str] = {}
    for label in labels:
        node = tree.index.get(label, node_of_synset.get(synset_of(label)))
        if node is not None:
            nodes[label] = node
        elif len(problems) >= LABELS_WITH_HINTS:
            problems[label] = ""
        else:
            try:
                nodes[label] = tree.find(label)
            except UserError as error:
                problems[label] = str(error)
    if problems:
        first_problem = next(iter(problems.values()))
        raise UserError(f"The data has labels that {origin} cannot place: {some_of(problems)}. {first_problem}")
    return nodes
