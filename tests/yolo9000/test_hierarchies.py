import io
import json
import shutil
import sys
from pathlib import Path

import nltk
import pytest
from hypothesis import given
from hypothesis import strategies as st

from espalier.errors import UserError
from tests import twins
from tests.running import refusal, run
from yolo9000.hierarchy.labels import tree_for
from yolo9000.hierarchy.tree_files import read_tree, write_tree
from yolo9000.wordtree import WordTree

PETS = {"animal": None, "dog": "animal", "beagle": "dog", "no": "dog", "cat": "animal", "007": None}


def parents(tree):
    return {tree.title(node): tree.title(above) if above >= 0 else None for node, above in enumerate(tree.parents)}


def read(name, text):
    Path(name).write_bytes(text.encode())
    return read_tree(Path(name))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "animal:\n  dog: [beagle, no]\n  cat:\n007:\n"),
        ("a.YML", "\ufeff# pets\r\n- animal:\r\n  - dog:\r\n    - beagle\r\n    - no\r\n  - cat\r\n- 007\r\n"),
        ("a.yaml", "animal:\n  dog: beagle, no\n  cat: null\n'007': {}\n"),
        ("a.csv", "beagle,dog\nno,Dog\ndog,animal\ncat,animal\n007,\n"),
        (
            "a.csv",
            "\ufeffOur pets\r\n\r\nParent;Child;Note\r\n"
            "animal;dog;x\r\n;;\r\ndog;beagle\r\ndog;no\r\nanimal;cat\r\n;007\r\n",
        ),
        ("a.tsv", "child\tparent\nanimal\tnone\ndog\tanimal\nbeagle\tdog\nno\tdog\ncat\tanimal\n007\n"),
        ("a.txt", "animal -1\n007 -1\ndog 0\ncat 0\nbeagle 2\nno 2\n"),
    ],
)
def test_hierarchies_as_people_write_them(name, text):
    assert parents(read(name, text)) == PETS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "pet: [dog]\nwild: [Dog]", "Dog appears twice, under pet and under wild"),
        ("a.yaml", "dog: [a]\ndog: [b]", "dog appears twice"),
        ("a.csv", "a,b\nb,c\nc,a\nd,a", "cycle through [abc], [abc], [abc]"),
        ("a.csv", "a,a", "cycle through a"),
        ("a.csv", "a,b,c", "two columns"),
        ("a.yaml", "dog:\n  beagle\n  poodle", "line 2: put '- '"),
        ("a.yaml", "dog:\n\t- beagle", "spaces, not tabs"),
        ("a.yaml", "a: &x [b]\nc: *x", "alias"),
        ("a.yaml", "[" * 100_000, "nest"),
        ("a.csv", "".join(f"n{at + 1},n{at}\n" for at in range(70)), "more than 64"),
        ("a.yaml", "", "from 1 to"),
    ],
    ids=lambda value: value[:20],
)
def test_faulty_hierarchies_are_named(name, text, message):
    with pytest.raises(UserError, match=message):
        read(name, text)


@pytest.mark.parametrize("suffix", [".yaml", ".csv", ".tree"])
@given(twins.seeds, st.sampled_from(["no", "=1+1", "a, b", "<b>x</b>", "null", "é: #", "it's, so", "- x"]))
def test_a_written_tree_reads_back(suffix, seed, odd_name):
    shape = twins.random_tree(seed)
    ids = [
        node_id if suffix == ".tree" or node != seed % len(shape) else odd_name
        for node, node_id in enumerate(shape.ids)
    ]
    tree = WordTree(ids, shape.parents.tolist(), [odd_name if node % 3 == 1 else name for node, name in enumerate(ids)])
    write_tree(Path(f"a{suffix}"), tree)
    assert parents(read_tree(Path(f"a{suffix}"))) == parents(tree)


def test_the_9k_tree_survives_yaml_and_keeps_darknets_order(tree9k):
    write_tree(Path("a.yaml"), tree9k)
    assert parents(read_tree(Path("a.yaml"))) == parents(tree9k)
    assert tree9k.darknet_order().tolist() == list(range(9418))


def test_plain_names_come_from_wordnet_and_unclear_ones_list_their_senses(wordnet):
    with pytest.raises(UserError, match=r"(?s)crane\.n\.04, lifts.*crane\.n\.05, large long-necked.*model\.senses="):
        tree_for(["beagle", "crane"], [], None)
    with pytest.raises(UserError, match="several senses in WordNet: mouse"):
        tree_for(["beagle", "mouse"], [], None)
    tree, nodes = tree_for(
        ["Beagle", "golden retriever", "dog", "bird", "crane"], ["dog"], None, {"Crane": "crane.n.05"}
    )
    assert nodes["dog"] in tree.path(nodes["Beagle"])
    assert nodes["dog"] in tree.path(nodes["golden retriever"])
    assert nodes["bird"] in tree.path(nodes["crane"])


def test_a_terminal_that_knows_only_ascii_stops_no_command(monkeypatch):
    Path("pets.yaml").write_text("animal: [b\u00e4r]", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    run("tree", "pets.yaml")
    sys.stdout.flush()
    assert b"`- b\\xe4r" in shown.getvalue()


def test_the_command_prints_searches_and_exports(capsys):
    read("pets.yaml", "animal:\n  dog: [beagle, poodle]\n  cat:\n")
    run("tree", "pets.yaml")
    assert capsys.readouterr().out.startswith(
        "animal\n|- dog\n|  |- beagle\n|  `- poodle\n`- cat\nNodes: 5. Leaves: 3."
    )
    run("tree", "pets.yaml", "find=BEA")
    assert "animal > dog > beagle\n" in capsys.readouterr().out
    run("tree", "pets.yaml", "depth=2")
    assert "|- dog (+2)\n`- cat" in capsys.readouterr().out
    run("tree", "model.tree=pets.yaml", "out=pets.csv")
    assert parents(read_tree(Path("pets.csv"))) == parents(read_tree(Path("pets.yaml")))
    assert "exists already" in refusal(capsys, "tree", "pets.csv", "out=pets.yaml")


def test_a_tree_from_cocos_supercategories(shared, capsys):
    run("tree", f"data.root={shared}/data/coco", "model.tree=supercategory", "out=coco.yaml")
    above = parents(read_tree(Path("coco.yaml")))
    assert (above["dog"], above["animal"], above["person"], len(above)) == ("animal", None, None, 91)


def test_a_label_that_the_tree_lacks_is_named_before_training(tiny_data, capsys):
    shutil.copytree(tiny_data / "coco", "coco")
    names = [
        one["name"] for one in json.loads(Path("coco/annotations/instances_val2017.json").read_text())["categories"]
    ]
    Path("tree.yaml").write_text(json.dumps([name.replace("pumpkin", "pumkin") for name in names]))
    said = refusal(capsys, "train", "data.root=coco", "model.tree=tree.yaml", "backbone.weights=none", "logger=csv")
    assert "cannot place: pumpkin" in said
    assert "Did you mean pumkin?" in said


def test_fetch_fills_the_cache_and_later_runs_download_nothing(monkeypatch, tmp_path):
    import timm

    from yolo9000.hierarchy import wordnet

    create, fetched = timm.create_model, []

    def hub(name, pretrained=False, **options):
        model = create(name, **options)
        fetched.extend([name] * pretrained)
        return model

    monkeypatch.setattr(timm, "create_model", hub)
    monkeypatch.setattr(wordnet, "load_wordnet", lambda: None)
    monkeypatch.setattr(nltk.data, "path", [])
    monkeypatch.setattr(nltk, "download", lambda name, folder, **options: fetched.append(name))
    for _ in range(2):
        run("fetch", "experiment=yolo9000_fast", "backbone.name=test_resnet", "cache.dir=cache")
    assert fetched == ["test_resnet", "wordnet"]
    assert Path(nltk.data.path[-1]).parent == tmp_path / "cache"
