"""Each plug-in of docs/extending.md, from a folder of the user's own."""

import csv
import json
import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import espalier
from espalier.data.box_sets import read_box_set
from espalier.errors import UserError
from espalier.io.curves import read_curves
from tests.running import CHECKOUT, HAS_ONNX, command, metrics, refusal, run, run_process, tiny

GUIDE = (CHECKOUT / "docs/extending.md").read_text()
BASE_EXPERIMENT = {"yolo9000": "yolo9000", "aerial": "yolo9000", "table": "yolo9000", "smoothed": "annotation"}


@pytest.fixture(autouse=True)
def _own_folder(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for text, place in re.findall(r"```\w+\n((?:# @package _global_\n)?# (mine/\S+)\n.*?)```", GUIDE, re.DOTALL):
        Path(place).parent.mkdir(parents=True, exist_ok=True)
        Path(place).write_text(text)


def follow(marker, root):
    """Run the guide's commands that hold `marker`. Training is cut short."""
    lines = [line for line in GUIDE.splitlines() if line.startswith("espalier ") and marker in line]
    assert lines
    for line in lines:
        verb, flag, folder, first, *words = shlex.split(line.replace("/datasets", str(root)))[1:]
        short = []
        if experiment := BASE_EXPERIMENT.get(first.removeprefix("experiment=")):
            short = tiny(root, "runs/short", experiment)[1:]
        if "backbone=patches" in words:
            short = [word for word in short if not word.startswith("backbone.")]
        if HAS_ONNX or "onnx" not in line:
            run(verb, flag, folder, first, *(short or ["logger=csv"] * (verb == "train")), *words)


def test_a_backbone_trains_predicts_and_exports(tiny_data, capsys):
    follow("runs/patches", tiny_data)
    assert len(json.loads(Path("runs/patches-predictions/predictions.json").read_text())) == 11
    assert Path("runs/patches-onnx/model.onnx").exists() == HAS_ONNX

    source = f"source={tiny_data}/coco/val2017"
    assert "--config-dir" in refusal(capsys, "predict", "ckpt=runs/patches", source)
    with pytest.raises(UserError, match="not part of Espalier"):
        espalier.load("runs/patches")
    assert "dog" in espalier.load("runs/patches", config_dir="mine").labels
    # A new process has not imported the module yet.
    run_process("eval", "--config-dir", "mine", "ckpt=runs/patches", "run.dir=again")
    assert metrics("again") == pytest.approx(metrics("runs/patches"))


def test_a_loss_replaces_the_terms_and_is_not_needed_afterwards(tiny_data):
    follow("runs/smoothed", tiny_data)
    row = read_curves(Path("runs/smoothed/metrics.csv"))[0]
    assert "loss/tags" not in row
    assert row["loss/smoothed"] == row["loss/total"]
    run("eval", "ckpt=runs/smoothed", "run.dir=again")
    assert metrics("again")["test/f1"] == metrics("runs/smoothed")["test/f1"]


def test_an_augmentation_changes_what_is_learnt(tiny_data):
    follow("runs/aerial", tiny_data)
    run("train", *tiny(tiny_data, "plain"))
    with_it, without = (read_curves(Path(folder, "metrics.csv"))[0] for folder in ("runs/aerial", "plain"))
    assert with_it["loss/total"] != without["loss/total"]

    pixels = np.zeros((10, 20, 3), np.uint8)
    pixels[1:4, 5:9] = 255
    flip = sys.modules["upside_down"].UpsideDown(chance=1)
    flipped, boxes = flip(pixels, np.array([[5.0, 1, 9, 4]]), np.random.default_rng(0))
    x1, y1, x2, y2 = boxes[0].astype(int)
    assert flipped[y1:y2, x1:x2].sum() == pixels.sum()


def test_a_callback_sees_each_validation(tiny_data):
    follow("KeepScores", tiny_data)
    scores = [row["val/score"] for row in read_curves(Path("runs/short/metrics.csv")) if "val/score" in row]
    assert np.loadtxt("scores.txt", ndmin=2)[:, 1] == pytest.approx(scores, abs=1e-5)


def test_a_reader_serves_training_and_eval(tiny_data):
    records = read_box_set(tiny_data / "coco", "data.boxes", "coco", None).train
    Path("images").symlink_to(records.root)
    with open("boxes.csv", "w", newline="") as file:
        rows = [(f"images/{record.file}", *box[:5]) for record in records for box in record.boxes]
        csv.writer(file).writerows([("image", "label", "x1", "y1", "x2", "y2"), *rows])
    follow("runs/table", tiny_data)
    assert metrics("runs/table-scored") == pytest.approx(metrics("runs/table"))

    run("eval", "ckpt=runs/table", "data.custom_reader=null", f"data.boxes={tiny_data}/coco", "run.dir=on-coco")
    assert "test/map50" in metrics("on-coco")


def test_a_method_trains_predicts_and_exports(tiny_data):
    follow("runs/baseline", tiny_data)
    predictions = json.loads(Path("runs/baseline-tags/predictions.json").read_text())
    exported = json.loads(Path("runs/baseline-json/tags.json").read_text())
    assert Counter(len(prediction["tags"]) for prediction in predictions) == {2: 11}
    assert predictions[0]["tags"] == exported[:2]
    assert metrics("runs/baseline")["test/precision"] > 0.1

    model = espalier.load("runs/baseline", config_dir="mine")
    assert model(np.zeros((8, 8, 3), np.uint8), count=1)["tags"] == exported[:1]


@pytest.mark.parametrize("experiment", ["smoothed", "baseline"])
def test_an_experiment_without_its_package_line_is_refused(experiment, capsys):
    file = Path(f"mine/experiment/{experiment}.yaml")
    file.write_text(file.read_text().replace("# @package _global_\n", ""))
    assert "# @package _global_" in refusal(capsys, "train", "--config-dir", "mine", f"experiment={experiment}")


def test_a_mistake_inside_a_loader_worker_ends_the_run(tiny_data):
    Path("mine/only_pixels.py").write_text("def make():\n    return lambda pixels, boxes, rng: pixels\n")
    words = [*tiny(tiny_data, "run"), "data.custom_augmentation={_target_:only_pixels.make}"]
    done = subprocess.run(command("train", "--config-dir", "mine", *words), capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert "custom_augmentation" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_augmentation_that_would_never_run_is_refused(capsys):
    file = Path("mine/experiment/aerial.yaml")
    file.write_text(file.read_text().replace("yolo9000", "annotation_fast"))
    assert "has no effect" in refusal(capsys, "train", "--config-dir", "mine", "experiment=aerial")


@pytest.mark.parametrize(
    ("word", "message"), [("+backbone.chanels=8", "chanels"), ("backbone.weights=pretrained", "has no load_weights")]
)
def test_a_mistake_in_a_plug_ins_settings_is_named(tiny_data, capsys, word, message):
    words = [word for word in tiny(tiny_data, "run") if not word.startswith("backbone.")]
    assert message in refusal(capsys, "train", "--config-dir", "mine", *words, "backbone=patches", word)
