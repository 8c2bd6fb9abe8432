"""No metric of the rescorers flatters them."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.many_classes import made_up_results
from espalier.loading.data_sets import BoxData
from espalier.loading.splitting import Splitter
from espalier.metrics.detection import DetectionEvaluator
from espalier.records import Box, Candidates, Detections, Record, Records, Splits
from espalier.report.sections import Chart
from espalier.settings.components import shipped_config
from rcnn_context import perceptron
from rcnn_context.evaluation import comparison_metrics, comparison_sections
from rcnn_context.modules.rescore import Rescore

LEFT, RIGHT = (0, 0, 50, 50), (20, 0, 70, 50)


def compare_on_two_cats_and_two_dogs(scores, protocol):
    """Each object has one exact detection. `scores` has each rescorer's scores for the four."""
    labels = ["cat", "cat", "dog", "dog"]
    boxes = [LEFT, RIGHT, LEFT, RIGHT]
    objects = tuple(Box(label, *box) for label, box in zip(labels, boxes, strict=True))
    detections = Detections(np.array(boxes), np.array([0.9, 0.8, 0.7, 0.6]), np.array([0, 0, 1, 1]))
    ground_truth = Records.pack(Path(), [Record("a.jpg", objects)])
    evaluator = DetectionEvaluator(ground_truth, Candidates.join([detections]), ["cat", "dog"], protocol)
    return {name: evaluator.score(new_scores) for name, new_scores in scores.items()}


@pytest.mark.parametrize("protocol", ["voc", "coco"])
def test_an_nms_that_loses_on_the_test_is_reported_as_it_is(protocol):
    scores = {"input": None, "nms": np.array([0.9, -np.inf, 0.7, -np.inf])}
    metrics = comparison_metrics(compare_on_two_cats_and_two_dogs(scores, protocol), "nms")
    assert metrics["map50_input"] == pytest.approx(1)
    assert metrics["map50_nms"] == metrics["map50"] == pytest.approx(0.5, abs=0.01)


def test_the_class_that_loses_is_charted_beside_the_one_that_gains():
    scores = {"nms": np.array([0.9, 0.8, 0.7, -np.inf]), "boosted": np.array([0.9, -np.inf, 0.7, 0.6])}
    sections = comparison_sections(compare_on_two_cats_and_two_dogs(scores, "voc"), "boosted")
    assert [section.title for section in sections if isinstance(section, Chart)] == [
        "Precision: all classes",
        "Precision: dog, the best class against NMS",
        "Precision: cat, the worst class against NMS",
    ]


def test_metrics_on_the_images_that_fitted_the_rescorers_are_cross_validated(monkeypatch, capsys):
    """Both splits hold the same images here, so the test metrics show what memorising would give."""
    monkeypatch.setattr(perceptron, "STEPS", 10)
    records, candidates, names = made_up_results(30, image_count=16, candidate_count=20)
    data = BoxData(
        Splits(records.take([]), records, records), tuple(names), "voc", {}, {"val": [candidates], "test": [candidates]}
    )
    few_trials = {
        "use": "structured",
        "folds": 2,
        "structured": {"ranking": ["greedy"], "nms_iou": [0.5], "c": [2]},
        "boosted": {"nms_iou": [1], "trees": [5], "depth": [2]},
    }
    module = Rescore(images=False, size=336, rescoring=shipped_config("model/rescoring/default") | few_trials)
    module.context = SimpleNamespace(seed=0)
    module.trainer = SimpleNamespace(datamodule=SimpleNamespace(splitter=Splitter()))
    module.spec = module.survey(SimpleNamespace(data=data))
    module.assemble(SimpleNamespace(data=data))
    module.results = {name: stage() for name, stage in module.stages().items()}
    predictions = {row: [candidates.of(row)] for row in range(len(records))}

    validation = module.evaluate("val", predictions).metrics
    assert "The rescorer in use is structured" in capsys.readouterr().out
    assert all(key.startswith("val/") for key in validation)
    assert validation["val/map50"] == pytest.approx(validation["val/score"])
    assert validation["val/map50"] < module.evaluate("test", predictions).metrics["test/map50"] - 0.05
