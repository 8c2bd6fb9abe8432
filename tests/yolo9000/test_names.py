"""Name-only classes: their place in the tree, their probabilities and their boxes."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from espalier.errors import UserError
from espalier.io.cache import Cache
from yolo9000.hierarchy.labels import tree_for
from yolo9000.hierarchy.synsets import VOC_CLASSES
from yolo9000.hierarchy.tree_files import read_name_list
from yolo9000.models.anchor_free_head import AnchorFreeHead
from yolo9000.models.head import Embeddings
from yolo9000.names.head import BACKGROUND_COSINE, SCALE, NamedHead
from yolo9000.names.placement import add_classes
from yolo9000.names.regions import find_regions
from yolo9000.names.words import Dictionary
from yolo9000.specs import DetectorSpec, StoredTree
from yolo9000.wordtree import WordTree

TREE = WordTree.from_parents({"beast": None, "hound": "beast", "puss": "beast", "cart": None, "tabby": "puss"})
LABELS = {name: TREE.index[name] for name in ("hound", "puss", "tabby", "cart")}
LARGER = "beast:\n  Hound:\n    terrier: [cairn, westie]\n    pug:\n  puss: [manx]\n  okapi:\nfruit: [fig]\n"


def spec_of(tree, nodes):
    return DetectorSpec.model_construct(tree=StoredTree.of(tree), nodes=nodes, untrained_labels=[], names=None)


def added(classes, tree=TREE, nodes=LABELS):
    names = add_classes(spec_of(tree, nodes), classes, None, Dictionary(Cache()))
    return names, names.tree.build()


def saved(name, text):
    Path(name).write_text(text)
    return name


def parent_of(tree, name):
    parent = tree.parents[tree.find(name)]
    return tree.names[parent] if parent >= 0 else None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("more.yaml", "Beast: {HOUND: [pug], okapi: }"),
        ("more.CSV", "My classes\n\nChild;Parent\npug;Hound\nokapi;beast\n"),
        ("more.tree", "beast -1\nhound 0\nokapi 0\npug 1\n"),
    ],
)
def test_a_file_places_classes_below_the_old_nodes_which_keep_their_indices(name, text):
    names, tree = added(saved(name, text))
    assert tree.ids[: len(TREE)] == TREE.ids
    assert {tree.names[node]: parent_of(tree, tree.names[node]) for node in names.name_only(LABELS.values())} == {
        "pug": "hound",
        "okapi": "beast",
    }
    assert names.prompts[names.nodes.index(tree.find("pug"))][1] == "a photo of a pug, which is a hound."


@pytest.mark.parametrize("classes", [[], [" "], "", ["Hound"], "missing.yaml", ["n99999999"]])
def test_nothing_to_add_is_refused(classes, wordnet):
    with pytest.raises(UserError, match=r"add_classes|missing.yaml|no noun n99999999"):
        added(classes)


@pytest.fixture(scope="module")
def voc(wordnet):
    return tree_for(VOC_CLASSES, VOC_CLASSES, "wordnet")


@pytest.mark.parametrize("form", ["list", "words", "list.txt", "list.names", "list.yaml", "list.csv"])
def test_wordnet_places_names(voc, form, capsys):
    words = ["Zebra", "tiger", "terrier", "n02093754", "crane", "crane.n.05", "zorblat", "couch"]
    lines = "".join(f"{'- ' * form.endswith('yaml')}{word}\n" for word in words)
    classes = {"list": words, "words": ", ".join(words)}.get(form) or saved(form, lines)
    names, tree = added(classes, *voc)
    places = {tree.ids[node]: parent_of(tree, tree.ids[node]) for node in names.name_only(voc.nodes.values())}
    assert places == {
        "n02391049": "ungulate",
        "n02129604": "placental",
        "n02092468": "dog",
        "n02093754": "terrier",
        "crane": None,
        "n02012849": "bird",
        "zorblat": None,
    }
    assert "crane, zorblat" in capsys.readouterr().out


@pytest.mark.parametrize("suffix", [".txt", ".csv", ".NAMES"])
@pytest.mark.parametrize(
    "text",
    [
        "Class\nzebra\n\nokapi\nfig",
        "zebra, okapi; fig\n",
        '# mine\r\n"zebra",\r\n,\r\nokapi,\r\nfig,\r\n',
        "\ufeffzebra\nokapi\nfig",
    ],
)
def test_lists_of_names_as_people_save_them(suffix, text):
    assert read_name_list(Path(saved(f"list{suffix}", text))) == ["zebra", "okapi", "fig"]


def test_a_gloss_explains_a_name_whose_usual_sense_is_another(voc):
    names, tree = added(["tiger", "okapi"], *voc)
    prompts = {tree.names[node]: texts for node, texts in zip(names.nodes, names.prompts, strict=True)}
    assert prompts["okapi"] == ["a photo of a okapi."]
    assert "large feline" in prompts["tiger"][1]
    assert prompts["tvmonitor"][0] == "a photo of a tv."


def test_a_files_own_parent_explains_a_name_and_an_id_is_spelt_out(wordnet):
    names, _ = added(saved("more.yaml", "rodent: [mouse, n02342885]"))
    assert names.prompts[-2:] == [
        ["a photo of a mouse.", "a photo of a mouse, which is a rodent."],
        ["a photo of a hamster."],
    ]


def test_darknets_tree_meets_every_voc_class(voc, shared):
    names, tree = added(str(shared / "data/darknet/9k.tree"), *voc)
    name_only = {tree.ids[node] for node in names.name_only(voc.nodes.values())}
    assert len(name_only) > 9300
    assert "n02374149" not in name_only  # equine, which would find every horse a second time
    assert voc.nodes["dog"] in tree.path(tree.find("n02088364"))


@given(st.integers(0, 1000))
def test_probabilities_equal_sums_over_outcomes(seed):
    torch.manual_seed(seed)
    names, tree = added(saved("larger.yaml", LARGER))
    trained = AnchorFreeHead(6, 3, 4, TREE, None).requires_grad_(False)
    trained.class_weight.normal_()
    texts = F.normalize(torch.randn(len(names.nodes), 8)) / 20
    head = NamedHead(trained, list(LABELS.values()), names, texts)
    cell, box = torch.randn(1, 6), F.normalize(torch.randn(1, 8))
    odds = {tree.names[node]: (SCALE * box[0] @ text).exp() for node, text in zip(names.nodes, texts, strict=True)}

    def share(part, whole):
        return sum(odds[name] for name in part.split()) / sum(odds[name] for name in whole.split())

    def in_tree(values):
        return torch.tensor([[float(values.get(name, 0)) for name in tree.names]])

    own = dict(zip(TREE.ids, trained.softmax(cell @ trained.class_weight[0].T).exp()[0], strict=True))
    for name, part in {"terrier": "terrier cairn westie", "cairn": "cairn", "westie": "westie", "pug": "pug"}.items():
        own[name] = own["hound"] * share(part, "hound terrier cairn westie pug")
    assert_close(head.own_probabilities(Embeddings(cell, torch.zeros(1).long()), lambda: box), in_tree(own))

    novel = "manx okapi fruit fig"
    parts = {"beast": "manx okapi", "puss": "manx", "fruit": "fruit fig"} | {n: n for n in ("manx", "okapi", "fig")}
    outcomes = head.novel_outcomes(box)
    assert_close(head.general_probabilities(outcomes), in_tree({n: share(part, novel) for n, part in parts.items()}))
    odds["background"] = torch.tensor(SCALE * BACKGROUND_COSINE).exp()
    assert_close(outcomes.sum(), share(novel, " ".join(odds)))


def test_regions_are_the_patches_of_a_map_and_look_alikes_stay_apart():
    patches = [(2, 3, 9, 8), (14, 3, 20, 12), (5, 18, 6, 19)]
    feature_map = F.one_hot(torch.zeros(20, 24, dtype=torch.long), 3).float()
    for (x1, y1, x2, y2), kind in zip(patches, (1, 1, 2), strict=True):
        feature_map[y1:y2, x1:x2] = torch.eye(3)[kind]
    boxes, stability = find_regions(feature_map)
    found = {tuple(box) for box in (boxes[stability == 1] * torch.tensor([24, 20, 24, 20])).round().int().tolist()}
    assert found == {*patches, (0, 0, 24, 20)}
