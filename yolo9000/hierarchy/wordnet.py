"""Building a WordTree from WordNet, which is a graph of meanings (synsets). Their ids look like n02084071."""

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
from typing import NamedTuple

import nltk
from nltk.corpus.reader.wordnet import Synset, WordNetCorpusReader, WordNetError

from espalier.errors import UserError, some_of
from espalier.io.cache import Cache
from espalier.io.console import progress
from yolo9000.hierarchy.synsets import SYNSET_ID, synset_of
from yolo9000.wordtree import WordTree, plain_name

LISTED_LABELS = 5  # whose senses one message spells out
SENSE_NAME = re.compile(r".+\.n\.\d+")  # such as crane.n.05
VISIBLE_KINDS = ("noun.animal", "noun.artifact", "noun.food", "noun.object", "noun.plant")
Parents = dict[str, str | None]  # by id. A root has None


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
def load_wordnet() -> WordNetCorpusReader:
    nltk.corpus.wordnet.ensure_loaded()
    return nltk.corpus.wordnet


class _Graft(NamedTuple):
    """A way to join a label to the tree that has grown so far. Both parts run upwards."""

    new: list[str]  # the nodes that it adds, from the label on
    existing: list[str]  # the tree's own path, from where they meet it to the root

    @property
    def path(self) -> list[str]:
        return self.new + self.existing


def build_wordtree(labels: Iterable[str], box_labels: Collection[str] = ()) -> WordTree:
    """A tree with one path from "entity" to each label. Labels are WordNet ids.

    Labels with a single path go in first. Each other one takes the path that adds the fewest edges, among those that
    pass the most `box_labels`: boxes of "cat" teach "Persian cat" nothing if it hangs under "domestic animal".
    """
    meanings = meanings_of({*labels, *box_labels}, {})
    names: dict[str, str] = {}
    routes: dict[str, list[list[str]]] = {}  # all of WordNet's ways from each label up to the root
    for label, meaning in progress(meanings.items(), "Building the WordTree", unit="label"):
        routes[label] = []
        for path in _senses(meaning)[0].hypernym_paths():
            names |= {_id(synset): _lemmas(synset)[0] for synset in path}
            routes[label].append([_id(synset) for synset in reversed(path)])

    box_ids = set(box_labels)

    def cost(graft: _Graft) -> tuple[int, int, list[str]]:
        return -len(box_ids.intersection(graft.path)), len(graft.new), graft.path

    parents: Parents = {}
    for label in sorted(routes, key=lambda label: len(routes[label]) > 1):
        best = min((_graft(route, parents) for route in routes[label]), key=cost)
        parents |= dict(zip(best.new, [*best.path[1:], None], strict=False))
    return WordTree.from_parents(_without_idle_nodes(parents, routes.keys()), names)


def _graft(route: list[str], parents: Parents) -> _Graft:
    for position, node in enumerate(route):
        if node in parents:
            return _Graft(route[:position], _path_upwards(parents, node))
    return _Graft(route, [])


def _without_idle_nodes(parents: Parents, labels: Collection[str]) -> Parents:
    """Drop each unlabelled node that has one child: a softmax over one class is always 1.

    In the result, parents come before their children and siblings lie side by side, as darknet wants them.
    """
    child_counts = Counter(parents.values())
    kept = {node for node in parents if node in labels or child_counts[node] > 1}
    ancestors: dict[str, list[str]] = {}
    for node in kept:
        ancestors[node] = [ancestor for ancestor in _path_upwards(parents, parents[node]) if ancestor in kept]
    order = sorted(kept, key=lambda node: (len(ancestors[node]), ancestors[node][:1], node))
    return {node: ancestors[node][0] if ancestors[node] else None for node in order}


def _path_upwards(parents: Parents, node: str | None) -> list[str]:
    path = []
    while node is not None:
        path.append(node)
        node = parents[node]
    return path


def _id(synset: Synset) -> str:
    return f"n{synset.offset():08}"


def meanings_of(labels: Iterable[str], senses: Mapping[str, str]) -> dict[str, str]:
    """The WordNet id of each label.

    Args:
        labels: Each is an id, a sense such as crane.n.05, a COCO or VOC class, or a noun with one sense.
        senses: The user's choice for nouns that have several.
    """
    chosen_senses = {plain_name(label): sense for label, sense in senses.items()}
    labels = sorted(labels)
    has_users_names = any(not SYNSET_ID.fullmatch(synset_of(label)) for label in labels)

    candidates: dict[str, list[Synset]] = {}
    unknown = []
    for label in labels:
        sense = chosen_senses.get(plain_name(label))
        candidates[label] = _senses(sense) if sense else _senses_of_label(label, has_users_names)
        if not candidates[label]:
            unknown.append(sense or label)
    if unknown:
        raise UserError(
            f"These labels are not nouns of WordNet 3.0: {some_of(unknown)}. Give each a sense with "
            "model.senses='{LABEL: dog.n.01}', name a hierarchy with model.tree=FILE, or use model.tree=none."
        )
    if ambiguous := {label: synsets for label, synsets in candidates.items() if len(synsets) > 1}:
        raise UserError(_explain_senses(ambiguous))
    return {label: _id(synset) for label, (synset,) in candidates.items()}


def _senses_of_label(label: str, has_users_names: bool) -> list[Synset]:
    """Among a user's own names, "mouse" need not be COCO's. There, COCO's sense holds only if it is the usual one."""
    as_coco_class = _senses(synset_of(label))
    as_noun = _senses(label)
    is_unusual_sense = as_coco_class[:1] != as_noun[:1] and set(as_coco_class) < set(as_noun)
    return as_noun if has_users_names and is_unusual_sense else as_coco_class


def _explain_senses(ambiguous: Mapping[str, list[Synset]]) -> str:
    lines = [f"These labels have several senses in WordNet: {some_of(ambiguous)}."]
    examples = []
    for label, synsets in itertools.islice(ambiguous.items(), LISTED_LABELS):
        lines += [f"  {label}: {synset.name()}, {synset.definition()[:70]}" for synset in synsets]
        examples.append(f"{label}: {synsets[0].name()}")
    lines.append(f"Choose with model.senses='{{{', '.join(examples)}}}', or name a hierarchy with model.tree=FILE.")
    return "\n".join(lines)


class Meaning(NamedTuple):
    id: str
    title: str


def visible_meaning(word: str) -> Meaning | None:
    """What a word means as a class to detect, if that is clear: a tiger is the animal, and not a fierce person."""
    senses = _senses(synset_of(word))
    exact = [sense for sense in senses if plain_name(word) in map(plain_name, sense.lemma_names())] or senses
    senses = [sense for sense in exact if sense.lexname() in VISIBLE_KINDS] or exact
    is_code = SYNSET_ID.fullmatch(word) or SENSE_NAME.fullmatch(word)
    if is_code and not senses:
        raise UserError(f"WordNet 3.0 has no noun {word}. Give the class a name in words.")
    if len(senses) != 1:
        return None
    return Meaning(_id(senses[0]), _lemmas(senses[0])[0] if is_code else word)


def nearest_broader(meaning: str, candidates: Collection[str]) -> str | None:
    """The most specific of these ids that is an ancestor of `meaning` on any of WordNet's paths."""
    paths = [path for sense in _senses(meaning) for path in sense.hypernym_paths()]
    ancestors = {synset for path in paths for synset in path[:-1] if _id(synset) in candidates}
    return _id(max(ancestors, key=lambda synset: (synset.max_depth(), synset.offset()))) if ancestors else None


def explanation(name: str, meaning: str) -> str | None:
    """The synonyms and the gloss of a meaning, if `name` alone could be taken for another."""
    senses = _senses(meaning)
    if not senses or _senses(name)[:1] == senses:
        return None
    synonyms = [lemma for lemma in _lemmas(senses[0]) if plain_name(lemma) != plain_name(name)]
    return ", ".join([*synonyms[:2], senses[0].definition().partition(";")[0]])


def _lemmas(synset: Synset) -> list[str]:
    return [lemma.replace("_", " ") for lemma in synset.lemma_names()]


def _senses(word: str) -> list[Synset]:
    """The nouns that an id, the name of a sense or a plain word may mean. The commonest comes first."""
    wordnet = load_wordnet()
    try:
        if SYNSET_ID.fullmatch(word):
            with warnings.catch_warnings(action="ignore"):  # nltk warns of an id that it lacks, and returns None
                synset = wordnet.synset_from_pos_and_offset("n", int(word[1:]))
            return [synset] if synset else []
        if SENSE_NAME.fullmatch(word):
            return [wordnet.synset(word)]
    except WordNetError:
        return []
    for gaps in (r"\s+", r"[\s-]+"):  # WordNet writes some compounds with a hyphen, and others with an underscore
        if synsets := wordnet.synsets(re.sub(gaps, "_", word.strip()), "n"):
            return list(dict.fromkeys(synsets))
    return []
