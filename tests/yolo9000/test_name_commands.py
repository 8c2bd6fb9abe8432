"""`add_classes` and name-only nodes, through the commands. The text-image model is random, so no label is checked."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import espalier
from espalier.backbones import siglip
from espalier.checkpoints.checkpoint import read_checkpoint
from tests.running import HAS_ONNX, metrics, refusal, run, tiny
from yolo9000.modules import detector, naming

CPU = {"accelerator": "cpu", "precision": 32}
MORE = "dog: [pug, corgi]\nbird: [finch]\nokapi:\n"
NEW = {"pug", "corgi", "finch", "okapi"}


@pytest.fixture(scope="module")
def boxes_only(tiny_data, tmp_path_factory):
    """Runs on boxes alone, with a tree and without."""
    folders = {}
    for kind, words in {"tree": [], "flat": ["model.tree=none"]}.items():
        folders[kind] = tmp_path_factory.mktemp(kind)
        run("train", *fast(tiny_data, folders[kind]), "data.labels=none", *words)
    return folders


def fast(root, folder):
    return [*tiny(root, folder, "yolo9000_fast"), "backbone=resnet18", "data.workers=0", "trainer.validations=1"]


@pytest.fixture
def more(tiny_siglip):
    Path("more.yaml").write_text(MORE)
    return {"add_classes": Path("more.yaml"), "text_model": tiny_siglip}


@pytest.fixture
def photo(tiny_data):
    return tiny_data / "coco/val2017/000001.jpg"


def words_of(options):
    return [f"{key}={value}" for key, value in options.items()]


@pytest.mark.parametrize("kind", ["tree", "flat", "anchors"])
def test_old_classes_keep_their_boxes_and_scores(boxes_only, trained, kind, more, photo):
    model = espalier.load(boxes_only.get(kind, trained), threshold=0.001, **CPU)

    def of_old_classes(objects):
        return sorted((one["label"], one["box"], one["score"]) for one in objects if one["label"] not in NEW)

    before = model(photo, nms="classes")["objects"]
    after = model(photo, nms="classes", **more)["objects"]
    assert of_old_classes(after) == of_old_classes(before) != []
    assert {one["label"] for one in after} & NEW
    assert model(photo, nms="classes")["objects"] == before

    # At this threshold, a box has no score to spare for a breed.
    scores = [one["score"] for one in model(photo, nms="objects")["objects"]]
    for descent in ({"tree_threshold": 0.01}, {"leaves": True}):
        usual = {"nms": "objects", "threshold": float(np.median(scores))} | ({} if kind == "flat" else descent)
        before, after = (model(photo, **usual, **options)["objects"] for options in ({}, more))
        for old in before:
            assert any(new["box"] == old["box"] and new["path"][: len(old["path"])] == old["path"] for new in after)
    for new in after:
        assert np.all(np.diff([step["probability"] for step in new["path"]]) <= 0)


@pytest.mark.skipif(not HAS_ONNX, reason="needs onnxruntime")
@pytest.mark.parametrize("kind", ["tree", "flat"])
def test_an_export_holds_the_added_classes(boxes_only, kind, more):
    run("export", f"ckpt={boxes_only[kind]}", "run.dir=out", "threshold=0.03", *words_of(more))  # it checks itself
    assert set(json.loads(Path("out/model.json").read_text())["labels"]) >= NEW


def test_eval_scores_added_classes_apart_from_label_only_ones(boxes_only, tiny_data, tiny_siglip):
    words = [f"ckpt={boxes_only['flat']}", f"data.labels={tiny_data}/imagenet", f"model.text_model={tiny_siglip}"]
    run("eval", *words, f"add_classes={tiny_data}/sample.tree", "run.dir=out")
    assert 0 <= metrics("out")["test/map50_name_only"] <= 1
    assert "test/map50_label_only" not in metrics("out")
    assert metrics("out")["test/map50"] == pytest.approx(metrics(boxes_only["flat"])["test/map50"])


def test_result_files_number_added_classes_after_the_old_ones(boxes_only, more, photo):
    for folder, options in {"before": {}, "after": more}.items():
        words = [f"source={photo}", "format=coco", "max_detections=9999", f"run.dir={folder}"]
        run("predict", f"ckpt={boxes_only['tree']}", *words, *words_of(options))
    before, after = (json.loads(Path(folder, "results.json").read_text()) for folder in ("before", "after"))
    highest = max(result["category_id"] for result in before)
    assert [result for result in after if result["category_id"] <= highest] == before != after


def test_a_run_stores_its_name_only_classes_and_needs_no_text_model_afterwards(
    tiny_data, tiny_siglip, photo, monkeypatch
):
    shutil.copytree(tiny_siglip, "siglip")
    shutil.copytree(tiny_data / "coco", "coco")
    file = Path("coco/annotations/instances_val2017.json")
    file.write_text(file.read_text().replace('"bird"', '"manx"'))  # a class that only test images have
    run("tree", f"{tiny_data}/sample.tree", "out=tree.csv")
    Path("tree.csv").write_text(Path("tree.csv").read_text() + "manx,cat\n")
    words = ["data.boxes=coco", "model.tree=tree.csv", "model.text_model=siglip", "trainer.max_minutes=5"]
    run("train", *fast(tiny_data, "run"), *words)
    assert {"test/map50", "test/map50_label_only", "test/map50_name_only"} <= metrics("run").keys()

    shutil.rmtree("siglip")
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("empty").absolute()))
    monkeypatch.setattr(siglip, "has_transformers", lambda: False)
    run("eval", "ckpt=run", "run.dir=again")
    assert metrics("again")["test/map50_name_only"] == metrics("run")["test/map50_name_only"]
    objects = espalier.load("run", **CPU)(photo, classes=["manx"], threshold=1e-6)["objects"]
    assert {one["label"] for one in objects} == {"manx"}


def test_a_second_round_trains_on_the_teachers_boxes(boxes_only, tiny_data, tiny_siglip):
    seen = []
    step = detector.Yolo9000.training_step

    def watched_step(method, batch, index):
        seen.extend(method.data.classes[index] for index in batch.targets.box_classes)
        return step(method, batch, index)

    words = [f"model.teacher={boxes_only['tree']}", f"model.text_model={tiny_siglip}", "data.labels_per_box=2"]
    with mock.patch.object(detector.Yolo9000, "training_step", watched_step):
        run("train", *fast(tiny_data, "run"), *words)
    checkpoint = read_checkpoint("run")
    # Of the sample's label-only classes, only the cat lies below no class with boxes.
    assert {boxes[0][0] for boxes in checkpoint.results["pseudo_boxes"].values()} == {"cat"}
    assert set(seen) - set(checkpoint.spec["box_classes"]) == {"cat"}


def test_without_the_extra_a_run_says_what_it_can_never_predict(tiny_data, monkeypatch, capsys):
    monkeypatch.setattr(naming, "has_transformers", lambda: False)
    run("train", *fast(tiny_data, "run"), "data.labels=none", "model.text_model=some/model", "trainer.max_steps=1")
    said = capsys.readouterr().out
    assert "can never be predicted" in said
    assert "espalier-vision[names]" in said


def test_a_classifier_refuses_added_classes(tiny_data, capsys):
    run("train", *tiny(tiny_data, "run", "darknet19"), "trainer.max_steps=1", "trainer.validations=1")
    assert "only a YOLO9000 detector" in refusal(capsys, "eval", "ckpt=run", "add_classes=[okapi]")
