"""Where name-only classes go in a detector's tree, and the texts that describe them.

The tree only grows at its end: the nodes that it had keep their indices and their parents.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espalier.backbones.siglip import USUAL_MODEL
from espalier.errors import UserError, some_of
from espalier.io.cache import Cache
from espalier.io.class_names import coco_name
from espalier.io.console import say
from espalier.io.files import read_lines
from yolo9000.hierarchy.synsets import SYNSET_ID, synset_of
from yolo9000.hierarchy.tree_files import TABLE_SUFFIXES, YAML_SUFFIXES, read_coco_map, read_tree
from yolo9000.specs import DetectorSpec, NameSpec, StoredTree, TreeSpec
from yolo9000.wordtree import WordTree, plain_name

FILE_SUFFIXES = (*YAML_SUFFIXES, *TABLE_SUFFIXES, ".tree", ".txt", ".names")

type AddedClasses = str | Sequence[str]  # names, one name, or a file


class _Addition(NamedTuple):
    tree: WordTree  # of the new classes. It may repeat nodes of the detector's tree
    classes: Collection[int]  # its nodes that are to be found. The others only connect them
    by_synset: Mapping[str, int] = {}  # as for `match_labels`


def untrained_nodes(tree: WordTree, trained_labels: Collection[int]) -> list[int]:
    """Those with no training image of their own or below them."""
    return np.setdiff1d(np.arange(len(tree)), tree.paths[list(trained_labels)]).tolist()


def name_untrained_nodes(spec: TreeSpec, text_model: str, cache: Cache) -> NameSpec:
    """For training, where the tree already holds every class."""
    nodes = untrained_nodes(spec.tree.build(), spec.trained_labels)
    return _with_nodes(NameSpec.without_classes(text_model, spec.tree), [*spec.trained_labels, *nodes], cache)


def add_classes(spec: DetectorSpec, added: AddedClasses, text_model: str | None, cache: Cache) -> NameSpec:
    """The detector's name-only classes, and those of the setting `add_classes`. Trained classes stay as they are."""
    names = spec.names or NameSpec.without_classes(text_model or USUAL_MODEL, spec.tree)
    old_tree = names.tree.build()
    addition = _read(added, old_tree, cache)
    tree, node_of = _graft(old_tree, addition)

    # A broader class that the old tree lacks would find the trained classes a second time.
    is_trained = np.isin(node_of, spec.trained_labels)
    above_trained = set(addition.tree.paths[is_trained].ravel().tolist())
    untrained = set(untrained_nodes(tree, spec.trained_labels))
    nodes = [node_of[node] for node in addition.classes if node not in above_trained and node_of[node] in untrained]
    if not nodes:
        raise UserError("add_classes names only classes that the detector was trained on. Leave it out.")
    return _with_nodes(names.model_copy(update={"tree": StoredTree.of(tree)}), [*spec.trained_labels, *nodes], cache)


def _with_nodes(names: NameSpec, nodes: Sequence[int], cache: Cache) -> NameSpec:
    """Give prompts to these nodes, unless they have some."""
    known = set(names.nodes)
    new_nodes = [node for node in dict.fromkeys(nodes) if node not in known]
    prompts = _prompts(names.tree.build(), new_nodes, cache)
    return names.model_copy(update={"nodes": [*names.nodes, *new_nodes], "prompts": [*names.prompts, *prompts]})


def _read(added: AddedClasses, old_tree: WordTree, cache: Cache) -> _Addition:
    if not isinstance(added, str):
        return _place_by_wordnet(added, old_tree, cache)
    path = Path(added).expanduser()
    if path.suffix.lower() not in FILE_SUFFIXES and not path.is_file():
        return _place_by_wordnet(added.split(","), old_tree, cache)
    if path.suffix.lower() == ".names":
        return _place_by_wordnet([line for _, line in read_lines(path)], old_tree, cache)
    tree = read_tree(path)
    if tree.is_flat and tree.ids == tree.names:
        return _place_by_wordnet(tree.names, old_tree, cache)
    return _Addition(tree, range(len(tree)), read_coco_map(path, tree))


def _place_by_wordnet(words: Sequence[str], old_tree: WordTree, cache: Cache) -> _Addition:
    """Each word goes under the nearest broader class, old or new. A word that WordNet cannot place is a root."""
    from yolo9000.hierarchy import wordnet  # nltk takes a second to import

    words = list({plain_name(word): word.strip() for word in words if word.strip()}.values())
    if not words:
        raise UserError("add_classes names no class. List some, as in add_classes=[zebra,okapi].")
    wordnet.find_wordnet(cache)
    old_words = {plain_name(name) for name in (*old_tree.ids, *old_tree.names)}
    titles: dict[str, str] = {}  # by id
    unplaced = []
    for word in words:
        meaning = None if plain_name(word) in old_words else wordnet.visible_meaning(word)
        if meaning:
            titles[meaning.id] = meaning.title
        else:
            titles[word] = word
            unplaced += [] if plain_name(word) in old_words else [word]
    if unplaced:
        say(
            f"WordNet has no sense or several for {some_of(unplaced)}, so each is a root of the tree. To place one, "
            "give a sense such as crane.n.05, or a hierarchy file."
        )

    old_meanings = [meaning for meaning in map(synset_of, old_tree.ids) if SYNSET_ID.fullmatch(meaning)]
    anchors = {*old_meanings, *titles}
    parents = {
        node_id: wordnet.nearest_broader(node_id, anchors) if SYNSET_ID.fullmatch(node_id) else None
        for node_id in titles
    }
    parents |= dict.fromkeys(filter(None, set(parents.values()) - titles.keys()))
    tree = WordTree.from_parents(parents, {node_id: titles.get(node_id, node_id) for node_id in parents})
    return _Addition(tree, range(len(titles)))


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
    shared = {}
    for old_node, (node_id, name) in enumerate(zip(old_tree.ids, old_tree.names, strict=True)):
        meaning = synset_of(node_id)
        namesakes = new_tree.called(node_id) or new_tree.called(name)
        if SYNSET_ID.fullmatch(meaning):  # two senses of one word stay apart
            namesakes = [node for node in namesakes if not SYNSET_ID.fullmatch(new_tree.ids[node])]
        matches = {new_tree.index.get(node_id), by_meaning.get(meaning), *namesakes[:1]}
        shared |= {node: old_node for node in matches if node is not None and node not in shared}
    return shared


def _prompts(tree: WordTree, nodes: Sequence[int], cache: Cache) -> list[list[str]]:
    """Each node's name in a sentence. A name that may be misread gets a second sentence, which says what is meant."""
    meanings = {node: synset_of(tree.ids[node]) for node in nodes}
    explanations = {}
    if in_wordnet := [node for node in nodes if SYNSET_ID.fullmatch(meanings[node])]:
        from yolo9000.hierarchy import wordnet

        wordnet.find_wordnet(cache)
        explanations = {node: wordnet.explanation(tree.names[node], meanings[node]) for node in in_wordnet}

    prompts = []
    for node in nodes:
        parent = tree.parents[node]
        explanation = explanations.get(node, f"which is a {tree.names[parent]}" if parent >= 0 else None)
        sentence = f"a photo of a {plain_name(coco_name(tree.names[node]))}"
        prompts.append([f"{sentence}.", *([f"{sentence}, {explanation}."] if explanation else [])])
    return prompts
