"""Where name-only classes go in a detector's tree.

The tree only grows at its end: the nodes that it had keep their indices and their parents.
"""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espalier.backbones.siglip import USUAL_MODEL
from espalier.errors import UserError, some_of
from espalier.io.console import say
from espalier.settings.validation import AddedClasses
from yolo9000.hierarchy.synsets import SYNSET_ID, synset_of
from yolo9000.hierarchy.tree_files import TABLE_SUFFIXES, YAML_SUFFIXES, read_coco_map, read_name_list, read_tree
from yolo9000.names.words import Dictionary
from yolo9000.specs import DetectorSpec, NameSpec, StoredTree, TreeSpec
from yolo9000.wordtree import WordTree

FILE_SUFFIXES = (*YAML_SUFFIXES, *TABLE_SUFFIXES, ".tree", ".txt", ".names")


class _Addition(NamedTuple):
    tree: WordTree  # of the new classes. It may repeat nodes of the detector's tree
    classes: Collection[int]  # its nodes that are to be found. The others only connect them
    by_synset: Mapping[str, int] = {}  # as for `match_labels`


def untrained_nodes(tree: WordTree, trained_labels: Collection[int]) -> list[int]:
    """Those with no training image of their own or below them."""
    return np.setdiff1d(np.arange(len(tree)), tree.paths[list(trained_labels)]).tolist()


def name_untrained_nodes(spec: TreeSpec, nodes: Sequence[int], text_model: str, dictionary: Dictionary) -> NameSpec:
    """For training, where the tree already holds every class."""
    return _with_nodes(NameSpec.without_classes(text_model, spec.tree), [*spec.trained_labels, *nodes], dictionary)


def add_classes(spec: DetectorSpec, added: AddedClasses, text_model: str | None, dictionary: Dictionary) -> NameSpec:
    """The detector's name-only classes, and those of the setting `add_classes`. Trained classes stay as they are."""
    trained_labels = spec.trained_labels
    names = spec.names or NameSpec.without_classes(text_model or USUAL_MODEL, spec.tree)
    old_tree = names.tree.build()
    addition = _read(added, old_tree, dictionary)
    tree, node_of = _graft(old_tree, addition)

    # A broader class that the old tree lacks would find the trained classes a second time.
    is_trained = np.isin(node_of, trained_labels)
    above_trained = set(addition.tree.paths[is_trained].ravel().tolist())
    untrained = set(untrained_nodes(tree, trained_labels))
    nodes = [node_of[node] for node in addition.classes if node not in above_trained and node_of[node] in untrained]
    if not nodes:
        raise UserError("add_classes names only classes that the detector was trained on. Leave it out.")
    say(f"Adding {some_of(_with_parent(tree, node) for node in nodes)}.")
    is_moved = (addition.tree.parents >= 0) & (np.take(node_of, addition.tree.parents) != tree.parents[node_of])
    if moved := sorted(set(np.extract(is_trained & is_moved, node_of).tolist())):
        say(f"Trained classes keep their places in the tree: {some_of(_with_parent(tree, node) for node in moved)}.")

    by_synset = names.by_synset | {synset: node_of[node] for synset, node in addition.by_synset.items()}
    names = names.model_copy(update={"tree": StoredTree.of(tree), "by_synset": by_synset})
    return _with_nodes(names, [*trained_labels, *nodes], dictionary)


def _with_parent(tree: WordTree, node: int) -> str:
    return f"{tree.names[node]} ({tree.place(node)})"


def _with_nodes(names: NameSpec, nodes: Sequence[int], dictionary: Dictionary) -> NameSpec:
    """Give prompts to these nodes, unless they have some."""
    known = set(names.nodes)
    new_nodes = [node for node in dict.fromkeys(nodes) if node not in known]
    prompts = dictionary.prompts(names.tree.build(), new_nodes)
    return names.model_copy(update={"nodes": [*names.nodes, *new_nodes], "prompts": [*names.prompts, *prompts]})


def _read(added: AddedClasses, old_tree: WordTree, dictionary: Dictionary) -> _Addition:
    """Names without a hierarchy, be they typed or in a file, are placed by WordNet."""
    words: Sequence[str] | None
    if not isinstance(added, str):
        words = added
    elif (path := Path(added).expanduser()).suffix.lower() not in FILE_SUFFIXES and not os.path.isfile(path):
        words = added.split(",")
    elif (words := read_name_list(path)) is None:
        tree = read_tree(path)
        if not (tree.is_flat and tree.ids == tree.names):
            return _Addition(tree, range(len(tree)), read_coco_map(path, tree))
        words = tree.names
    tree, class_count = dictionary.place(words, old_tree)
    return _Addition(tree, range(class_count))


def _graft(old_tree: WordTree, addition: _Addition) -> tuple[WordTree, list[int]]:
    """The old tree with the nodes that it lacks, and where each node of the addition is in that."""
    new_tree = addition.tree
    node_of = _shared_nodes(old_tree, addition)
    added = [node for node in range(len(new_tree)) if node not in node_of]
    node_of |= {node: len(old_tree) + position for position, node in enumerate(added)}
    node_of[-1] = -1
    try:
        tree = WordTree(
            ids=[*old_tree.ids, *(new_tree.ids[node] for node in added)],
            parents=[*old_tree.parents.tolist(), *(node_of[new_tree.parents[node]] for node in added)],
            names=[*old_tree.names, *(new_tree.names[node] for node in added)],
        )
    except ValueError as error:
        raise UserError(f"add_classes: {error}.") from error
    return tree, [node_of[node] for node in range(len(new_tree))]


def _shared_nodes(old_tree: WordTree, addition: _Addition) -> dict[int, int]:
    """The old node of each new one that has its id, or its meaning, or else its name."""
    new_tree = addition.tree
    by_meaning = {synset_of(node_id): node for node, node_id in enumerate(new_tree.ids)} | dict(addition.by_synset)
    shared: dict[int, int] = {}
    for old_node, (node_id, name) in enumerate(zip(old_tree.ids, old_tree.names, strict=True)):
        meaning = synset_of(node_id)
        namesakes = new_tree.called(node_id) or new_tree.called(name)
        if SYNSET_ID.fullmatch(meaning):  # two senses of one word stay apart
            namesakes = [node for node in namesakes if not SYNSET_ID.fullmatch(new_tree.ids[node])]
        matches = {new_tree.index.get(node_id), by_meaning.get(meaning), *namesakes[:1]}
        shared |= {node: old_node for node in matches if node is not None and node not in shared}
    return shared
