"""Using a checkpoint elsewhere: from Python, as ONNX, and as result files."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import espalier
from espalier.data.formats.results import read_results
from espalier.errors import UserError
from espalier.loading.folds import CheckedPart
from espalier.vision.images import read_image
from espalier.vision.transforms import resize_all
from tests.browser import in_browser
from tests.running import CHECKOUT, FIXTURES, HAS_ONNX, metrics, refusal, run, tiny
from yolo9000.modules.detector import Yolo9000

CPU = {"accelerator": "cpu", "precision": 32}
AS_EVAL = {"as_eval": True, "threshold": 0.005, "max_detections": 100}
ODD_LABELS = {"dog": "<b>x</b>", "boat": "=1+1"}


@pytest.fixture(scope="module")
def shipped(tiny_data, tmp_path_factory):
    """A run of each method with odd labels, whose data and cache are gone."""
    folder = tmp_path_factory.mktemp("shipped")
    shutil.copytree(tiny_data, folder / "data")
    for file in [path for path in (folder / "data").rglob("*") if path.suffix in (".json", ".xml", ".tree")]:
        text = file.read_text()
        for plain, odd in (ODD_LABELS | {"sunset": "<b>x</b>"}).items():
            text = re.sub(rf"\b{plain}\b", odd.replace("<", "&lt;") if file.suffix == ".xml" else odd, text)
        file.write_text(text)
    for method in ("yolo9000_fast", "rcnn_context", "annotation", "annotation_fast"):
        run("train", *tiny(folder / "data", folder / method, method), f"cache.dir={folder}/data/cache")
    shutil.rmtree(folder / "data")
    return folder


@pytest.fixture
def photo(tiny_data):
    return tiny_data / "coco/val2017/000001.jpg"


@pytest.mark.parametrize("method", ["yolo9000_fast", "rcnn_context", "annotation", "annotation_fast"])
def test_a_checkpoint_alone_predicts_for_paths_images_and_arrays(shipped, photo, method):
    model = espalier.load(shutil.copy(shipped / method / "checkpoints/best.ckpt", "a.ckpt"), threshold=0.001, **CPU)
    pixels = np.array(Image.open(photo))
    Image.fromarray(pixels).save("a.png")
    expected = model("a.png")
    assert expected.get("objects") or expected["tags"]
    assert "<b>x</b>" in model.labels
    for image in (Image.open(photo), pixels, pixels / 255, torch.tensor(pixels).permute(2, 0, 1)):
        assert model(image) == expected
    assert len(model(np.stack([pixels] * 3))) == 3
    assert model.draw(photo, expected).width >= 192
    with pytest.raises(UserError, match="from 0 to 1"):
        model(pixels - 0.5)


@pytest.mark.parametrize("method", ["yolo9000_fast", "rcnn_context", "annotation"])
def test_a_browser_shows_the_report_with_labels_as_text(shipped, method):
    script = """
        const loaded = all("img").map(image => image.naturalWidth > 0);
        all("[data-selection]").find(button => button.textContent === "\\x3cb>x\\x3c/b>").click();
        const examples = all("dialog[open] figcaption").map(caption => caption.textContent);
        return [loaded, all("b").length, examples, document.documentElement.scrollWidth <= innerWidth];"""
    loaded, bold, examples, fits = in_browser(shipped / method / "report.html", script, width=500)
    assert len(loaded) > 8
    assert (all(loaded), bold, fits) == (True, 0, True)
    assert examples
    assert all("<b>x</b>" in caption for caption in examples)


@pytest.mark.parametrize("method", ["yolo9000_fast", "rcnn_context", "annotation_fast"])
def test_check_judges_each_image_once_and_with_a_model_that_has_not_seen_it(tiny_data, monkeypatch, method):
    run("train", *tiny(tiny_data, "run", method))
    splits = []
    split = CheckedPart.split
    monkeypatch.setattr(CheckedPart, "split", lambda *args: splits.append(split(*args)) or splits[-1])
    stamps = {file: file.stat().st_mtime_ns for file in tiny_data.rglob("*")}
    run("check", "ckpt=run", "folds=2", "run.dir=out", "trainer.accelerator=cpu")

    def files(sets, *names):
        parts = [getattr(one, name) for one in sets.values() for name in names]
        return [records.path(row).resolve() for records in parts for row in range(len(records))]

    unseen, *folds = splits
    assert len(folds) == 2
    assert sorted(file for sets in splits for file in files(sets, "test")) == sorted(files(unseen, "train"))
    assert not any(set(files(fold, "test")) & set(files(fold, "train", "val")) for fold in folds)
    assert Path("out/label_issues.csv").read_text("utf-8-sig").startswith('"image","kind","score"')
    assert stamps == {file: file.stat().st_mtime_ns for file in tiny_data.rglob("*")}


def exported(path):
    import onnxruntime

    return onnxruntime.InferenceSession(path)


@pytest.mark.skipif(not HAS_ONNX, reason="needs onnxruntime")
def test_the_onnx_detector_finds_what_predict_finds(trained, photo):
    run("export", f"ckpt={trained}/checkpoints/best.ckpt", "threshold=0.02", "run.dir=out")
    facts, image = json.loads(Path("out/model.json").read_text()), read_image(photo)
    outputs = exported("out/model.onnx").run(None, {"image": resize_all([image], 96, "stretch")[0]})
    boxes, objectness, nodes, probabilities = (column[outputs[-1]] for column in outputs[:-1])
    expected = espalier.load(trained / "checkpoints/best.ckpt", threshold=0.02, **CPU)(photo)["objects"]
    assert [facts["labels"][node] for node in nodes] == [one["label"] for one in expected] != []
    np.testing.assert_allclose(boxes * (image.size * 2), [one["box"] for one in expected], atol=0.06)
    np.testing.assert_allclose(objectness * probabilities, [one["score"] for one in expected], atol=1e-3)
    assert str(CHECKOUT).encode() not in Path("out/model.onnx").read_bytes()


@pytest.mark.skipif(not HAS_ONNX, reason="needs onnxruntime")
def test_the_onnx_softmax_tagger_gives_the_networks_scores(shipped):
    method = "annotation"
    run("export", f"ckpt={shipped / method}/checkpoints/best.ckpt", "run.dir=out")
    facts, predictor = (
        json.loads(Path("out/model.json").read_text()),
        espalier.load(shipped / method / "checkpoints/best.ckpt", **CPU).predictor,
    )
    Image.new("RGB", (99, 99), (200, 120, 40)).save("a.png")
    feed = {name: np.full(shape, (200, 120, 40), np.uint8) for name, shape in facts["inputs"].items()}
    expected = predictor.network_scores([read_image(Path("a.png"))])
    np.testing.assert_allclose(exported("out/model.onnx").run(None, feed)[0], expected, atol=5e-3)


@pytest.mark.parametrize(("python", "cure"), [((3, 14), "pip install"), ((3, 15), "Python 3.14")])
def test_without_onnxruntime_export_says_what_it_needs(trained, capsys, monkeypatch, python, cure):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr("espalier.inference.onnx_export.PYTHON", python)
    assert cure in refusal(capsys, "export", f"ckpt={trained}/checkpoints/best.ckpt")


def test_rcnn_has_no_export(shipped, capsys):
    assert "espalier.load" in refusal(capsys, "export", f"ckpt={shipped}/rcnn_context/checkpoints/best.ckpt")


def words_for(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def detections_of_eval(monkeypatch, *words):
    """For each test image with boxes: the labels, the scores and the boxes that `eval` scored."""
    scored = {}
    evaluate = Yolo9000.evaluate

    def recording(method, split, predictions):
        for (source, row), (detections, _) in predictions.items():
            if source == "boxes":
                labels = [method.scored_classes[source][index] for index in detections.classes]
                scored[method.data.boxes.test.path(row)] = labels, detections.scores, detections.boxes
        return evaluate(method, split, predictions)

    monkeypatch.setattr(Yolo9000, "evaluate", recording)
    run("eval", *words, "trainer.accelerator=cpu", "trainer.precision=32", "run.dir=scored")
    return scored


def assert_same_detections(objects, labels, scores, boxes):
    """To the written digits. Images go through the network in other batches, so near ties may swap places."""
    assert sorted(detected["label"] for detected in objects) == sorted(labels)
    for label, score, box in zip(labels, scores, boxes, strict=True):
        assert any(
            detected["label"] == label
            and detected["score"] == pytest.approx(score, abs=0.000051)
            and detected["box"] == pytest.approx(box, abs=0.051)
            for detected in objects
        )


@pytest.mark.parametrize("design", ["darknet", "voting"])
def test_equal_settings_give_equal_detections_in_eval_predict_and_python(trained, tiny_data, monkeypatch, design):
    """A letterbox has margins for boxes to fall into, and in the voting design a score may exceed the objectness."""
    stored = trained if design == "darknet" else FIXTURES / "format2/yolo9000_fast"
    content = torch.load(stored / "checkpoints/best.ckpt", weights_only=True)
    header = content["espalier"]
    header["blueprint"]["fit"] = header["config"]["data"]["fit"] = "letterbox"
    header["config"]["model"]["frozen"] = False  # cached maps have only 16 bits
    torch.save(content, "model.ckpt")

    shared = {"threshold": 0.01, "nms_iou": 0.5, "max_detections": 20}
    words = [f"model.evaluation.{word}" for word in words_for(shared)]
    scored = detections_of_eval(monkeypatch, "ckpt=model.ckpt", f"data.root={tiny_data}", *words)
    assert len(scored) == 11
    assert max(len(labels) for labels, _, _ in scored.values()) == 20

    settings = shared | CPU | {"as_eval": True}
    source = f"source={tiny_data}/coco/val2017"
    run("predict", "ckpt=model.ckpt", source, *words_for(settings), "pictures=false", "run.dir=out")
    written = {Path(entry["image"]): entry for entry in json.loads(Path("out/predictions.json").read_text())}
    model = espalier.load("model.ckpt", **settings)
    for path, detections in scored.items():
        assert_same_detections(written[path]["objects"], *detections)
        assert_same_detections(model(path)["objects"], *detections)


def test_result_files_score_as_the_run_did(trained, tiny_data):
    words = [f"ckpt={trained}", f"source={tiny_data}/coco/val2017", *words_for(AS_EVAL | CPU)]
    run("predict", *words, "format=coco", "run.dir=out")
    coco = COCO(tiny_data / "coco/annotations/instances_val2017.json")
    evaluator = COCOeval(coco, coco.loadRes("out/results.json"), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    # Scores are written with four decimals, which makes a few of them ties.
    assert evaluator.stats[1] == pytest.approx(metrics(trained)["test/map50"], abs=1e-4)

    run("predict", *words, "format=voc", "run.dir=voc")
    ids = {one["name"]: str(one["id"]) for one in coco.dataset["categories"]}
    as_voc, as_coco = (read_results(Path(path), list(ids), ids).found for path in ("voc/results", "out/results.json"))
    np.testing.assert_allclose(*(np.sort(np.c_[found], axis=0) for found in (as_voc, as_coco)), atol=0.11)
