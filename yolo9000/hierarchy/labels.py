"""Giving each label of the data its node in a tree."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache
from espalier.loading.data_sets import DetectionData
from yolo9000.hierarchy.synsets import synset_of
from yolo9000.hierarchy.tree_files import read_coco_map, read_tree, tree_from_links
from yolo9000.wordtree import WordTree, plain_name

Placed = tuple[WordTree, dict[str, int]]  # a tree, and the node of each label


def tree_for_data(
    data: DetectionData, source: str | None, senses: Mapping[str, str] | None, cache: Cache | None = None
) -> Placed:
    if source == "supercategory":
        tree = _supercategory_tree(data.supercategories)
        return tree, match_labels(tree, data.classes, "COCO's supercategories")
    return tree_for(data.classes, data.boxes.train.box_classes(), source or data.tree_file, senses, data.root, cache)


def tree_for(
    labels: Collection[str],
    box_labels: Collection[str],
    source: str | Path | None,
    senses: Mapping[str, str] | None = None,
    data_root: Path | None = None,
    cache: Cache | None = None,
) -> Placed:
    """`source` is a file, `none` for a flat tree, or else `wordnet` or None."""
    if source == "none":
        tree = tree_from_links({plain_name(label): (label, None) for label in labels}.values(), "The data")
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
    for label, node in nodes.items():
        if label != tree.ids[node]:  # users know it as "tv", not as "television receiver"
            tree.names[node] = label
    return WordTree(**tree.state_dict()), nodes


def _supercategory_tree(supercategories: Mapping[str, str]) -> WordTree:
    """COCO's "person" is its own supercategory, and Roboflow writes "none" for a root."""
    links = [
        (name, None if plain_name(above) in ("", "none", plain_name(name)) else above)
        for name, above in supercategories.items()
    ]
    if not any(above for _, above in links):
        raise UserError(
            "model.tree=supercategory needs a COCO set whose categories have a supercategory, other than the "
            "placeholder that Roboflow writes. Name a hierarchy file, or set model.tree=none."
        )
    return tree_from_links(links, "COCO's supercategories")


def match_labels(
    tree: WordTree, labels: Iterable[str], origin: str, by_synset: Mapping[str, int] | None = None
) -> dict[str, int]:
    """By id; else a COCO or VOC class by its meaning, as "sofa" is "couch" and n04256520; else by name."""
    known = {synset_of(node_id): node for node, node_id in enumerate(tree.ids)} | tree.index | dict(by_synset or {})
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
