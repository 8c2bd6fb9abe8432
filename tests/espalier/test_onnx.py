"""An exported model gives what the predictor gives, when it is fed as the manual says, and reveals no path."""

import json
import re
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import espalier
from espalier.vision.images import read_image
from tests.running import CHECKOUT, FIXTURES, HAS_ONNX, refusal, run, tiny
from yolo9000.postprocess import select_candidates

CPU = {"accelerator": "cpu", "precision": 32}
pytestmark = pytest.mark.skipif(not HAS_ONNX, reason="needs onnxruntime")


def stored(experiment):
    """A copy, in a folder whose name must not leak."""
    Path("secret-folder").mkdir()
    return shutil.copy(FIXTURES / "format2" / experiment / "checkpoints/best.ckpt", Path("secret-folder").resolve())


def export(checkpoint, *words):
    import onnxruntime

    run("export", f"ckpt={checkpoint}", "run.dir=out", *words)
    assert_no_paths("out")
    return onnxruntime.InferenceSession("out/model.onnx"), json.loads(Path("out/model.json").read_text())


def assert_no_paths(folder):
    """`/datasets` was the data.root of the stored runs."""
    paths = ["secret-folder", "/datasets", "site-packages", CHECKOUT, sys.prefix, Path.cwd()]
    for file in Path(folder).glob("model.*"):
        assert not re.findall("|".join(re.escape(str(path)) for path in paths).encode(), file.read_bytes())


def photo(tiny_data, size):
    Image.open(tiny_data / "coco/val2017/000001.jpg").resize(size).save("photo.png")
    return Path("photo.png")


def view(pixels, side, step):
    """From the words of `model.json`."""
    scale = side / (pixels.shape[0] * pixels.shape[1]) ** 0.5
    height, width = (min(max(round(old * scale / step) * step, min(64, side)), 2 * side) for old in pixels.shape[:2])
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)[None]


def test_the_tagger_keeps_an_images_shape(tiny_data):
    """With a small transformer, whose patches and position embedding depend on the shape."""
    words = "backbone.name=test_vit backbone.weights=none model.kernel.views=[100,64] model.completion.neighbours=[5]"
    run("train", *tiny(tiny_data, "secret-folder", "annotation_fast"), "backbone=timm", *words.split())
    checkpoint = "secret-folder/checkpoints/best.ckpt"
    session, facts = export(checkpoint)
    predictor = espalier.load(checkpoint, **CPU).predictor
    for size in ((192, 128), (70, 180), (600, 30), (20, 20)):
        path = photo(tiny_data, size)
        pixels = np.array(Image.open(path))
        feed = {name: view(pixels, shape[1], facts["step"]) for name, shape in facts["inputs"].items()}
        expected = predictor.network_scores([read_image(path, predictor.size)])
        np.testing.assert_allclose(session.run(["scores"], feed)[0], expected, atol=2e-3)


def test_the_check_catches_images_that_are_fed_otherwise_than_predict_does(capsys, monkeypatch):
    monkeypatch.setattr(
        "espalier.inference.onnx_inputs.resize_to_area", lambda pixels, side, step: cv2.resize(pixels, (side, side))
    )
    assert "differs from predict" in refusal(capsys, "export", f"ckpt={stored('annotation_fast')}", "run.dir=out")
    assert not Path("out/model.onnx").exists()


def shifted_candidates(*arguments):
    candidates = select_candidates(*arguments)
    return candidates._replace(boxes=candidates.boxes + 0.05)


def test_the_check_catches_a_wrong_detector_that_keeps_no_box(capsys, monkeypatch):
    monkeypatch.setattr("yolo9000.export.onnx_graph.select_candidates", shifted_candidates)
    assert "differs from predict" in refusal(capsys, "export", f"ckpt={stored('yolo9000_fast')}")


def test_a_flat_detector_keeps_a_box_for_each_class_as_predict_does(tiny_data):
    """The voting design's square root lifts scores above the threshold while objectness stays below it."""
    checkpoint = stored("yolo9000")
    content = torch.load(checkpoint, weights_only=True)
    spec = content["espalier"]["blueprint"]
    spec["tree"]["parents"] = [-1] * len(spec["tree"]["ids"])
    spec["reach"] = 2
    torch.save(content, checkpoint)
    session, facts = export(checkpoint, "threshold=0.05")

    path = photo(tiny_data, (96, 96))
    boxes, objectness, nodes, probabilities, kept = session.run(None, {"image": np.array(Image.open(path))[None]})
    expected = espalier.load(checkpoint, threshold=0.05, **CPU)(path)["objects"]
    assert len({tuple(found["box"]) for found in expected}) < len(expected)
    assert [facts["ids"][node] for node in nodes[kept]] == [found["id"] for found in expected]
    np.testing.assert_allclose(boxes[kept] * 96, [found["box"] for found in expected], atol=0.06)
    scores = objectness ** facts["objectness_power"] * probabilities
    np.testing.assert_allclose(scores[kept], [found["score"] for found in expected], atol=1e-3)


def test_a_classifiers_graph_gives_the_whole_image_and_its_label(tiny_data):
    checkpoint = stored("darknet19")
    session, facts = export(checkpoint)
    path = photo(tiny_data, (64, 64))
    boxes, objectness, nodes, probabilities, kept = session.run(None, {"image": np.array(Image.open(path))[None]})
    expected = espalier.load(checkpoint, **CPU)(path)
    assert (boxes.tolist(), objectness.tolist(), kept.tolist()) == ([[0, 0, 1, 1]], [1], [True])
    assert facts["ids"][nodes[0]] == expected["id"]
    assert probabilities[0] == pytest.approx(expected["probability"], abs=1e-3)


@pytest.mark.parametrize("word", ["max_detections=5", "as_eval=true"])
def test_settings_that_the_graph_cannot_hold_are_refused(capsys, word):
    assert "Leave out max_detections and as_eval" in refusal(capsys, "export", f"ckpt={stored('yolo9000')}", word)


def test_darknets_files_reveal_no_path_and_export_as_they_predict():
    run("export", f"ckpt={stored('yolo9000')}", "format=darknet", "run.dir=secret-folder/darknet")
    weights = Path("secret-folder/darknet/model.weights").resolve()
    assert_no_paths(weights.parent)
    run("export", f"ckpt={weights}", "format=darknet", "run.dir=again")
    assert_no_paths("again")
    assert "as darknet does" in export(weights)[1]["preparation"][-1]
