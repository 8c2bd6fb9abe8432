"""Building a WordTree from WordNet, which is a graph."""

import atexit
import functools
import itertools
import os
import re
import shutil
import tempfile
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus.reader.wordnet import WordNetError

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache
from espalier.io.console import progress
from yolo9000.hierarchy.synsets import synset_of
from yolo9000.wordtree import WordTree, plain_name

LISTED_NAMES = 5  # whose senses one message spells out


def find_wordnet(cache: Cache, data_root: Path | None = None) -> Path:
    """Make WordNet 3.0 available: from where nltk looks, from `nltk_data` in the data's root, or else downloaded.

    Returns the folder that holds it.
    """
    places = [Path(place) for place in nltk.data.path]
    if data_root:
        places.append(data_root / "nltk_data")
    folder = next(filter(_corpus_files, places), None) or cache.folder("wordnet", "3.0", _download)
    if str(folder) not in nltk.data.path:
        nltk.data.path.append(str(folder))
    try:
        with warnings.catch_warnings(action="ignore"):
            load_wordnet()
    except LookupError:
        # nltk reads only what no other account can write to, since some of its data is code. WordNet is plain text.
        private = Path(tempfile.mkdtemp(prefix="espalier-wordnet-"))
        atexit.register(shutil.rmtree, private, ignore_errors=True)
        _copy_corpus(folder, private)
        for path in private.rglob("*"):
            path.chmod(0o700)
        nltk.data.path.insert(0, str(private))
    return folder


def _corpus_files(folder: Path) -> list[Path]:
    """Unpacked, or else zipped."""
    files = [*folder.glob("corpora/wordnet/*")] or [folder / "corpora/wordnet.zip"]
    return [file for file in files if os.path.isfile(file)]


def _copy_corpus(source: Path, destination: Path) -> None:
    """The copies get this account's usual permissions."""
    for file in _corpus_files(source):
        copy = destination / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(file, copy)
        except PermissionError as error:
            raise UserError(f"Cannot read WordNet's {file}: {error.strerror}. Ask its owner for access.") from error


def _download(folder: Path) -> None:
    """By way of a private folder: nltk refuses to download into a shared one, and keeps its file from colleagues."""
    with tempfile.TemporaryDirectory() as private:
        try:
            nltk.download("wordnet", private, quiet=True, raise_on_error=True)
        except (ValueError, OSError) as error:
            raise UserError(
                f"WordNet is not installed, and nltk could not download it: {error} Run 'espalier fetch' where there "
                "is a network, set NLTK_DATA to a folder that has it, or name a hierarchy with model.tree=FILE."
            ) from error
        _copy_corpus(Path(private), folder)


@functools.cache
def load_wordnet() -> Any:
    nltk.corpus.wordnet.ensure_loaded()
    return nltk.corpus.wordnet


def build_wordtree(labels: Iterable[str], box_labels: Collection[str] = ()) -> WordTree:
    """One path from "entity" to each label. Labels are WordNet ids, such as n02084071.

    Labels with a single path go in first. Each other one takes the path that adds the fewest edges, among those that
    pass the most `box_labels`: boxes of "cat" teach "Persian cat" nothing if it hangs under "domestic animal".
    """
    synsets = {label: _senses(meaning)[0] for label, meaning in meanings_of({*labels, *box_labels}, {}).items()}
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


def meanings_of(labels: Iterable[str], senses: Mapping[str, str]) -> dict[str, str]:
    """The id of each label, which is an id, a sense like crane.n.05, a COCO or VOC class, or a noun of one sense."""
    chosen = {plain_name(name): sense for name, sense in senses.items()}
    labels = sorted(labels)
    has_own_names = any(not re.fullmatch(r"n\d{8}", synset_of(label)) for label in labels)

    def senses_of(label: str) -> list[Any]:
        """Among a user's own names, "mouse" need not be COCO's. Its sense holds only if it is the usual one."""
        if sense := chosen.get(plain_name(label)):
            return _senses(sense)
        known, own = _senses(synset_of(label)), _senses(label)
        return own if has_own_names and known[:1] != own[:1] and set(known) < set(own) else known

    found = {label: senses_of(label) for label in labels}
    if unknown := [chosen.get(plain_name(label), label) for label, synsets in found.items() if not synsets]:
        raise UserError(
            f"These labels are not nouns of WordNet 3.0: {some_of(unknown)}. Give each a sense with "
            "model.senses='{LABEL: dog.n.01}', name a hierarchy with model.tree=FILE, or use model.tree=none."
        )
    if unclear := {label: synsets for label, synsets in found.items() if len(synsets) > 1}:
        listed = dict(itertools.islice(unclear.items(), LISTED_NAMES))
        lines = [f"  {label}: {one.name()}, {one.definition()[:70]}" for label, own in listed.items() for one in own]
        example = ", ".join(f"{label}: {synsets[0].name()}" for label, synsets in listed.items())
        raise UserError(
            "\n".join([f"These labels have several senses in WordNet: {some_of(unclear)}.", *lines])
            + f"\nChoose with model.senses='{{{example}}}', or name a hierarchy with model.tree=FILE."
        )
    return {label: _id(synset) for label, (synset,) in found.items()}


def _senses(word: str) -> list[Any]:
    wordnet = load_wordnet()
    try:
        if re.fullmatch(r"n\d{8}", word):
            with warnings.catch_warnings(action="ignore"):  # nltk warns of an id that it lacks, and returns None
                return list(filter(None, [wordnet.synset_from_pos_and_offset("n", int(word[1:]))]))
        if re.fullmatch(r".+\.n\.\d+", word):
            return [wordnet.synset(word)]
    except WordNetError:
        return []
    spellings = (re.sub(gaps, "_", word.strip()) for gaps in (r"\s+", r"[\s-]+"))
    return next(filter(None, (list(dict.fromkeys(wordnet.synsets(one, "n"))) for one in spellings)), [])
