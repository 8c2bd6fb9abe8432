import os
from pathlib import Path

import nltk
import pytest
from hypothesis import given

from espalier.errors import UserError
from espalier.io.cache import Cache
from tests import twins
from yolo9000.hierarchy.labels import tree_for
from yolo9000.hierarchy.synsets import COCO_SYNSETS, synset_of
from yolo9000.hierarchy.tree_files import read_tree
from yolo9000.hierarchy.wordnet import build_wordtree, find_wordnet


def synset(wordnet, wnid):
    return wordnet.synset_from_pos_and_offset("n", int(wnid[1:]))


def hypernyms(wordnet, wnid):
    return {f"n{step.offset():08}" for path in synset(wordnet, wnid).hypernym_paths() for step in path}


@pytest.fixture(scope="module")
def label_sets(shared):
    imagenet = [line.split()[0] for line in (shared / "data/imagenet/LOC_synset_mapping.txt").read_text().splitlines()]
    return {1369: imagenet, 9418: (shared / "data/darknet/9k.labels").read_text().split()}


@pytest.mark.parametrize("published", [1369, 9418])
def test_trees_lose_no_label_and_have_the_published_size(wordnet, label_sets, published):
    labels = set(label_sets[published])
    tree = build_wordtree(labels)
    assert labels <= set(tree.ids)
    assert len(tree) == pytest.approx(published, rel=0.02)
    parents = tree.parents.tolist()
    assert all(parents.count(node) > 1 for node, wnid in enumerate(tree.ids) if wnid not in labels)


@pytest.mark.parametrize("published", [1369, 9418])
def test_paths_are_wordnets_and_pass_through_box_classes(wordnet, label_sets, published):
    boxed = set(COCO_SYNSETS.values())
    tree = build_wordtree(label_sets[published], boxed)
    for label in label_sets[published]:
        path, above = {tree.ids[node] for node in tree.path(tree.index[label])}, hypernyms(wordnet, label)
        assert path <= above
        assert (path - {label}) & boxed or not (above - {label}) & boxed


def test_persian_cat_is_a_cat_and_order_does_not_matter(wordnet, label_sets):
    boxed = ["n02121620", "n02084071"]
    tree = build_wordtree(label_sets[1369], boxed)
    assert tree.index["n02121620"] in tree.path(tree.find("Persian cat"))
    assert build_wordtree(label_sets[1369][::-1], boxed[::-1]).state_dict() == tree.state_dict()


def test_coco_and_voc_classes_have_their_everyday_meanings(wordnet):
    kinds = {
        "noun.animal": "bird cat dog horse sheep cow elephant bear zebra giraffe",
        "noun.food": "banana apple sandwich orange broccoli carrot hot_dog pizza donut cake",
        "noun.communication": "traffic_light stop_sign",
        "noun.plant": "potted_plant",
        "noun.Tops": "person",
    }
    kind_of = {name.replace("_", " "): kind for kind, names in kinds.items() for name in names.split()}
    other_words = {"stop sign": "street sign", "skis": "ski", "sports ball": "ball", "wine glass": "wineglass"}
    other_words |= {"potted plant": "pot plant", "cell phone": "cellphone", "keyboard": "computer keyboard"}
    other_words |= {"cow": "cows"}
    assert len(set(COCO_SYNSETS.values())) == 80
    for name, wnid in COCO_SYNSETS.items():
        meaning = synset(wordnet, wnid)
        assert meaning.lexname() == kind_of.get(name, "noun.artifact"), name
        assert other_words.get(name, name).replace(" ", "_") in map(str.lower, meaning.lemma_names()), name
    for name, kind in {
        "mouse": "electronic_device.n.01",
        "toilet": "plumbing_fixture.n.01",
        "kite": "plaything.n.01",
    }.items():
        assert f"n{wordnet.synset(kind).offset():08}" in hypernyms(wordnet, synset_of(name))
    assert [synset_of(name) for name in ("TVmonitor", "Hot_Dog")] == [COCO_SYNSETS["tv"], COCO_SYNSETS["hot dog"]]


@pytest.mark.parametrize("label", ["widget", "n00000001", "n02084072", "n99999999"])
def test_a_label_that_wordnet_lacks_is_named(wordnet, label):
    with pytest.raises(UserError, match=f"{label}.*model.tree"):
        tree_for(["dog", label], ["dog"], None)


def test_wordnet_is_downloaded_on_first_use_or_nltks_reason_is_given(monkeypatch):
    def download(name, folder, **options):
        assert Path(folder).stat().st_mode & 0o077 == 0, "nltk refuses a folder that others can write to"
        Path(folder, "corpora").mkdir()
        Path(folder, "corpora", f"{name}.zip").touch(0o600)

    monkeypatch.setattr("yolo9000.hierarchy.wordnet.load_wordnet", lambda: None)
    monkeypatch.setattr(nltk.data, "path", [])
    with pytest.raises(UserError, match=r"There is no network\..*NLTK_DATA"):
        find_wordnet(Cache("cache"))
    monkeypatch.setattr(nltk, "download", download)
    umask = os.umask(0o002)
    try:
        folder = find_wordnet(Cache("cache"))
    finally:
        os.umask(umask)
    assert (folder / "corpora/wordnet.zip").stat().st_mode & 0o777 == 0o664  # colleagues can read it


def test_darknets_tree(tree9k):
    roots = [name for name, parent in zip(tree9k.names, tree9k.parents, strict=True) if parent < 0]
    assert roots == ["thing", "matter", "object", "atmospheric phenomenon"]
    assert (len(tree9k), len(set(tree9k.parents)), tree9k.depths.max()) == (9418, 1846, 17)
    with pytest.raises(UserError, match="Several nodes are called crane"):
        tree9k.find("crane")


def test_darknets_map_is_used_with_its_own_tree_only(shared, wordnet):
    for file, wnid in ((shared / "data/darknet/9k.tree", "n03325088"), (None, "n04223580")):
        tree, nodes = tree_for(["sink", "n02094114"], ["sink"], file)
        assert (tree.ids[nodes["sink"]], tree.names[nodes["sink"]]) == (wnid, "sink")
        assert tree.names[nodes["n02094114"]] == "Norfolk terrier"


@given(twins.seeds)
def test_a_tree_survives_its_file(tmp_path, seed):
    tree = twins.random_tree(seed)
    lines = [f"{name} {parent}" for name, parent in zip(tree.ids, tree.parents, strict=True)]
    (tmp_path / "a.tree").write_text("\n".join(lines))
    read = read_tree(tmp_path / "a.tree")
    assert [read.path(node) for node in range(len(read))] == [twins.ancestry(tree, node) for node in range(len(tree))]


@pytest.mark.parametrize(
    "text", ["\ufefffood -1\r\n\r\nhot dog 0  \r\n", "food\t-1\nhot dog\t0", "food;-1\nhot dog, 0\n"]
)
def test_tree_files_as_people_save_them(tmp_path, text):
    (tmp_path / "a.tree").write_bytes(text.encode())
    assert read_tree(tmp_path / "a.tree").state_dict() == {
        "ids": ["food", "hot dog"],
        "parents": [-1, 0],
        "names": ["food", "hot dog"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a -1\nb\n", "line 2"),
        ("a -1\na 0\n", "a appears twice"),
        ("a -1\nb 2\nc 1\n", "cycle"),
        ("a -1\nb 7\n", "parent of b"),
        ("", "from 1 to"),
        ("".join(f"n{node} {node - 1}\n" for node in range(100)), "more than 64"),
        ("dog -1\ncat -1\n", "cannot place: cart.*Did you mean cat"),
    ],
)
def test_broken_trees_are_explained(tmp_path, text, message):
    (tmp_path / "a.tree").write_text(text)
    with pytest.raises(UserError, match=message):
        tree_for(["Dog", "cart"], [], tmp_path / "a.tree")
