"""What `espalier.load` and its model accept, and the options that they refuse because nothing would use them."""

import io
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import espalier
from espalier.errors import UserError
from tests.running import FIXTURES, refusal


def checkpoint(experiment):
    return FIXTURES / "format2" / experiment / "checkpoints/best.ckpt"


def load(experiment, **options):
    return espalier.load(checkpoint(experiment), accelerator="cpu", precision=32, **options)


@pytest.fixture(scope="module")
def detector():
    return load("yolo9000")


@pytest.fixture
def photo():
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(pixels).resize((400, 300)).save("photo.jpg")
    return Path("photo.jpg")


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, io.BytesIO])
def test_the_content_of_a_file_is_that_image(detector, photo, name, form):
    Image.open(photo).save(name)
    content = Path(name).read_bytes()
    expected = detector(name)
    assert expected["objects"]
    assert detector(form(content)) == expected
    assert detector([form(content)]) == [expected]
    assert detector.draw(form(content), expected) == detector.draw(name, expected)


def test_an_open_file_is_that_image(detector, photo):
    with photo.open("rb") as file, tempfile.SpooledTemporaryFile() as upload:
        upload.write(photo.read_bytes())
        assert detector(file) == detector(upload) == detector(photo)
    with photo.open() as file, pytest.raises(UserError, match="mode 'rb'"):
        detector(file)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "NoneType is not an image"),
        (7, "int is not an image"),
        (itertools.count(), "int is not an image"),
        ({"image": "photo.jpg"}, "dict is not an image"),
        ([[[0, 0, 0]]], "list is not an image"),
        (np.array(["photo.jpg"]), "paths as a list"),
        (np.zeros(5000, np.uint8), "encoded file as bytes"),
        (b"not an image", "Cannot read"),
        (b"", "Cannot read"),
    ],
)
def test_other_values_are_refused(detector, value, message):
    with pytest.raises(UserError, match=message):
        detector(value)


def test_only_a_tagger_takes_tags_and_they_must_be_text(detector, photo):
    with pytest.raises(UserError, match="only a tagger"):
        detector(photo, tags=["sky"])
    tagger = load("annotation_fast")
    assert tagger(photo, tags="Sea")["tags"][0] == {"tag": "Sea", "score": 1, "given": True}
    for images, tags in ((photo, [3]), (photo, 3), ([photo] * 3, "sea")):
        with pytest.raises(UserError, match="list of texts"):
            tagger(images, tags=tags)


@pytest.mark.parametrize(
    ("experiment", "options", "message"),
    [
        ("yolo9000", {"leaves": True, "tree_threshold": 0.9}, "tree_threshold would have no effect: leaves"),
        ("yolo9000", {"depth": 2, "tree_threshold": 0.9}, "tree_threshold would have no effect"),
        ("yolo9000", {"nms": "classes", "tree_threshold": 0.9}, "tree_threshold would have no effect: nms"),
        ("yolo9000", {"backbone": {"weights": "other.pt"}}, "come from the checkpoint"),
        ("yolo9000", {"format": "coco"}, "belongs to the command"),
        ("yolo9000", {"run": {"dir": "out"}}, "belongs to the command"),
        ("yolo9000", {"device": "cpu"}, "no setting device.*accelerator"),
        ("annotation_fast", {"tags": "tags.csv"}, "tags go to the call"),
    ],
)
def test_load_refuses_an_option_that_nothing_would_use(experiment, options, message):
    with pytest.raises(UserError, match=message):
        load(experiment, **options)


def test_predict_refuses_them_too(photo, capsys):
    words = ["predict", f"ckpt={checkpoint('yolo9000')}", f"source={photo}"]
    assert "no effect" in refusal(capsys, *words, "leaves=true", "tree_threshold=0.9")
    assert "no effect" in refusal(capsys, *words, "results.defaults.threshold=0.5")
    assert "format=coco" in refusal(capsys, *words, "annotations=instances.json")


@pytest.mark.parametrize(
    ("experiment", "words"),
    [
        ("annotation_fast", "threshold=0.5"),
        ("darknet19", "count=3"),
        ("yolo9000", "precision=16"),
        ("yolo9000", "pictures=false"),
        ("yolo9000", "format=darknet source=photos"),
    ],
)
def test_export_refuses_them_too(capsys, experiment, words):
    assert "no effect" in refusal(capsys, "export", f"ckpt={checkpoint(experiment)}", *words.split())
