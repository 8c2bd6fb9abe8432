"""Building a WordTree from WordNet, which is a graph."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import nltk

from espalier.console import progress
from espalier.errors import UserError, some_of
from yolo9000.wordtree import WordTree


@cache
def load_wordnet() -> Any:
    """WordNet 3.0, from where nltk looks for it, or else downloaded."""
    wordnet = nltk.corpus.wordnet
    try:
        wordnet.ensure_loaded()
    except LookupError:
        if not nltk.download("wordnet", quiet=True):
            raise UserError(
                "WordNet is not installed and could not be downloaded. Run 'python -m nltk.downloader -d FOLDER "
                "wordnet' where there is a network and set NLTK_DATA=FOLDER, or name a hierarchy with model.tree=FILE."
            ) from None
    return wordnet


def build_wordtree(labels: Iterable[str], box_labels: Collection[str] = ()) -> WordTree:
    """One path from "entity" to each label. Labels are WordNet ids, such as n02084071.

    Labels with a single path go in first. Each other one takes the path that adds the fewest edges, among those that
    pass the most `box_labels`: boxes of "cat" teach "Persian cat" nothing if it hangs under "domestic animal".
    """
    synsets = _synsets(sorted({*labels, *box_labels}))
    boxed = set(box_labels)
    names: dict[str, str] = {}
    routes: dict[str, list[list[str]]] = {}  # from each label up to the root
    for label, synset in progress(synsets.items(), "Building the WordTree", unit="label"):
        paths = synset.hypernym_paths()
        names |= {_id(step): step.lemma_names()[0].replace("_", " ") for path in paths for step in path}
        routes[label] = [[_id(step) for step in reversed(path)] for path in paths]

    parents: dict[str, str | None] = {}

    def grafted(route: list[str]) -> tuple[list[str], list[str]]:
        """A route's new nodes, and the tree's own way up from where the route meets it."""
        joint = next((at for at, node in enumerate(route) if node in parents), len(route))
        return route[:joint], _upwards(parents, route[joint] if joint < len(route) else None)

    for label in sorted(routes, key=lambda label: len(routes[label]) > 1):
        new, old = min(
            map(grafted, routes[label]),
            key=lambda way: (-len(boxed.intersection(way[0] + way[1])), len(way[0]), way[0] + way[1]),
        )
        parents |= dict(zip(new, [*(new + old)[1:], None], strict=False))

    # An unlabelled node with one child adds a softmax over one class, which is always 1.
    children = Counter(parents.values())
    kept = {node for node in parents if node in synsets or children[node] > 1}
    above = {node: [ancestor for ancestor in _upwards(parents, parents[node]) if ancestor in kept] for node in kept}
    # Parents before children, and siblings side by side, as darknet wants them.
    order = sorted(kept, key=lambda node: (len(above[node]), above[node][:1], node))
    return WordTree.from_parents({node: next(iter(above[node]), None) for node in order}, names)


def _upwards(parents: dict[str, str | None], node: str | None) -> list[str]:
    return [] if node is None else [node, *_upwards(parents, parents[node])]


def _id(synset: Any) -> str:
    return f"n{synset.offset():08}"


def _synsets(labels: list[str]) -> dict[str, Any]:
    unknown = [label for label in labels if not re.fullmatch(r"n\d{8}", label)]
    if not unknown:
        wordnet = load_wordnet()
        with warnings.catch_warnings(action="ignore"):  # nltk warns of an id that it lacks, and returns None
            synsets = {label: wordnet.synset_from_pos_and_offset("n", int(label[1:])) for label in labels}
        unknown = [label for label, synset in synsets.items() if synset is None]
    if unknown:
        raise UserError(
            f"These labels are neither WordNet 3.0 ids nor COCO or VOC classes: {some_of(unknown)}. "
            "Name a hierarchy that holds them with model.tree=FILE."
        )
    return synsets
