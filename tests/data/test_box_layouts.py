"""What the labelling tools export is found, with its images and its splits."""

import unicodedata
from pathlib import Path

import pytest

from espalier.data.box_sets import read_box_set
from espalier.errors import NoDataError, UserError
from tests.box_files import CVAT, DOG, IMAGE, LINE, NAMES, REGION, boxes, coco, findings, images, read, write, xml

YAML = "names: [cat, dog]\n"
CREATE_ML = {"label": "dog", "coordinates": {"x": 80, "y": 40, "width": 80, "height": 40}}
DECOMPOSED = unicodedata.normalize("NFD", "é")

ONE_IMAGE = {
    "Label Studio COCO": {"result.json": coco("..\\..\\media\\upload\\7\\a.jpg"), "images/a.jpg": IMAGE},
    "Label Studio YOLO": {"classes.txt": NAMES, "notes.json": "{}", "images/a.jpg": IMAGE, "labels/a.txt": LINE},
    "Label Studio JSON": {
        "project-1.json": [
            {"data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"}, "annotations": [{"result": [REGION]}]},
            {"data": {"image": "b.jpg"}, "annotations": [{"was_cancelled": True, "result": []}]},
        ],
        "images/a.jpg": IMAGE,
    },
    "FiftyOne COCO": {"labels.json": coco("a.jpg"), "data/a.jpg": IMAGE},
    "FiftyOne VOC": {"labels/a.xml": xml(), "data/a.jpg": IMAGE},
    "FiftyOne YOLOv4": {"obj.names": NAMES, "images.txt": "data/a.jpg", "data/a.jpg": IMAGE, "data/a.txt": LINE},
    "FiftyOne YOLOv5": {"dataset.yaml": YAML + "val: ./images/val/", "images/val/a.jpg": IMAGE}
    | {"labels/val/a.txt": LINE},
    "CVAT XML": {"annotations.xml": f"<annotations>{CVAT.format('a.jpg', '')}</annotations>", "images/a.jpg": IMAGE},
    "CVAT VOC": {"ImageSets/Main/default.txt": "x/a", "Annotations/x/a.xml": xml(), "JPEGImages/x/a.PNG": IMAGE},
    "CVAT Ultralytics": {"data.yaml": YAML + "path: .\nTrain: Train.txt", "Train.txt": "data/images/Train/a.jpg"}
    | {"images/Train/a.jpg": IMAGE, "labels/Train/a.txt": LINE},
    "labelImg Create ML": {"a.json": [{"image": "a.jpg", "annotations": [CREATE_ML]}], "a.jpg": IMAGE},
    "darknet": {"pets.data": "classes=2\ntrain=/home/me/train.txt\nnames=data/pets.names", "pets.names": NAMES}
    | {"train.txt": "/home/me/JPEGImages/a.jpg", "JPEGImages/a.jpg": IMAGE, "labels/a.txt": LINE},
    "a YAML of any name": {"pets.yaml": YAML + "train: images", "images/a.jpg": IMAGE, "labels/a.txt": LINE},
    "only COCO's val": {"annotations/instances_val2017.json": coco("a.jpg"), "val2017/a.jpg": IMAGE},
    "accents in COCO": {"annotations.json": coco("É.jpg"), f"images/{DECOMPOSED}.JPG": IMAGE},
    "accents in YOLO": {"classes.txt": NAMES, f"{DECOMPOSED}.jpg": IMAGE, "é.txt": LINE},
    "accents in VOC": {"ImageSets/Main/train.txt": "C:\\x\\é.jpg", f"Annotations/{DECOMPOSED}.xml": xml()}
    | {"images/é.jpg": IMAGE},
    "an image called test": {"classes.txt": NAMES, "test.jpg": IMAGE, "test.txt": LINE},
    "XML in batches": {"images/monday/a.jpg": IMAGE, "images/monday/a.xml": xml()},
    "a.jpg.txt": {"classes.txt": NAMES, "a.jpg": IMAGE, "a.jpg.txt": LINE, "README.txt": "2 classes"},
}


@pytest.mark.parametrize("name", ONE_IMAGE)
def test_each_export_gives_the_same_box(name):
    found, said = findings(ONE_IMAGE[name])
    assert (boxes(found.train), found.val, found.test) == ([DOG], None, None)
    assert found.train.path(0).is_file()
    assert said.problems + said.refusals == []


def each_split(make, words=("train", "valid", "test")):
    """Every split has an image called a.jpg."""
    return {name.format(word): content for word in words for name, content in make(word).items()}


THREE_SPLITS = {
    "Roboflow VOC": each_split(lambda _: {"{}/a.jpg": IMAGE, "{}/a.xml": xml()}),
    "Roboflow darknet": each_split(lambda _: {"{}/a.jpg": IMAGE, "{}/a.txt": LINE, "{}/_darknet.labels": NAMES}),
    "Roboflow Create ML": each_split(
        lambda _: {"{}/a.jpg": IMAGE, "{}/_annotations.json": [{"image": "a.jpg", "annotations": [CREATE_ML]}]}
    ),
    "FiftyOne's zoo": each_split(lambda _: {"{}/data/a.jpg": IMAGE, "{}/labels.json": coco("a.jpg")}),
    "CVAT COCO": each_split(
        lambda _: {"images/{}/a.jpg": IMAGE, "annotations/instances_{}.json": coco("a.jpg")},
        ("Train", "Validation", "Test"),
    ),
    "CVAT XML": each_split(lambda _: {"images/{}/a.jpg": IMAGE})
    | {
        "annotations.xml": "<annotations>{}</annotations>".format(
            "".join(CVAT.format("a.jpg", f'subset="{word}"') for word in ("train", "valid", "test"))
        )
    },
    "COCO's names": each_split(
        lambda _: {"{}2017/a.jpg": IMAGE, "annotations/instances_{}2017.json": coco("a.jpg")}, ("train", "val", "test")
    ),
    "another computer": each_split(lambda _: {"{}/images/a.jpg": IMAGE, "{}/labels/a.txt": LINE})
    | {"data.yaml": YAML + "train: D:\\x\\Train\\images\nvalidation: /x/valid/images/\ntest: x/test/images"},
    "labelImg in folders": each_split(lambda _: {"images/{}/a.jpg": IMAGE, "labels/{}/a.txt": LINE})
    | {"classes.txt": NAMES},
    "loose XML with lists": each_split(lambda word: {"{}.txt": f"of_{word}", "of_{}.xml": xml(), "of_{}.jpg": IMAGE}),
}


@pytest.mark.parametrize("name", THREE_SPLITS)
def test_the_users_splits_are_kept(name):
    found, said = findings(THREE_SPLITS[name])
    for word, (image,), part in zip(("train", "val", "test"), images(found), found, strict=False):
        assert word in image.lower()
        assert Path("set", image).is_file()
        assert boxes(part) == [DOG]
    assert said.problems + said.refusals == []


def test_a_missing_split_is_never_replaced_by_another():
    files = {"train/images/a.jpg": IMAGE, "train/labels/a.txt": LINE}
    with pytest.raises(UserError, match="names /x/valid/images"):
        read(files | {"data.yaml": YAML + "train: /x/train/images\nval: /x/valid/images"})
    found, said = findings({"data.yaml": YAML + "train: ../train/images\nval: ../valid/images"})
    assert images(found) == [["train/images/a.jpg"], [], []]
    assert "../valid/images, which is not there" in said.problems[0]


def test_cocos_val_never_takes_the_images_of_train():
    files = {f"annotations/{split}.json": coco("/old/a.jpg", "/old/b.jpg") for split in ("train", "val")}
    with pytest.raises(UserError, match=r"images for .*val\.json are missing"):
        read(files | {"train/a.jpg": IMAGE, "train/b.jpg": IMAGE})


def test_an_image_of_val_is_not_trained_on():
    files = {"images/a.jpg": IMAGE, "labels/a.txt": LINE, "images/val/b.jpg": IMAGE, "labels/val/b.txt": LINE}
    found, said = findings(files | {"data.yaml": YAML + "train: images\nval: images/val"})
    assert images(found) == [["images/a.jpg"], [], ["images/val/b.jpg"]]
    assert "b.jpg is listed in train and in val" in said.problems[0]


def test_each_folder_is_read_by_its_own_classes():
    files = {"classes.txt": NAMES, "a.jpg": IMAGE, "a.txt": LINE}
    found = read(files | {"later/classes.txt": "dog\ncat", "later/b.jpg": IMAGE, "later/b.txt": LINE})
    assert [box[0] for box in boxes(found.train)] == ["dog", "cat"]


def test_names_that_look_the_same_are_one_class():
    names = {"a": "café noir", "b": f"caf{DECOMPOSED} noir", "c": "café\N{NO-BREAK SPACE}noir"}
    found = read({f"{stem}.xml": xml(name=name) for stem, name in names.items()})
    assert [box[0] for box in boxes(found.train)] == ["café noir"] * 3


def test_labels_that_are_reached_through_a_link_are_not_left_over():
    Path("link").symlink_to("set")
    _, said = findings(YOLO | {"data.yaml": f"{YAML}train: {Path('link').absolute()}/train/images"})
    assert said.notes == []


def test_a_converted_copy_does_not_displace_the_set():
    files = {"ImageSets/Main/train.txt": "a", "Annotations/a.xml": xml(), "JPEGImages/a.jpg": IMAGE}
    assert read(files | {"converted.json": coco("a.jpg")}).protocol == "voc"


YOLO = {"data.yaml": YAML + "train: train/images", "train/images/a.jpg": IMAGE, "train/labels/a.txt": LINE}


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        (YOLO | {"test/images/b.jpg": IMAGE, "test/labels/b.txt": LINE}, "test/labels/b.txt is not used"),
        (YOLO | {"train/images/a.txt": LINE}, "train/images/a.txt is not used"),
        (YOLO | {"train/images/b.jpg": IMAGE, "train/images/c.jpg": IMAGE}, "2 of 3 images have no label file"),
        ({"annotations.json": coco("a.jpg"), "batch2.json": coco("b.jpg"), "a.jpg": IMAGE}, "also has batch2.json"),
        ({"annotations.json": coco("a.jpg", "a.jpg"), "a.jpg": IMAGE}, "lists a.jpg more than once"),
        ({"a.xml": xml(), "a.jpg": IMAGE, "old/a.xml": xml()}, "old/a.xml is not used"),
        ({"a.xml": xml(), "a.jpg": IMAGE, "b.xml": xml()}, "b.xml has no image"),
        ({"a.xml": xml(), "a.jpg": IMAGE, "b.txt": LINE, "b.jpg": IMAGE}, "YOLO labels in place of XML"),
        ({"a.xml": xml(), "a.jpg": IMAGE, "b.xml": xml(name="Dog"), "b.jpg": IMAGE}, "the classes Dog and dog"),
    ],
)
def test_what_is_passed_over_is_named(files, problem):
    _, said = findings(files)
    assert problem in said.problems[0]
    assert not said.refusals


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (YOLO | {"train/images/b.webp.jpg": IMAGE, "train/labels/b.txt": LINE}, "b.txt matches no image"),
        (YOLO | {"train/images/b.jpg": IMAGE, "train/images/b.xml": xml()}, "has its boxes in b.xml"),
        ({"classes.txt": NAMES, "train/a.jpg": IMAGE, "train/a.txt": LINE, "val/b.jpg": IMAGE}, "for the val part"),
        (YOLO | {"data.yaml": YAML + "train: train\nval: val", "val/b.jpg": IMAGE}, "val: no image has a label file"),
        (YOLO | {"data.yaml": "nc: 2\nnames: [cat dog]\ntrain: train"}, "nc is 2, but there are 1 names"),
        (YOLO | {"data.yaml": YAML + "train: train\ntrain: more"}, "line 3: train is given twice"),
        (YOLO | {"train/labels/classes.txt": "dog\ncat"}, "give dog, cat different numbers"),
        ({"one.json": coco("a.jpg"), "two.json": coco("b.jpg")}, "several COCO files: one.json, two.json"),
    ],
)
def test_what_has_two_readings_is_refused(files, message):
    with pytest.raises(UserError, match=message):
        read(files)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", {"shapes": [{"shape_type": "rectangle"}]}, "LabelMe"),
        ("_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n", "table of boxes"),
        ("_annotations.txt", "a.jpg 1,2,30,40,0\n", "Keras YOLO"),
        ("a.txt", "Car" + " 0.00" * 14, "KITTI"),
        ("a.txt", LINE, "nothing names their classes"),
        ("annotations.xml", '<annotations><track id="0"/></annotations>', "CVAT's tracks"),
    ],
)
def test_another_format_is_named_and_never_passes_for_class_folders(name, content, message):
    with pytest.raises(UserError, match=message) as refusal:
        read({"train/a.jpg": IMAGE, "valid/b.jpg": IMAGE, f"train/{name}": content})
    assert not isinstance(refusal.value, NoDataError)


def test_class_folders_and_tag_tables_are_no_box_set():
    write({"cat/a.jpg": IMAGE, "cat/a.txt": "A cat.", "dog/b.jpg": IMAGE, "tags.csv": "file,tags\na.jpg,box"})
    with pytest.raises(NoDataError):
        read_box_set(Path("set"), "data.root", None, None)


@pytest.mark.parametrize(("name", "sizes"), [("aquarium", [448, 127, 63]), ("bccd", [205, 87, 72])])
def test_real_downloads_are_read_as_they_are(shared, capsys, name, sizes):
    found = read_box_set(shared / "own-data" / name, "data.root", None, None)
    assert list(map(len, found[:3])) == sizes
    assert capsys.readouterr().out == ""


def test_an_empty_list_of_a_split_is_named(capsys):
    box_set = read({"a.jpg": IMAGE, "a.txt": LINE, "classes.txt": NAMES, "val.txt": ""})
    assert images(box_set) == [["a.jpg"], [], []]
    assert "val.txt is empty" in capsys.readouterr().out
