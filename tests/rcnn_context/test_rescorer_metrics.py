"""No figure of the rescorers flatters them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.many_classes import made_up_results
from espalier.loading.data_sets import BoxData
from espalier.records import Box, Candidates, Detections, Record, Records, Splits
from espalier.report.sections import Chart
from espalier.settings.components import shipped_config
from rcnn_context import perceptron
from rcnn_context.evaluation import compare
from rcnn_context.modules.rescore import Rescore

LEFT, RIGHT = (0, 0, 50, 50), (20, 0, 70, 50)


def two_dogs_and_two_cats():
    labels = ["cat", "cat", "dog", "dog"]
    boxes = [LEFT, RIGHT, LEFT, RIGHT]
    objects = tuple(Box(label, *box) for label, box in zip(labels, boxes, strict=True))
    found = Detections(np.array(boxes), np.array([0.9, 0.8, 0.7, 0.6]), np.array([0, 0, 1, 1]))
    return Records.pack(Path(), [Record("a.jpg", objects)]), Candidates.join([found])


@pytest.mark.parametrize("protocol", ["voc", "coco"])
def test_an_nms_that_loses_on_the_test_is_reported_as_it_is(protocol):
    truth, found = two_dogs_and_two_cats()
    scores = {"input": found.scores, "nms": np.array([0.9, -np.inf, 0.7, -np.inf])}
    figures, _ = compare(truth, found, scores, "nms", ["cat", "dog"], protocol)
    assert figures["map50_input"] == pytest.approx(1)
    assert figures["map50_nms"] == figures["map50"] == pytest.approx(0.5, abs=0.01)


def test_the_class_that_loses_is_charted_beside_the_one_that_gains():
    truth, found = two_dogs_and_two_cats()
    scores = {"nms": np.array([0.9, 0.8, 0.7, -np.inf]), "boosted": np.array([0.9, -np.inf, 0.7, 0.6])}
    _, sections = compare(truth, found, scores, "boosted", ["cat", "dog"], "voc")
    assert [section.title for section in sections if isinstance(section, Chart)] == [
        "Precision: all classes",
        "Precision: dog, the best class against NMS",
        "Precision: cat, the worst class against NMS",
    ]


def test_figures_on_the_images_that_fitted_the_rescorers_are_cross_validated(monkeypatch, capsys):
    """Both splits hold the same images here, so the test figures show what memorising would give."""
    monkeypatch.setattr(perceptron, "STEPS", 10)
    truth, found, names = made_up_results(30, images=16, candidates=20)
    data = BoxData(Splits(truth.take([]), truth, truth), tuple(names), "voc", {}, {"val": found, "test": found})
    few_trials = {
        "use": "structured",
        "folds": 2,
        "structured": {"nms_iou": [0.5], "c": [2]},
        "boosted": {"nms_iou": [1], "trees": [5], "depth": [2]},
    }
    module = Rescore(rescoring=shipped_config("model/rescoring/default") | few_trials)
    module.context = SimpleNamespace(seed=0)
    module.trainer = SimpleNamespace(datamodule=SimpleNamespace(splitter=SimpleNamespace(is_own_validation=False)))
    module.spec = {"classes": names}
    module.assemble(SimpleNamespace(data=data))
    module.results = {name: stage() for name, stage in module.stages().items()}
    predictions = {row: found.of(row) for row in range(len(truth))}

    validation = module.evaluate("val", predictions).metrics
    assert "The rescorer in use is structured" in capsys.readouterr().out
    assert all(key.startswith("val/") for key in validation)
    assert validation["val/map50"] == pytest.approx(validation["val/score"])
    assert validation["val/map50"] < module.evaluate("test", predictions).metrics["test/map50"] - 0.05
