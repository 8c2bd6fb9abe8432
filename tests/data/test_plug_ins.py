"""A user's own augmentation and reader, from their own folder."""

import csv
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from espalier.data.augmentation import Augmentation, recolour_batch
from espalier.data.box_sets import BoxSet, read_box_set
from espalier.data.datamodules.joint_batches import TrainBatches
from espalier.data.plug_ins import CustomAugmentation, CustomReader
from espalier.errors import UserError
from espalier.loading.sampling import BatchPlan, Draw
from espalier.records import Box, Record, Records
from espalier.settings.composition import compose
from espalier.training.wiring import read_data
from tests.running import metrics, refusal, run, tiny

USER_CODE = """
import csv

from espalier.data.box_sets import BoxSet
from espalier.records import Box, Record, Records

CALLS = []


class Cutout:
    def __init__(self, size):
        self.size = size

    def __call__(self, pixels, boxes, rng):
        CALLS.append((pixels.shape, len(boxes)))
        y, x = rng.integers(len(pixels) - self.size, size=2)
        pixels[y : y + self.size, x : x + self.size] = 0
        return pixels, boxes


class Forgetful:
    def __call__(self, pixels, boxes, rng):
        return pixels


class CsvReader:
    def __init__(self, name):
        self.name = name

    def __call__(self, place, year):
        if not (place / self.name).is_file():
            return None
        boxes = {}
        for file, label, *corners in csv.reader((place / self.name).read_text().splitlines()):
            boxes.setdefault(file, []).append(Box(label, *map(float, corners)))
        return BoxSet(Records.pack(place, (Record(file, tuple(boxes[file])) for file in boxes)), None, None)
"""
EXPERIMENT = """# @package _global_
defaults:
  - yolo9000

data:
  custom_reader: {_target_: my_plug_ins.CsvReader, name: boxes.csv}
"""
MINE = ["--config-dir", "mine"]
CUTOUT = "data.custom_augmentation={_target_:my_plug_ins.Cutout,size:8}"
READER = "data.custom_reader={_target_:my_plug_ins.CsvReader,name:boxes.csv}"


@pytest.fixture(autouse=True)
def _users_folder(monkeypatch):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/my_plug_ins.py").write_text(USER_CODE)
    Path("mine/experiment/mine.yaml").write_text(EXPERIMENT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_plug_ins", None)


@pytest.fixture
def csv_set(tiny_data):
    """The 40 training scenes of the sample, with their boxes in a table."""
    records = read_box_set(tiny_data / "coco", "", None, None).train
    shutil.copytree(records.root, "set")
    with Path("set/boxes.csv").open("w", newline="") as table:
        csv.writer(table).writerows([record.file, *box[:5]] for record in records for box in record.boxes)
    return records


def batch(augment=None, gpu_recolours=False, seed=0):
    """Of a label-only image, and an image with a dog and a cat."""
    image = Image.new("RGB", (200, 100), "teal")
    image.paste("red", (20, 10, 100, 60))
    image.save("a.png")
    boxes = (Box("dog", 20, 10, 100, 60), Box("cat", 120, 50, 180, 90))
    records = Records.pack(Path(), [Record("a.png", boxes, ("cat",))])
    batches = TrainBatches(
        boxes=records,
        labels=records,
        class_index={"dog": 0, "cat": 1},
        augmentation=Augmentation(jitter=0, flip=0, hue=0.1, saturation=1.5, exposure=1.2),
        fit="stretch",
        max_boxes=30,
        gpu_recolours=gpu_recolours,
        custom_augmentation=augment and CustomAugmentation(augment),
    )
    return batches[BatchPlan(100, [Draw(False, 0, (seed, 0)), Draw(True, 0, (seed, 1))])]


def add_noise(pixels, boxes, rng):
    return pixels // 2 + rng.integers(100, size=pixels.shape, dtype=np.uint8), boxes


def test_an_augmentation_gets_pixels_and_boxes_of_the_input_and_leaves_our_draws_alone():
    arguments = []

    def watch(pixels, boxes, rng):
        arguments.append((pixels.copy(), boxes.copy()))
        rng.random(7)
        return pixels, boxes

    torch.testing.assert_close(batch(watch)[:2], batch()[:2], rtol=0, atol=0)
    (_, no_boxes), (pixels, boxes) = arguments
    assert no_boxes.shape == (0, 4)
    assert (pixels.dtype, pixels.shape, pixels[30, 30].tolist()) == (np.uint8, (100, 100, 3), [255, 0, 0])
    np.testing.assert_allclose(boxes, [[10, 10, 50, 60], [60, 50, 90, 90]])


def test_returned_boxes_are_clipped_and_an_empty_one_drops_its_object():
    def move(pixels, boxes, rng):
        return pixels[::-1], [[30, 30, 30, 80], [-20, 40, 70, 130]] if len(boxes) else []

    targets = batch(move).targets
    assert targets.box_classes.tolist() == [1]
    np.testing.assert_allclose(targets.boxes, [[0, 0.4, 0.7, 1]])


def test_its_draws_follow_from_the_seed_and_cpu_and_gpu_runs_agree():
    on_cpu = batch(add_noise).images
    assert torch.equal(on_cpu, batch(add_noise).images)
    for_gpu = batch(add_noise, gpu_recolours=True)
    assert not torch.equal(for_gpu.images[0], for_gpu.images[1])
    assert not torch.equal(for_gpu.images, batch(add_noise, gpu_recolours=True, seed=1).images)
    assert (recolour_batch(for_gpu.images, for_gpu.colours).float() - on_cpu).abs().mean() < 2


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (lambda pixels, boxes, rng: None, r"the pair \(pixels, boxes\), not None"),
        (lambda pixels, boxes, rng: (pixels / 255, boxes), "uint8 array.*not a float64 array"),
        (lambda pixels, boxes, rng: (pixels[:50], boxes), r"shape \(100, 100, 3\), not .* \(50, 100, 3\)"),
        (lambda pixels, boxes, rng: (Image.fromarray(pixels), boxes), "not an object of the type Image"),
        (lambda pixels, boxes, rng: (pixels, boxes[:1]), r"as many boxes.*\(2, 4\).*return an empty box"),
        (lambda pixels, boxes, rng: (pixels, boxes * np.nan), "not finite"),
        (lambda pixels, boxes, rng: (pixels, "boxes"), "array of numbers"),
    ],
)
def test_a_wrong_return_of_an_augmentation_is_explained(augment, message):
    with pytest.raises(UserError, match=f"data.custom_augmentation.*{message}"):
        batch(augment)


@pytest.mark.parametrize(("experiment", "has_boxes"), [("yolo9000", True), ("darknet19", False), ("annotation", False)])
def test_every_kind_of_training_calls_the_augmentation(tiny_data, experiment, has_boxes):
    run("train", *MINE, *tiny(tiny_data, "run", experiment), CUTOUT, "data.workers=0", "trainer.max_steps=2")
    calls = sys.modules["my_plug_ins"].CALLS
    assert len(calls) >= 16
    assert any(box_count for _, box_count in calls) == has_boxes


def test_eval_needs_no_code_of_an_augmentation(tiny_data):
    run("train", *MINE, *tiny(tiny_data, "run", "darknet19"), CUTOUT, "trainer.max_steps=2")
    shutil.rmtree("mine")
    del sys.modules["my_plug_ins"]
    run("eval", "ckpt=run", "run.dir=again")
    assert metrics("again")["test/top1"] == metrics("run")["test/top1"]


def test_a_wrong_return_stops_training_with_one_clear_message(tiny_data, capsys):
    words = [*tiny(tiny_data, "run", "darknet19"), "data.custom_augmentation={_target_:my_plug_ins.Forgetful}"]
    assert "should return the pair (pixels, boxes)" in refusal(capsys, "train", *MINE, *words, "data.workers=0")


@pytest.mark.parametrize("experiment", ["yolo9000_fast", "annotation_fast"])
def test_an_augmentation_is_refused_with_cached_features(tiny_data, capsys, experiment):
    message = refusal(capsys, "train", *MINE, *tiny(tiny_data, "run", experiment), CUTOUT)
    assert "data.custom_augmentation has no effect" in message


def test_train_eval_and_check_use_the_reader(csv_set, capsys):
    words = [*tiny("set", "run")[1:], "model.tree=none", "trainer.max_steps=2", "data.workers=0"]
    run("train", *MINE, "experiment=mine", *words)
    assert "32 training, 4 validation and 4 test" in capsys.readouterr().out

    assert "--config-dir" in refusal(capsys, "eval", "ckpt=run")
    run("eval", *MINE, "ckpt=run", "run.dir=again")
    assert metrics("again") == metrics("run")

    capsys.readouterr()
    run("check", *MINE, "data.root=set", READER)
    dog_line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("dog "))
    dog_count = sum(box.label == "dog" for record in csv_set for box in record.boxes)
    assert sum(map(int, dog_line.split()[1:])) == dog_count


@pytest.mark.parametrize("experiment", ["annotation", "rcnn_context", "rescore"])
def test_the_other_methods_use_the_reader_too(csv_set, experiment):
    words = [*MINE, f"experiment={experiment}", "data.root=set", READER]
    if experiment == "rescore":
        lines = [
            f"{record.file} 0.9 {box.x1} {box.y1} {box.x2} {box.y2}"
            for record in csv_set
            for box in record.boxes
            if box.label == "dog"
        ]
        Path("dog.txt").write_text("\n".join(lines))
        words.append("data.detections=dog.txt")
    splits = read_data(compose(words)).data.splits
    assert sum(map(len, splits)) == 40
    assert {name for records in splits for name in records.all_classes()} == set(csv_set.classes)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([READER, "data.root=mine"], "data.custom_reader found no set in"),
        ([READER, "data.root=set", "data.box_format=coco"], "data.box_format=coco has no effect"),
        (["data.custom_reader=my_plug_ins.CsvReader", "data.root=set"], "needs a _target_"),
        (["data.custom_reader={_target_:builtins.object}", "data.root=set"], "cannot be called"),
    ],
)
def test_a_wrong_use_of_a_reader_is_explained(csv_set, capsys, words, message):
    assert message in refusal(capsys, "check", *MINE, "experiment=yolo9000", *words)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ([Record("a.jpg")], "BoxSet or None, not an object of the type list"),
        (BoxSet([Record("a.jpg")], None, None), "its train images as Records"),
        (BoxSet(Records.pack(Path(), []), None, None), "no training images"),
        (BoxSet(Records.pack(Path(), [Record("a.jpg", (Box("dog", 0, 0, 0.5, 0.5),))]), None, None), "fractions"),
    ],
)
def test_a_wrong_return_of_a_reader_is_explained(returned, message):
    with pytest.raises(UserError, match=message):
        CustomReader(lambda place, year: returned)(Path(), None)
