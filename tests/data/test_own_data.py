"""Box sets as labelling tools leave them, and what `check` and training say of faulty ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from espalier.data.box_sets import read_box_set
from espalier.data.formats.imagenet import read_class_folders
from espalier.data.formats.voc_xml import read_xml
from espalier.data.label_sets import read_label_set
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.loading import integrity
from espalier.records import MAX_BOXES, Box, Record, Records
from tests.running import metrics, refusal, run, tiny

XML = """<annotation><object><name>dog</name>
<bndbox><xmin>21</xmin><ymin>21</ymin><xmax>60</xmax><ymax>40</ymax></bndbox></object></annotation>"""
COCO = {
    "images": [{"id": 0, "file_name": "é 1.JPG"}],
    "categories": [{"id": 7, "name": "dog"}],
    "annotations": [{"image_id": 0, "category_id": 7, "bbox": [20, 20, 40, 20]}],
}
LINE = "1 0.4 0.6 0.4 0.4"


def lay_out(files):
    for name, text in files.items():
        path = Path("set", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:  # 100 x 50 when upright
            exif = Image.Exif()
            exif[0x0112] = 6
            Image.new("RGB", (50, 100)).save(path, "JPEG", exif=exif)
        else:
            path.write_bytes(text.encode())
    return read_box_set(Path("set"), "data.root", None, None)


def yolo(line, names="[cat, dog]"):
    return {"data.yaml": f"train: images\nnames: {names}", "images/é 1.JPG": None, "labels/é 1.txt": line}


@pytest.mark.parametrize(
    "files",
    [
        yolo(LINE),
        yolo("\ufeff\r\n1.0\t0,4\t0,6\t0,4\t0,4\r\n\r\n", "{0: cat, 1: dog}"),
        yolo("1,0.4,0.6,0.4,0.4"),
        yolo("1 0.2 0.4 0.6 0.4 0.5 0.8"),
        {
            "data.yaml": "path: /gone\ntrain: ../train/images\nval: ../train/images\nnames: [no, dog]",
            "train/images/é 1.JPG": None,
            "train/labels/é 1.txt": LINE,
        },
        {
            "data.yaml": "train: [list.txt]\nnames: [a, dog]",
            "list.txt": "./images/x/é 1.JPG",
            "images/x/é 1.JPG": None,
            "labels/x/é 1.txt": LINE,
        },
        {"classes.txt": "cat\ndog\n", "é 1.JPG": None, "é 1.txt": LINE, ".DS_Store": "x"},
        {"é 1.JPG": None, "é 1.xml": XML, "._é 1.xml": "junk", "classes.txt": "dog"},
        {"JPEGImages/é 1.JPG": None, "Annotations/é 1.XML": XML},
        {"train/é 1.JPG": None, "train/_annotations.coco.json": json.dumps(COCO)},
        {"images/é 1.JPG": None, "annotations/instances_default.json": json.dumps(COCO)},
    ],
)
def test_every_layout_gives_the_same_box(files):
    box_set = lay_out(files)
    (record,) = box_set.train
    assert box_set.test is None
    assert box_set.train.path(0).is_file()
    assert [(box.label, *np.round(box[1:5], 6)) for box in record.boxes] == [("dog", 20, 20, 60, 40)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.4 0.6 0.4 0.4", "class 2 has no name"),
        ("1 40 30 40 20", "fractions"),
        (f"{LINE} 45", "line 1: the sixth number"),
        ("1 0.4 0.6", "line 1: expected"),
        ("1 nan 0 0 0", "fractions"),
    ],
)
def test_faulty_yolo_lines_are_named(line, message):
    with pytest.raises(UserError, match=message):
        lay_out(yolo(line))


def test_limits_on_boxes_and_nesting():
    with pytest.raises(UserError, match="The limit is 20,000"):
        Records.pack(Path(), [Record("a.jpg", (Box("dog", 0, 0, 1, 1),) * (MAX_BOXES + 1))])
    Path("a.xml").write_text("<annotation>" + "<a>" * 100_000)
    with pytest.raises(UserError, match="nested more than"):
        read_xml(Path("a.xml"), "a.jpg")


def test_check_lists_every_problem_with_its_file(tiny_data, capsys):
    shutil.copytree(tiny_data / "coco", "coco")
    Path("coco/train2017/000001.jpg").unlink()
    Path("coco/train2017/000002.jpg").write_bytes(Path("coco/train2017/000002.jpg").read_bytes()[:2000])
    for number in (3, 4):  # one of them may be held out for validation
        shutil.copy(f"coco/train2017/00000{number}.jpg", f"coco/val2017/00000{number}.jpg")
    file = Path("coco/annotations/instances_val2017.json")
    content = json.loads(file.read_text())
    content["categories"].append({"id": 99, "name": "=1+1"})
    for index, change in enumerate(
        [{"bbox": [5, 5, 0, 9]}, {"bbox": [150, 5, 90, 9]}, {"category_id": 99}, {"category_id": 98}, {"bbox": [1]}]
    ):
        content["annotations"][index] |= change
    file.write_text(json.dumps(content))
    assert "would stop" in refusal(capsys, "check", "data.root=coco", "run.dir=out")
    problems = Path("out/problems.csv").read_text()
    for part in (
        "000001.jpg: No such",
        "000002.jpg: the file is cut short",
        "is empty",
        "reaches outside",
        "=1+1 is unknown",
        "category 98",
        "the bbox [1.0]",
        "the same as the training",
    ):
        assert part in problems
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 24


@pytest.mark.parametrize(("folder", "label"), [("corel5k", "sunset"), ("imagenet", "zebra"), ("TrainVal", "boat")])
def test_check_finds_out_what_kind_of_set_it_is(tiny_data, capsys, folder, label):
    run("check", f"data.root={tiny_data / folder}")
    assert f"\n{label} " in capsys.readouterr().out


def test_check_draws_very_thin_images(capsys):
    lay_out({"classes.txt": "dog", "0.jpg": None, "0.txt": "0 0.5 0.5 0.5 1"})
    for number in range(12):
        Image.effect_noise((3000, 2) if number % 2 else (2, 3000), 50).save(f"set/{number}.jpg")
        Path(f"set/{number}.txt").write_text("0 0.5 0.5 1 1")
    run("check", "data.root=set", "run.dir=out")
    assert "Problems: 0" in capsys.readouterr().out
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 10


def test_one_bad_image_is_left_out_and_the_metrics_say_so(tiny_data, capsys):
    shutil.copytree(tiny_data, "data")
    Path("data/coco/val2017/000002.jpg").write_text("broken")
    next(Path("data/imagenet").rglob("zebra_1.JPEG")).write_text("broken")
    run("train", *tiny("data", "run"))
    said = capsys.readouterr().out
    assert "Left out 1 of the test split's 11" in said
    assert "Left out 1 of the train split's 39" in said
    assert metrics("run")["test/pictures_left_out"] == pytest.approx(1 / 24)
    assert "000002.jpg" in Path("run/report.html").read_text()
    Path("data/coco/val2017/000003.jpg").unlink()
    assert "2 of 51 images cannot be used" in refusal(capsys, "train", *tiny("data", "again"))


def test_a_large_set_is_checked_by_its_ends_and_a_mended_image_returns(tiny_data, monkeypatch):
    monkeypatch.setattr(integrity, "MAX_DECODED", 0)
    monkeypatch.setattr(integrity, "MAX_STAMPED", 0)
    shutil.copytree(tiny_data / "coco", "coco")
    records = read_box_set(Path("coco"), "", None, None).train
    file = Path("coco/train2017/000005.jpg")
    whole = file.read_bytes()
    counts = []
    for content in (whole[:-300], whole):
        file.write_bytes(content)
        counts.append(len(integrity.check_images({"val": records}, Cache("cache"))[0]["val"].records))
    assert counts == [39, 40]


def test_a_label_file_without_its_image_is_named(capsys):
    assert len(lay_out(yolo(LINE) | {"labels/gone.txt": LINE}).train) == 1
    assert "labels/gone.txt is not used" in capsys.readouterr().out


def test_linked_folders_are_followed_once_and_a_test_folder_is_the_test(tiny_data):
    for split in ("train", "test"):
        Path("set", split, "zebra").mkdir(parents=True)
        Path("set", split, "zebra/linked").symlink_to(next(tiny_data.rglob("zebra")))
        Path("set", split, "zebra/circle").symlink_to(Path("set").absolute())
    train, val, test = read_label_set(None, "set", 10, Cache("cache"))
    assert (len(train), val, len(test), test.root.name) == (3, None, 3, "test")


def test_labels_alone_are_never_mixed_with_the_samples_boxes(tiny_data, capsys):
    assert "needs boxes too" in refusal(capsys, "train", f"data.labels={tiny_data}/imagenet")


def test_an_index_is_reused_until_the_set_changes(tiny_data, monkeypatch):
    shutil.copytree(tiny_data / "coco", "coco")
    shutil.copytree(tiny_data / "imagenet/ILSVRC/Data/CLS-LOC/train", "labels")

    def read(cache):
        boxes = read_box_set(Path("coco"), "", None, None, cache).train
        return list(boxes), list(read_class_folders(Path("labels"), cache))

    cache = Cache("cache")
    first = read(cache)
    assert first == read(None)
    with monkeypatch.context() as patch:
        patch.delattr("espalier.data.formats.coco_layouts.read_coco")
        assert read(cache) == first
    Path("labels/zebra/zebra_0.JPEG").unlink()
    file = Path("coco/annotations/instances_train2017.json")
    file.write_text(file.read_text().replace('"dog"', '"fox"'))
    boxes, labels = read(cache)
    assert len(labels) == len(first[1]) - 1
    assert "fox" in {box.label for record in boxes for box in record.boxes}
