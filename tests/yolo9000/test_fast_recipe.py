"""`experiment=yolo9000_fast`, through the commands."""

import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import espalier
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.io.curves import read_curves
from espalier.metrics.coco import coco_scores
from espalier.records import Box, Candidates, Detections, Record, Records
from tests.fixtures import store
from tests.running import FIXTURES, HAS_ONNX, last_weights, metrics, refusal, run, tiny
from yolo9000.cached_maps import FrozenFeatures

CPU = {"accelerator": "cpu", "precision": 32}
COLOURS = {"zorblat": "red", "quux": "blue"}
SMALL = "recipe=sample logger=csv trainer.accelerator=cpu trainer.precision=32 data.size=128 model.neck.width=32"


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """A YOLO set of wide and tall images with small coloured boxes, whose names are not in WordNet."""
    root = tmp_path_factory.mktemp("spots")
    rng = np.random.default_rng(0)
    (root / "data.yaml").write_text(f"train: train/images\nval: val/images\nnames: {list(COLOURS)}")
    for split, count in (("train", 32), ("val", 16)):
        for folder in ("images", "labels"):
            (root / split / folder).mkdir(parents=True)
        for number in range(count):
            size = np.array((160, 96) if number % 2 else (96, 160))
            image = Image.fromarray(rng.integers(90, 160, (*size[::-1], 3), np.uint8))
            lines = []
            for quarter in itertools.product((0, 0.5), repeat=2):
                label, sides = rng.integers(2), rng.integers(12, 28, 2)
                corner = (size * quarter + rng.integers(0, 18, 2)).astype(int)
                ImageDraw.Draw(image).rectangle([*corner, *(corner + sides - 1)], list(COLOURS.values())[label])
                lines.append(" ".join(map(str, [label, *((corner + sides / 2) / size), *(sides / size)])))
            image.save(root / split / f"images/{number}.png")
            (root / split / f"labels/{number}.txt").write_text("\n".join(lines))
    return root


def train(spots, folder, *words):
    run("train", "experiment=yolo9000_fast", f"data.boxes={spots}", f"run.dir={folder}", *SMALL.split(), *words)


@pytest.fixture(scope="module")
def frozen_run(spots, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    train(spots, folder, "model.frozen=true", "trainer.max_steps=150", "trainer.validations=1")
    return folder


def test_boxes_alone_need_no_tree_and_are_learnt_from_cached_features(frozen_run):
    assert metrics(frozen_run)["test/map50"] > 0.8
    assert read_checkpoint(frozen_run).spec["tree"]["parents"] == [-1, -1]


def test_fine_tuning_learns_and_moves_the_backbone(spots, frozen_run):
    turning = ["data.augmentation.vertical_flip=0.5", "data.augmentation.quarter_turns=true"]
    train(spots, "run", "model.frozen=false", "trainer.max_steps=100", "trainer.validations=1", *turning)
    assert metrics("run")["test/map50"] > 0.8
    first_layer = "detector.backbone.model.conv1.0.weight"
    assert not torch.allclose(last_weights("run")[first_layer], last_weights(frozen_run)[first_layer], atol=1e-3)


def test_images_of_several_shapes_get_in_one_batch_what_each_gets_alone(spots, frozen_run):
    model = espalier.load(frozen_run, batch_size=4, **CPU)
    paths = [spots / f"val/images/{number}.png" for number in range(4)]
    for together, path in zip(model(paths), paths, strict=True):
        alone = model(path)["objects"]
        assert alone
        np.testing.assert_allclose(
            [one["box"] for one in together["objects"]], [one["box"] for one in alone], atol=0.11
        )


@pytest.mark.skipif(not HAS_ONNX, reason="needs onnxruntime")
def test_the_graph_takes_any_shape(spots, frozen_run, capsys):
    run("export", f"ckpt={frozen_run}", f"source={spots}/val/images", "run.dir=out")
    assert "onnxruntime agrees with predict" in capsys.readouterr().out
    assert json.loads(Path("out/model.json").read_text())["fit"] == "area"


def test_init_from_takes_the_whole_detector(spots, frozen_run):
    train(
        spots, "run", "model.frozen=true", f"init_from={frozen_run}", "trainer.max_steps=1", "model.optimizer.lr=1e-9"
    )
    assert metrics("run")["test/map50"] == pytest.approx(metrics(frozen_run)["test/map50"], abs=0.05)


def test_a_hierarchy_that_was_asked_for_is_never_dropped(spots, wordnet, capsys):
    words = ["experiment=yolo9000_fast", f"data.boxes={spots}", "recipe=sample", "model.tree=wordnet"]
    assert "not nouns of WordNet" in refusal(capsys, "train", *words)


def test_a_time_limit_shortens_the_schedule_and_the_input(spots, monkeypatch, capsys):
    """On a made-up clock, by which a step takes a second and an image's features take one at 352 pixels."""
    steps = []
    monkeypatch.setattr("espalier.training.deadline.time", SimpleNamespace(monotonic=lambda: len(steps)))
    monkeypatch.setattr("espalier.training.lifecycle.time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr("yolo9000.modules.base.update_average", lambda *_: steps.append(1))
    monkeypatch.setattr(FrozenFeatures, "_seconds_per_image", lambda *_: 1)
    words = ["model.frozen=true", "trainer.max_minutes=1", "trainer.max_steps=5000", "data.size=auto", "data.window=1"]
    train(spots, "run", *words, "model.neck.width=8", "model.neck.fine_width=8")

    said = capsys.readouterr().out
    assert 35 <= len(steps) <= 45
    assert f"shortened from 5,000 to {len(steps)} steps" in said
    assert "the run takes data.size=256" in said  # 48 x (256 / 352) ** 2.5 is the first below 27 seconds
    assert read_checkpoint("run").spec["size"] == 256
    rates = [row["learning_rate"] for row in read_curves(Path("run/metrics.csv")) if "learning_rate" in row]
    assert rates[-1] < 0.01 * 0.006
    run("eval", "ckpt=run", "run.dir=again", "trainer.accelerator=cpu")
    assert metrics("again") == metrics("run")


def test_a_time_limit_is_refused_where_stages_would_overrun_it(tiny_data, capsys):
    words = [*tiny(tiny_data, "run", "annotation"), "trainer.max_minutes=1"]
    assert "cannot shorten the stages" in refusal(capsys, "train", *words)


def test_an_unfinished_run_of_the_recipe_with_anchors_goes_on_as_it_began(tiny_data, capsys):
    shutil.copytree(FIXTURES / "format2/yolo9000_fast", "run")
    Path("run/metrics.json").unlink()
    store.train(tiny_data, "yolo9000_fast", "run")
    assert "model.anchors=1" in capsys.readouterr().out
    assert metrics("run") == pytest.approx(metrics("run") | metrics(FIXTURES / "format2/yolo9000_fast"), abs=1e-3)


def test_perfect_detections_of_a_crowd_score_perfectly():
    corners = np.array([[x, y, x + 8, y + 8] for x in range(0, 200, 10) for y in range(0, 200, 10)], float)
    truth = Records.pack(Path(), [Record("a.jpg", tuple(Box("cell", *box) for box in corners), size=(200, 200))])
    detections = Candidates.join([Detections(corners, np.linspace(1, 0.5, 400), np.zeros(400, int))])
    scores = coco_scores(truth, detections, ["cell"]).metrics
    assert (scores["map"], scores["recall100"]) == pytest.approx((1, 0.25))
