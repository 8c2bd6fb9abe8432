"""What WordNet adds to a name: its place among other classes, and the prompts that describe it to a text encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache
from espalier.io.class_names import coco_name
from espalier.io.console import say
from espalier.io.files import read_json, write_json
from yolo9000.hierarchy.synsets import SYNSET_ID, synset_of
from yolo9000.wordtree import WordTree, plain_name

SENTENCE = "a photo of a {}."


@dataclass(frozen=True)
class Dictionary:
    """WordNet, which is looked for only once a name needs it. The arguments are those of `find_wordnet`."""

    cache: Cache
    data_root: Path | None = None

    @cached_property
    def _wordnet(self) -> Any:
        from yolo9000.hierarchy import wordnet  # nltk takes a second to import

        wordnet.find_wordnet(self.cache, self.data_root)
        return wordnet

    def place(self, words: Sequence[str], old_tree: WordTree) -> tuple[WordTree, int]:
        """Each word goes under the nearest broader class, old or new. A word that WordNet cannot place is a root.

        Returns:
            A tree that starts with the words, and how many they are. Its other nodes are old ones that they hang from.
        """
        titles = self._titles_by_id(words, old_tree)
        possible_parents = {*map(synset_of, old_tree.ids), *titles}
        parents: dict[str, str | None] = dict.fromkeys(titles)
        new_meanings = [node_id for node_id in titles if SYNSET_ID.fullmatch(node_id) and node_id not in old_tree.index]
        for node_id in new_meanings:
            parent = parents[node_id] = self._wordnet.nearest_broader(node_id, possible_parents)
            if parent:
                parents.setdefault(parent, None)
        names = {node_id: titles.get(node_id, node_id) for node_id in parents}
        return WordTree.from_parents(parents, names), len(titles)

    def _titles_by_id(self, words: Sequence[str], old_tree: WordTree) -> dict[str, str]:
        """The id is WordNet's where the word has one clear meaning, and else the word itself."""
        spellings = {plain_name(word): word.strip() for word in words if word.strip()}
        if not spellings:
            raise UserError("add_classes names no class. List some, as in add_classes=[zebra,okapi].")
        titles = {}
        unplaced = []
        for word in spellings.values():
            if old_nodes := old_tree.called(word):
                titles[old_tree.ids[old_nodes[0]]] = word
            elif meaning := self._wordnet.visible_meaning(word):
                titles[meaning.id] = meaning.title
            else:
                titles[word] = word
                unplaced.append(word)
        if unplaced:
            say(
                f"WordNet has no sense or several for {some_of(unplaced)}. To place such a class in the tree, give a "
                "sense such as crane.n.05, or a hierarchy file."
            )
        return titles

    def prompts(self, tree: WordTree, nodes: Sequence[int]) -> list[list[str]]:
        """Each node's name in a sentence. A name that may be misread gets a second one, which says what is meant."""

        def write(folder: Path) -> None:
            write_json(folder / "prompts.json", [self._prompts_of(tree, node) for node in nodes])

        key = [SENTENCE, tree.state_dict(), list(nodes)]
        return self.cache.read("prompts", key, write, lambda folder: read_json(folder / "prompts.json"))

    def _prompts_of(self, tree: WordTree, node: int) -> list[str]:
        name = tree.names[node]
        parent = tree.parents[node]
        explanation = f"which is a {tree.names[parent]}" if parent >= 0 else None
        if SYNSET_ID.fullmatch(meaning := tree.ids[node]):
            if SYNSET_ID.fullmatch(name):
                name = self._wordnet.visible_meaning(name).title
            explanation = self._wordnet.explanation(name, meaning)
        name = plain_name(coco_name(name))
        return [SENTENCE.format(name), *([SENTENCE.format(f"{name}, {explanation}")] if explanation else [])]
