import json
import statistics
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from espalier.data.box_sets import read_box_set
from espalier.data.formats.coco import read_coco
from espalier.data.formats.imagenet import read_imagenet_folder
from espalier.data.formats.imagenet_validation import read_solution
from espalier.data.label_sets import commonest_classes, only_classes
from espalier.data.splits import make_splits
from espalier.errors import UserError
from espalier.records import Box, Record, Records
from espalier.vision.images import read_image

names = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=5)
pixels = st.integers(0, 4000).map(lambda quarters: quarters / 4)
boxes = st.builds(
    lambda label, x, y, w, h, crowd, area: Box(label, x, y, x + w, y + h, crowd, area),
    names,
    *[pixels] * 4,
    st.booleans(),
    pixels,
)
box_records = st.builds(Record, names, st.lists(boxes, max_size=3).map(tuple), st.just(()), st.just((640, 480)))


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def coco_content(records, make_id=int):
    classes = sorted({box.label for record in records for box in record.boxes})
    return {
        "images": [{"id": make_id(n), "file_name": r.file, "width": 640, "height": 480} for n, r in enumerate(records)],
        "categories": [{"id": make_id(7 * n), "name": name} for n, name in enumerate(classes)],
        "annotations": [
            {"id": 0, "image_id": n, "category_id": 7 * classes.index(box.label), "iscrowd": int(box.ignore)}
            | {"bbox": [box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1], "area": box.area}
            for n, record in enumerate(records)
            for box in record.boxes
        ],
    }


@given(st.lists(box_records, max_size=5), st.sampled_from([int, str, float]), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_coco_round_trip(records, make_id, encoding):
    Path("a.json").write_text(json.dumps(coco_content(records, make_id), ensure_ascii=False), encoding)
    read = read_coco(Path("a.json"), Path()).records
    assert list(read) == records
    backwards = read.take(range(len(records))[::-1]).box_table()
    assert backwards.corners.tolist() == [list(box[1:5]) for record in records[::-1] for box in record.boxes]


def test_coco_2014_with_images_under_images():
    touch("images/train2014/a.jpg", "annotations/instances_train2014.json")
    record = Record("a.jpg", (Box("dog", 1, 2, 3, 4),), size=(640, 480))
    Path("annotations/instances_train2014.json").write_text(json.dumps(coco_content([record])))
    train, _, val, *_ = read_box_set(Path(), "", None, None)
    assert (list(train), train.root, val) == ([record], Path("images/train2014"), None)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content.pop("categories"), "no 'categories'"),
        (lambda content: content["annotations"][0].update(image_id=9), "image 9, which is not listed"),
        (lambda content: content["annotations"][0].update(bbox=[1, 2, -3, 4]), "not x, y, width, height"),
        (lambda content: content["annotations"][0].update(bbox=[1, 2, float("nan"), 4]), "not x, y, width, height"),
        (lambda content: content["images"][0].update(width="n/a"), "the size of image 0, n/a x 480, is not"),
        (lambda content: content["categories"][0].update(name=None), "has no name"),
        (lambda content: content["images"].append({"id": 0, "file_name": "b.jpg"}), "two images have the id 0"),
    ],
)
def test_broken_coco_files_are_explained(spoil, message):
    content = coco_content([Record("a.jpg", (Box("dog", 1, 2, 3, 4),))])
    spoil(content)
    Path("a.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=f"a.json.*{message}"):
        read_coco(Path("a.json"), Path())


def test_real_coco_and_imagenet(shared):
    train, _, val, *_ = read_box_set(shared / "data/coco", "", None, None)
    assert (len(train), len(val), len({*train.classes, *val.classes})) == (337, 206, 80)
    train, val, _ = read_imagenet_folder(shared / "data/imagenet")
    assert (len(train), len(val), len(train.classes), set(val.classes)) == (1200, 500, 20, set(train.classes))
    margins = [np.subtract(read_image(val.root / r.file).size, r.boxes[0][3:5]) for r in val.take(range(100))]
    assert statistics.mode(np.ravel(margins)) == 0  # boxes that reach the last pixel end exactly at the edge


@pytest.mark.parametrize("prefix", ["", "Train/"])
def test_class_folders(prefix):
    files = ["cat/é.PNG", "cat/more/b.jpeg", "train/c.JPEG"]
    touch(
        *(f"set/{prefix}{file}" for file in [*files, "cat/.DS_Store", "cat/._é.PNG", "cat/notes.txt", "__MACOSX/x.jpg"])
    )
    train, val, _ = read_imagenet_folder(Path("set"))
    assert list(train) == [Record(file, labels=(file.split("/")[0],)) for file in sorted(files)]
    assert val is None


@pytest.mark.parametrize(
    "text",
    [
        "ImageId,PredictionString\na,n01 0 1 9 19 n01 5 5 6 6 \n",
        '\ufeff"imageid";"PredictionString"\r\n;\r\n"a";"n01 0 1 9 19 n01 5 5 6 6"\r\n',
        "Boxes of 2012\n\nImageId\tPredictionString\na\tn01 0 1 9 19  n01 5 5 6 6\t\n",
        "Note,Prediction String,,Image Id\nseen,n01 0 1 9 19 n01 5 5 6 6,,a",
        "a, n01 0 1 9 19 n01 5 5 6 6",
    ],
)
def test_kaggles_solution_as_people_save_it(text):
    touch("val/a.JPEG")
    Path("a.csv").write_bytes(text.encode())
    expected = Record("a.JPEG", (Box("n01", 0, 1, 10, 20), Box("n01", 5, 5, 7, 7)), ("n01",))
    assert list(read_solution(Path("a.csv"), Path("val"))) == [expected]


@pytest.mark.parametrize(("row", "message"), [("a,n01 1 2 3", "expected"), ("b,n01 1 2 3 4", "there is no image b")])
def test_a_broken_solution_names_the_line(row, message):
    touch("val/a.JPEG")
    Path("a.csv").write_text(f"ImageId,PredictionString\n{row}\n")
    with pytest.raises(UserError, match=f"line 2: {message}"):
        read_solution(Path("a.csv"), Path("val"))


def labelled(counts, boxes=(), prefix=""):
    return Records.pack(
        Path(), (Record(f"{prefix}{c}{n}", boxes, (c,)) for c, count in counts.items() for n in range(count))
    )


@given(st.integers(0, 99), st.booleans())
def test_splits_share_no_image_and_lose_none(seed, has_val):
    train, val = labelled({"a": 50, "b": 30}), labelled({"a": 5}, prefix="val/") if has_val else None
    splits = make_splits(train, val, 0.1, seed)
    assert sorted(record for split in splits for record in split) == sorted([*train, *(val or [])])
    assert np.bincount(splits.val.first_labels()).tolist() == [5, 3]
    assert list(splits.test) == list(val) if has_val else len(splits.test) == 8


@given(st.integers(0, 99))
def test_removing_an_image_hardly_moves_the_split(seed):
    records = labelled({"a": 120, "b": 80})
    before, after = (set(make_splits(some, records, 0.1, seed).val) for some in (records, records.take(range(1, 200))))
    assert len(after - before) <= 1
    assert before != set(make_splits(records, records, 0.1, seed + 1).val)


def test_a_val_set_with_the_only_boxes_is_halved_class_by_class():
    splits = make_splits(labelled({"a": 3}), labelled({"a": 10, "b": 4}, (Box("a", 0, 0, 1, 1),)), 0.1, seed=0)
    assert [np.bincount(split.first_labels()).tolist() for split in splits] == [[3], [5, 2], [5, 2]]


def test_keeping_the_classes_with_most_images():
    records = labelled({"a": 1, "b": 3, "c": 2})
    assert only_classes(records, commonest_classes(records, 2)).label_classes() == ["b", "c"]


def test_a_record_takes_about_as_many_bytes_as_its_name():
    tracemalloc.start()
    records = Records.pack(
        Path(), (Record(f"n02084071/n02084071_{n:06}.JPEG", (), ("n02084071",)) for n in range(50_000))
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / len(records) < 80  # 14 million images in 1.1 GB
