import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from espalier.data.augmentation import Cropping
from espalier.data.tag_sets import read_tag_set
from espalier.errors import UserError
from espalier.io.tables import read_table, write_table
from espalier.loading.tag_tables import plain_tag, read_tag_table
from espalier.vision.image_index import ImageIndex

IMAGES = ImageIndex(["a.jpg", "más/b c.PNG", "d.jpg"])
CLEAN = {"a.jpg": ["sky", "polar bear"], "más/b c.PNG": ["sea"]}


def table(text, known=()):
    path = Path("tags.csv")
    path.write_bytes(text.encode())
    tags_by_name = read_tag_table(path, IMAGES, known)
    return {IMAGES.find(name, path): list(map(plain_tag, tags)) for name, tags in tags_by_name.items() if tags}


@pytest.mark.parametrize(
    "text",
    [
        "picture,tags\na,sky;polar bear\nb c,sea",
        "Picture,Words\na.jpg,sky;polar bear\nb c.png,sea",
        "file,tags\na.jpg,sky;polar bear\nmás/b c.PNG,sea\nd.jpg,\n",
        'a.jpg,"sky, polar bear"\nb c.png,sea',
        "\ufeffMy photos\r\n\r\nFile Name;Tags\r\nA.JPG;Sky,Polar  Bear\r\n;\r\nmás\\b c.PNG;SEA\r\n",
        "tags\tdate\timage\nsky|polar bear\t2020\ta\nsea\t2021\tb c\n",
        "image,tags\na.jpg,sky,polar bear,Sky\n/home/me/ma\u0301s/b c.png,sea,,\n",
        "image,tag,score\na.jpg,sky,1\nb c.png,sea,0.5\na.jpg,polar bear,1\n",
        "image,tag1,tag2\n./a.jpg,sky,polar bear\nb c.png,sea,\n",
        "name,sky,polar bear,sea\na.jpg,1,TRUE,0\nb c.png,0,,x\nd.jpg,0,0,0\n",
        ",file,labels\n0,a.jpg,\"['sky', 'polar bear']\"\n1,b c.png,['sea']\n2,d.jpg,[]\n",
        "file,tags,date\n# a note\na,sky;polar bear,2020\nb c,sea,2021\n",
        "file,tags\na.jpg,['sky' 'polar bear']\nb c.png,{'sea'}\nb c.png,{'sea'}\n",
        "sep=;\nfile;keywords\na.jpg;sky;polar bear\nb c.png;sea\n",
    ],
)
def test_tables_as_people_save_them(text):
    assert table(text) == CLEAN


def test_row_numbers_are_not_taken_for_names_and_no_row_is_lost():
    path = Path("tags.csv")
    index = ImageIndex(["1.jpg", "2.jpg"])
    for text, expected in {
        "id,file,tags\n1,2.jpg,sea\n2,1.jpg,sky": {"2.jpg": ["sea"], "1.jpg": ["sky"]},
        "id,image,tags\n1,2,sea\n2,1,sky": {"2": ["sea"], "1": ["sky"]},
        "id,picture,tags\n1,2,sea\n2,1,sky": {"2": ["sea"], "1": ["sky"]},
        "file,tags,date\nz,sun,2019\n1,sea,2020": {"z": ["sun"], "1": ["sea"]},
        "file,class1,class2\n1.jpg,1,0": {"1.jpg": ["class1"]},
    }.items():
        path.write_text(text)
        assert read_tag_table(path, index) == expected


def test_spaces_are_settled_by_the_models_tags_or_else_refused():
    assert table("a.jpg,sky sea\nd.jpg,polar bear", {"sky", "sea", "polar bear"}) == {
        "a.jpg": ["sky", "sea"],
        "d.jpg": ["polar bear"],
    }
    with pytest.raises(UserError, match="one tag or several"):
        table("a.jpg,sky sea\na.jpg,sky sea")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,tags\n", "names no image"),
        ("file,author,words\na.jpg,me,sky", "which column"),
        ("file,sea,sky,category\na.jpg,1,0,good", "which column"),
        ("a.jpg,sky\n,sea", "line 2"),
        ('a.jpg,"sky\nd.jpg,sea', "quotation mark"),
    ],
)
def test_unclear_tables_are_refused(text, message):
    with pytest.raises(UserError, match=message):
        table(text)


def test_a_name_that_fits_two_images_is_refused():
    index = ImageIndex(["x/a.jpg", "y/a.jpg"])
    assert index.find("y/a", Path("t.csv")) == "y/a.jpg"
    with pytest.raises(UserError, match="more of its path"):
        index.find("a.jpg", Path("t.csv"))


@given(st.lists(st.text('=+-@",;\tab é', min_size=1).map(str.strip).filter(bool), min_size=2, max_size=4))
def test_written_cells_are_never_formulas_and_read_back(cells):
    write_table(Path("out.csv"), [cells])
    (written,) = csv.reader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert not any(cell.startswith(tuple("=+-@\t")) for cell in written)
    assert read_table(Path("out.csv"), lambda row: True)[0].cells == cells


def test_corel5ks_three_forms_give_the_same_tags(shared):
    forms = [None, shared / "reference/corel5k-labels/json", shared / "reference/corel5k-labels/hvecs"]
    mat, *others = ([list(split) for split in read_tag_set(shared / "data", None, form, None)[:2]] for form in forms)
    assert list(map(len, mat)) == [4500, 499]
    assert mat[0][0][::2] == ("1000/1000.jpeg", ("city", "mountain", "sky", "sun"))
    assert len({tag for record in mat[0] for tag in record.labels}) == 260

    def tagged(records):
        return [record for record in records if record.labels]

    for other in others:
        assert list(map(tagged, other)) == list(map(tagged, mat))


def test_damaged_corel_labels_are_named(shared):
    shutil.copytree(shared / "reference/corel5k-labels/hvecs", "labels", copy_function=shutil.copyfile)
    Path("labels").chmod(0o700)
    file = Path("labels/corel5k_train_annot.hvecs")
    for length, message in ((522 * 100, "has 100 rows"), (1000, "damaged"), (0, "damaged")):
        file.write_bytes(file.read_bytes()[:length])
        with pytest.raises(UserError, match=message):
            read_tag_set(shared / "data", None, Path("labels"), None)


@pytest.mark.parametrize(("kind", "counts"), [("coco", [40, 11]), ("voc", [26, 7])])
def test_object_classes_serve_as_tags(tiny_data, kind, counts):
    tag_set = read_tag_set(tiny_data, kind, None, None)
    assert [len(tag_set.train) + len(tag_set.val or ()), len(tag_set.test)] == counts
    assert {"dog", "boat"} < set(tag_set.train.classes)
    assert all(record.labels and len(set(record.labels)) == len(record.labels) for record in tag_set.train)


def test_a_whole_crop_is_the_image_or_its_mirror():
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
    for flip, expected in ((0, pixels), (1, pixels[:, ::-1])):
        cropped = Cropping(sides=(1, 1), aspect=None, rotation=0, flip=flip)(pixels, 32, rng)
        np.testing.assert_array_equal(cropped, expected)
