import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from espalier.data.box_sets import read_box_set
from espalier.data.formats.results import read_results
from espalier.data.formats.voc import read_list, read_voc
from espalier.data.formats.voc_splits import choose_year, read_lists
from espalier.data.formats.voc_xml import read_xml
from espalier.errors import UserError
from espalier.metrics.voc import match
from espalier.records import Box

OBJECT = (
    "<object><name>{}</name>{}<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def test_ap_is_the_published_one(shared, voc_detections):
    folder = voc_detections / "VOCdevkit/VOC2007"
    expected = json.loads((shared / "reference/voc-detections/ap.json").read_text())
    names = read_list(folder, "all")
    truth = read_voc(folder, names)
    classes = truth.box_classes()
    detections, _ = read_results(voc_detections / "detections", classes, {}).candidates(names)
    assert (len(detections.scores), len(classes)) == (254_590, 20)
    for index, curve in match(truth, detections, classes).curves(detections.scores).items():
        assert {"ap_11_point": curve.eleven_points(), "ap_area": curve.area()} == pytest.approx(
            expected[classes[index]], abs=1e-5
        )


@pytest.mark.parametrize(
    ("name", "size", "objects"),
    [
        ("001362", (333, 500), [("person", 33, 32, 333, 500, False), ("sofa", 2, 40, 332, 500, True)]),
        ("2008_000026", (500, 375), [("person", 122, 7, 372, 375, False), ("dog", 211, 147, 325, 255, False)]),
        ("2008_000763", (500, 375), [("diningtable", 1, 92, 500, 375, True), ("person", 33, 1, 217, 88, True)]),
        ("2009_000001", (360, 270), [("horse", 149, 87, 338, 238, False), ("horse", 33, 107, 184, 251, False)]),
        ("2010_006088", (500, 333), [("person", 1, 22, 308, 333, False)]),
        ("2011_003353", (375, 500), [("person", 130, 45.70000076293945, 375, 470, False)]),
    ],
)
def test_awkward_real_files(shared, name, size, objects):
    record = read_xml(shared / f"reference/voc-xml/{name}.xml", "a.jpg")
    assert record.size == size
    assert record.boxes == tuple(Box(label, x1 - 1, y1 - 1, *rest) for label, x1, y1, *rest in objects)


@given(
    st.lists(
        st.tuples(st.sampled_from(["dog", "chaise longue", "猫"]), st.booleans(), *[st.integers(1, 99)] * 4), max_size=4
    )
)
def test_xml_round_trip_without_size_or_flags(objects):
    parts = [
        OBJECT.format(f" {n} ", "<difficult>1</difficult>" if hard else "", x, y, x + w, y + h)
        for n, hard, x, y, w, h in objects
    ]
    Path("a.xml").write_text(f"<annotation><size><width>0</width></size>\r\n{''.join(parts)}</annotation>", "utf-8-sig")
    record = read_xml(Path("a.xml"), "a.jpg")
    assert record.boxes == tuple(Box(n, x - 1, y - 1, x + w, y + h, hard) for n, hard, x, y, w, h in objects)
    assert record.size == (0, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotation><object>", "no element found"),
        ("<html/>", "starts with <html>"),
        ("<annotation><object><name>a</name></object></annotation>", "no <bndbox>"),
        (f"<annotation>{OBJECT.format('a', '', 9, 1, 2, 2)}</annotation>", "ends before it starts"),
        (" " * 5_000_001, "too large"),
    ],
    ids=range(5),
)
def test_broken_xml_is_explained(text, message):
    Path("a.xml").write_text(text)
    with pytest.raises(UserError, match=f"a.xml.*{message}"):
        read_xml(Path("a.xml"), "a.jpg")


def make_voc(folder, labelled, label="dog", database="Unknown", **lists):
    source = f"<source><database>{database}</database></source>"
    thing = OBJECT.format(label, "", 1, 1, 20, 20)
    for name in ("Annotations", "ImageSets/Main"):
        Path(folder, name).mkdir(parents=True)
    for name in labelled:
        Path(folder, f"Annotations/{name}.xml").write_text(f"<annotation>{source}{thing}</annotation>")
    for split, names in lists.items():
        Path(folder, f"ImageSets/Main/{split}.txt").write_text("\r\n\r\n".join(names))
    return Path(folder)


def test_2011_is_the_default_and_a_lone_year_is_announced(capsys):
    old = make_voc("VOCdevkit/VOC2007", "")
    assert choose_year(Path(), None) == choose_year(old, None) == (2007, old)
    assert "takes VOCdevkit/VOC2007" in capsys.readouterr().out
    make_voc("VOCdevkit/VOC2012", "")
    with pytest.raises(UserError, match=r"data\.year"):
        choose_year(Path(), None)
    new = make_voc("TrainVal/VOCdevkit/VOC2011", "")
    assert (choose_year(Path(), None), choose_year(Path(), 2007)) == ((2011, new), (2007, old))


@pytest.mark.parametrize(
    ("labelled", "lists", "expected"),
    [
        ("abc", {"train": "a", "val": "b", "test": "c", "trainval": "ab"}, ["a", "b", "c"]),
        ("ab", {"train": "a", "val": "b", "test": "c"}, ["a", "", "b"]),
        ("abc", {"trainval": "ab", "test": "c"}, ["ab", "", "c"]),
        ("abc", {"trainval": "ab", "val": "b", "test": "c"}, ["a", "b", "c"]),
        ("ab", {"test": "ab"}, ["ab", "", ""]),
        ("ab", {"train": "ab", "val": "ba"}, ["ab", "", ""]),
    ],
)
def test_lists_become_splits(labelled, lists, expected):
    parts = read_lists(make_voc("voc", labelled, **lists))
    assert ["".join(record.file[0] for record in part or ()) for part in parts] == expected


def test_archives_that_were_unpacked_apart_are_refused():
    make_voc("VOCtest/VOCdevkit/VOC2007", "a", test="a")
    make_voc("VOCtrainval/VOCdevkit/VOC2007", "b", trainval="b")
    with pytest.raises(UserError, match="more than once"):
        choose_year(Path(), None)


def test_an_image_in_two_splits_is_not_trained_on(capsys):
    train, _, test = read_lists(make_voc("voc", "ab", trainval="ab", test="b"))
    assert [record.file for record in (*train, *test)] == ["a.jpg", "b.jpg"]
    assert "b.jpg is listed in train and in test" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folder", "label", "database", "sizes"),
    [
        ("VOC2007", "dog", "The VOC2007 Database", [3, 0, 1]),
        ("VOC2007", "helmet", "The VOC2007 Database", [2, 1, 1]),
        ("VOC2007", "dog", "Unknown", [2, 1, 1]),
        ("pets", "dog", "The VOC2007 Database", [2, 1, 1]),
    ],
)
def test_only_pascals_own_lists_are_pooled(capsys, folder, label, database, sizes):
    box_set = read_box_set(make_voc(folder, "abcd", label, database, train="ab", val="c", test="d"), "", None, None)
    assert [len(part or ()) for part in box_set.parts] == sizes
    assert ("no VOC 2011" in capsys.readouterr().out) == (folder == "VOC2007")


@pytest.mark.parametrize(
    "text",
    [
        "007 0.5 1 2 30 40\nmy b 0.9 1 1 5 5",
        "\ufeff7,0.5,1,2,30,40\r\n\r\nmy b.jpg;0.9;1;1;5;5\r\n",
        "007\t5e-1\t1 2 30 40 \nmy b 0.9 1 1 5 5\n",
    ],
)
def test_voc_results_as_people_save_them(text):
    Path("comp4_det_test_Hot_Dog.txt").write_bytes(text.encode())
    detections, _ = read_results(Path(), ["dog", "hot dog"], {}).candidates(["my b", "none", "007"])
    assert [column.tolist() for column in detections] == [
        [[0, 0, 5, 5], [0, 1, 30, 40]],
        [0.9, 0.5],
        [1, 1],
        [0, 1, 1, 2],
    ]


def test_results_are_written_back_as_they_came():
    Path("in").mkdir()
    Path("in/cat.txt").write_text("a 0.5 1 2 30.50 40\nb 0.4 1 2 3 4\n")
    Path("in/dog.txt").write_text("c 0.1 5 6 7 8\n")
    read_results(Path("in"), ["cat", "dog"], {}).write(Path("out"), np.array([0.25, -np.inf, 0.75]))
    assert [Path(f"out/results/{name}.txt").read_text() for name in ("cat", "dog")] == [
        "a 0.25 1 2 30.50 40\n",
        "c 0.75 5 6 7 8\n",
    ]

    entry = {"image_id": "x", "category_id": 18.0, "bbox": [1, 2, 3.5, 4], "score": 0.5, "mine": [1]}
    Path("r.json").write_text(json.dumps([entry, entry]))
    results = read_results(Path("r.json"), ["cat", "dog"], {"cat": "17", "dog": "18"})
    assert (results.found.boxes[0].tolist(), results.found.classes[0]) == ([1, 2, 4.5, 6], 1)
    results.write(Path("out"), np.array([-np.inf, 0.9]))
    assert json.loads(Path("out/r.json").read_text()) == [entry | {"score": 0.9}]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("dog.txt", "a 0.5 1 2 3\n", "line 1: expected"),
        ("dog.txt", "a nan 1 2 3 4\n", "line 1: a number is not finite"),
        ("dog.txt", "a 0,5 1,5 2,5 3,5 4,5\n", "line 1: expected"),
        ("cow.txt", "a 0.5 1 2 3 4\n", "named after no class"),
        ("r.json", "[]", "no detections"),
        ("r.json", '{"images": []}', "should be a list"),
        ("r.json", '[{"image_id": 1, "category_id": 0, "bbox": [1, 2, 3, 4], "score": 1}]', "category ids.*0"),
        ("r.json", '[{"image_id": 1, "category_id": 1, "bbox": [1, 2, -3, 4], "score": 1}]', "entry 1"),
    ],
)
def test_broken_results_are_explained(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_results(Path(name), ["dog"], {})
