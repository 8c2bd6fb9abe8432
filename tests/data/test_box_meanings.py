"""Each part of an annotation that could change its meaning is used or named, and implausible boxes are caught."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask

from espalier.data.formats.coco import read_coco
from espalier.data.reading.box_shapes import around_rotated
from espalier.errors import UserError
from tests.box_files import BNDBOX, CVAT, DOG, IMAGE, LINE, NAMES, REGION, boxes, coco, findings, read, write, xml

TURNED = ("dog", 60, 0, 100, 80)  # DOG, a quarter round its centre
ROTATION = "<attribute><name>rotation</name><value>90</value></attribute>"
TWENTY = [f"{number}.jpg" for number in range(20)]


def as_coco(**changes):
    return {"annotations.json": coco("a.jpg", **changes), "a.jpg": IMAGE}


def as_voc(inside):
    return {"a.xml": xml(inside), "a.jpg": IMAGE}


def as_yolo(line, more=""):
    return {"data.yaml": f"train: images\nnames: [cat, dog]\n{more}", "images/a.jpg": IMAGE, "labels/a.txt": line}


def compressed_mask():
    pixels = np.zeros((100, 200), np.uint8, order="F")
    pixels[20:60, 40:120] = 1
    return {"size": [100, 200], "counts": mask.encode(pixels)["counts"].decode()}


def label_studio(**changes):
    region = REGION | {"value": REGION["value"] | changes}
    return {"export.json": [{"data": {"img": "a.jpg"}, "annotations": [{"result": [region]}]}], "a.jpg": IMAGE}


def cvat(shape):
    return {"annotations.xml": f"<annotations>{CVAT.format('a.jpg', '')}</annotations>".replace("<box", shape)} | {
        "a.jpg": IMAGE
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (as_coco(bbox=[], segmentation=[[40, 60, 50, 20, 60, 60], [100, 30, 120, 40, 100, 50]]), [DOG]),
        (as_coco(bbox=None, segmentation=compressed_mask()), [DOG]),
        (as_coco(bbox=[0] * 4, segmentation={"size": [100, 200], "counts": [4020, *[40, 60] * 79, 40, 8040]}), [DOG]),
        (as_coco(bbox=[40, 20, 120, 60], bbox_mode=0), [DOG]),
        (as_coco(segmentation=[], attributes={"rotation": 90.0}), [TURNED]),
        (as_coco(segmentation=compressed_mask(), attributes={"rotation": 90.0}), [DOG]),
        (as_voc(BNDBOX + BNDBOX.replace("41", "81")), [DOG, ("dog", 80, 20, 120, 60)]),
        (as_voc(f"{BNDBOX}<attributes>{ROTATION}</attributes>"), [TURNED]),
        (as_voc("<robndbox><cx>80</cx><cy>40</cy><w>80</w><h>40</h><angle>1.570796</angle></robndbox>"), [TURNED]),
        (as_voc("<polygon><x1>40</x1><y1>60</y1><x2>70</x2><y2>20</y2><x3>120</x3><y3>50</y3></polygon>"), [DOG]),
        (as_yolo(f"{LINE} 0.45 0.45 0.35 0.35", "kpt_shape: [2, 2]"), [DOG]),
        (as_yolo(f"{LINE} 0.45 0.45 2 0 0 0", "kpt_shape: [2, 3]"), [DOG]),
        (cvat('<box rotation="90"'), [TURNED]),
        (cvat('<polygon points="40,60;70,20;120,50"'), [DOG]),
        (label_studio(x=50, y=0, rotation=90), [TURNED]),
    ],
)
def test_a_shape_becomes_the_upright_box_round_it(files, expected):
    assert boxes(read(files).train) == expected


@given(st.integers(1, 300), st.integers(1, 300), st.floats(-360, 360))
def test_turning_agrees_with_opencv(width, height, degrees):
    points = cv2.boxPoints(((500, 400), (width, height), degrees))
    upright = (500 - width / 2, 400 - height / 2, 500 + width / 2, 400 + height / 2)
    assert around_rotated(upright, degrees, (0, 0)) == pytest.approx([*points.min(0), *points.max(0)], abs=1e-2)


@pytest.mark.parametrize(
    ("files", "is_ignored"),
    [
        (as_coco(ignore=1), True),
        (as_coco(iscrowd="0", ignore=False), False),
        (as_coco(attributes={"difficult": "true"}), True),
        (as_voc(f"{BNDBOX}<Difficult>1</Difficult>"), True),
    ],
)
def test_flags_to_ignore_an_object(files, is_ignored):
    assert read(files).train[0].boxes[0].ignore == is_ignored


@pytest.mark.parametrize(
    ("files", "word", "is_problem"),
    [
        (as_coco(score=0.3), "'score'", True),
        (as_coco(angle=1.2), "'angle'", True),
        (as_yolo(f"{LINE} 0.3"), "'confidence'", True),
        (as_coco(attributes={"breed": "pug", "occluded": False}), "also has breed, which", False),
        (as_voc(f"{BNDBOX}<pose>Left</pose><breed>pug</breed>"), "also has breed, which", False),
        (as_yolo(LINE, "single_cls: true"), "also has single_cls, which", False),
    ],
)
def test_what_is_not_used_is_named(files, word, is_problem):
    found, said = findings(files)
    assert boxes(found.train) == [DOG]
    assert word in said.notes[0]
    assert bool(said.problems) == is_problem


def many_coco(bbox):
    return {"annotations.json": coco(*TWENTY, bbox=bbox), "0.jpg": IMAGE}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (as_coco(bbox=[0.2, 0.2, 0.4, 0.4]), "fractions of the image"),
        (as_voc("<bndbox><xmin>0.2</xmin><ymin>0.2</ymin><xmax>0.6</xmax><ymax>0.6</ymax></bndbox>"), "fractions of"),
        (as_yolo("1 0.002 0.004 0.002 0.004"), "divided by the image's size twice"),
        (many_coco([100, 50, 180, 90]), "seem to be the corners"),
        (many_coco([300, 200, 80, 40]), "resized after"),
        (as_yolo("1 0.3 0.3 0.9 0.9\n" * 20), "seem to be the corners"),
        (as_yolo(f"{LINE}\n" * 200 + LINE.replace("1", "2")), "count their classes from 1"),
        (as_yolo(f"{LINE} 0.45 0.45 2 0.3 0.3 2"), "Set kpt_shape"),
        (as_coco(bbox=[40, 20, 80, 40, 0.5]), "perhaps a rotation"),
        (as_coco(bbox=[], segmentation={"size": [0, 0], "counts": "1"}), "mask has the size"),
        (as_coco(bbox=[], segmentation={"size": [9, 9], "counts": "1o"}), "not run lengths"),
        (as_voc(BNDBOX.replace("120", "30")), "hold a width and a height"),
        ({"a.xml": xml().replace("object", "Object")}, "has a box in <Object>"),
        ({"a.xml": xml(name="狗").encode("gbk")}, "not UTF-8 text"),
    ],
)
def test_the_cause_is_named(files, message):
    with pytest.raises(UserError, match=message):
        read(files)


@pytest.mark.parametrize(
    ("files", "message"),
    [(many_coco([10, 5, 20, 10]), "top left corner"), (as_yolo(f"{LINE} 0.45 0.45 0.3 0.3\n" * 20), "set kpt_shape")],
)
def test_what_is_merely_doubtful_is_a_problem(files, message):
    assert message in findings(files)[1].problems[0]


def test_large_objects_that_fit_their_images_are_not_taken_for_corners():
    assert boxes(read(many_coco([10, 10, 180, 80])).train)[0] == ("dog", 10, 10, 190, 90)


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "UTF-16", "UTF-8"])
def test_xml_is_decoded_as_it_declares(encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>\n{xml(name="猫")}'
    assert read({"a.xml": text.encode(encoding), "a.jpg": IMAGE}).train.classes == ("猫",)


def test_a_few_odd_objects_are_left_out_and_counted():
    content = coco(*["a.jpg"] * 300)
    content["annotations"][5]["bbox"] = [1, 2, -3, 4]
    del content["annotations"][6]["category_id"]
    write({"a.json": content})
    assert len(boxes(read_coco(Path("set/a.json"), Path()).records)) == 298
    found, said = findings({"classes.txt": NAMES, "a.jpg": IMAGE, "a.txt": "0 0.5 0.5 0.1 0.1\n" * 299 + "1 0.5"})
    assert len(boxes(found.train)) == 299
    assert ("line 300: expected" in said.problems[0], said.refusals) == (True, [])


def test_roboflows_placeholder_makes_no_class_a_parent():
    content = coco("a.jpg")
    real = [{"id": number, "name": name, "supercategory": "dog"} for number, name in ((6, "cat"), (7, "dog"))]
    content["categories"] = [{"id": 0, "name": "dog", "supercategory": "none"}, *real]
    found = read({"annotations.json": content, "a.jpg": IMAGE})
    assert (found.supercategories, found.category_ids) == ({"cat": "", "dog": ""}, {"cat": "6", "dog": "7"})
