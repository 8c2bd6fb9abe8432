"""ImageNet's official archives, in the ways that people unpack them, and folders that are not classes."""

import io
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from espalier.data.formats import class_folders
from espalier.data.formats.imagenet import is_imagenet, read_imagenet_folder
from espalier.errors import UserError
from espalier.io.cache import Cache
from espalier.records import Box

CLASSES = ["n01440764", "n02084071"]
VAL = {"ILSVRC2012_val_00000001": CLASSES[1], "ILSVRC2012_val_00000002": CLASSES[0]}


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def write_train(folder, form):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for label in CLASSES:
        names = [f"{label}_{number}.JPEG" for number in (1, 2)]
        if form == "archives":
            with tarfile.open(f"{folder}/{label}.tar", "w") as archive:
                for name in names:
                    archive.addfile(tarfile.TarInfo(name), io.BytesIO())
            continue
        for name in names:
            write(f"{folder}/{label}/{name}" if form == "folders" else f"{folder}/{name}")


def write_val(folder):
    for name in VAL:
        write(f"{folder}/{name}.JPEG")


def write_boxes(folder):
    corners = "<xmin>0</xmin><ymin>5</ymin><xmax>99</xmax><ymax>49</ymax>"
    for name, label in VAL.items():
        body = f"<object><name>{label}</name><bndbox>{corners}</bndbox></object>"
        write(f"{folder}/val/{name}.xml", f"<annotation>{body}</annotation>")


def write_devkit(folder):
    """Its class numbers are not in the order of the ids."""
    data = f"{folder}/ILSVRC2012_devkit_t12/data"
    write(f"{data}/ILSVRC2012_validation_ground_truth.txt", "1\n2\n")
    synsets = np.array([(1, CLASSES[1]), (2, CLASSES[0])], [("ILSVRC2012_ID", object), ("WNID", object)])
    savemat(f"{data}/meta.mat", {"synsets": synsets[:, None]})


def labels(records):
    return {Path(record.file).stem: record.labels[0] for record in records}


@pytest.mark.parametrize("form", ["archives", "folders", "loose"])
@pytest.mark.parametrize(
    ("train", "val"),
    [("ILSVRC2012_img_train", "ILSVRC2012_img_val"), ("train", "val"), (".", "."), ("winter21_whole", "val")],
)
@pytest.mark.parametrize("write_labels", [write_boxes, write_devkit])
def test_the_official_archives_are_read_as_they_unpack(form, train, val, write_labels):
    write_train(f"imagenet/{train}", form)
    write_val(f"imagenet/{val}")
    write_labels("imagenet")
    before = sorted(Path("imagenet").rglob("*"))

    found = read_imagenet_folder(Path("imagenet"), Cache("cache"))
    assert labels(found[0]) == {f"{label}_{number}": label for label in CLASSES for number in (1, 2)}
    assert all(found[0].path(row).is_file() for row in range(4))
    assert labels(found[1]) == VAL
    assert found[1][0].boxes == ((Box(CLASSES[1], 0, 5, 100, 50),) if write_labels is write_boxes else ())
    assert sorted(Path("imagenet").rglob("*")) == before


@pytest.mark.parametrize("named", ["sets", "sets/ILSVRC2012_img_train"])
def test_the_archives_need_no_folder_called_imagenet(named):
    write_train("sets/ILSVRC2012_img_train", "folders")
    write_val("sets/ILSVRC2012_img_val")
    write_devkit("sets")
    assert is_imagenet(Path(named))
    assert labels(read_imagenet_folder(Path(named))[1]) == VAL


@pytest.mark.parametrize("named", ["", "ILSVRC", "ILSVRC/Data", "ILSVRC/Data/CLS-LOC"])
def test_any_folder_of_kaggles_layout_may_be_named(tiny_data, named):
    train, val, _ = read_imagenet_folder(tiny_data / "imagenet" / named)
    assert (len(train.classes), len(val.box_classes())) == (13, 13)


def test_validation_images_without_labels_are_not_dropped_in_silence():
    write_train("imagenet/train", "folders")
    write_val("imagenet/val")
    with pytest.raises(UserError, match=r"have no labels.*ILSVRC2012_bbox_val_v3"):
        read_imagenet_folder(Path("imagenet"))


def test_archives_that_would_fill_the_disk_are_not_unpacked(monkeypatch):
    write_train("imagenet", "archives")
    monkeypatch.setattr(Cache, "free_bytes", lambda cache: 1000)
    with pytest.raises(UserError, match=r"Unpacking.*cache\.dir"):
        read_imagenet_folder(Path("imagenet"), Cache("cache"))
    assert not list(Path("cache").rglob("*.JPEG"))


def test_a_set_that_is_half_unpacked_is_refused():
    write_train("imagenet", "archives")
    write(f"imagenet/{CLASSES[0]}/{CLASSES[0]}_1.JPEG")
    with pytest.raises(UserError, match="only in part"):
        read_imagenet_folder(Path("imagenet"))


@pytest.mark.parametrize("folders", [["train", "test"], ["Train", "valid", "more"], ["images"]])
def test_splits_are_not_classes(folders):
    for folder in folders:
        write(f"set/{folder}/a.jpg")
    with pytest.raises(UserError, match="not names of classes"):
        read_imagenet_folder(Path("set"))


def test_a_listing_is_cached_where_the_disk_counts_no_links(monkeypatch):
    write_train("set", "folders")
    real_stat, real_listing, listed = Path.stat, class_folders.images_below, []

    def stat(path, **options):
        facts = real_stat(path, **options)
        return os.stat_result((*facts[:3], 1, *facts[4:]))

    monkeypatch.setattr(Path, "stat", stat)
    monkeypatch.setattr(class_folders, "MANY_CLASSES", 2)
    monkeypatch.setattr(class_folders, "images_below", lambda folder: listed.append(folder) or real_listing(folder))

    def count_images():
        return len(class_folders.read_class_folders(Path("set"), Cache("cache")))

    assert [count_images(), count_images()] == [4, 4]
    assert len(listed) == 2
    write(f"set/{CLASSES[0]}/more/a.JPEG")
    assert count_images() == 5
    write(f"set/{CLASSES[0]}/more/b.JPEG")  # this changes no class folder's stamp
    assert count_images() == 6
