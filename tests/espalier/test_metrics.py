import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from espalier.data.formats.coco import read_coco
from espalier.metrics.coco import coco_scores
from espalier.metrics.hierarchy import hierarchical_scores
from espalier.metrics.voc import match
from espalier.records import Box, Candidates, Detections, Record, Records
from tests import twins

CLASSES = ["a", "b", "c"]


def pycocotools_metrics(data_set, results):
    coco = COCO()
    coco.dataset = {"info": {}} | data_set
    coco.createIndex()
    evaluator = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return [value for value in evaluator.stats if value >= 0]


def with_corners_in_order(boxes):
    return np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def random_case(seed):
    """The records of six images, and the detections of each. The first image has an object that is not ignored."""
    rng = np.random.default_rng(seed)
    records = []
    per_image = []
    for image in range(6):
        is_first = image == 0
        count = rng.integers(1 if is_first else 0, 5)
        corners = with_corners_in_order(rng.uniform(0, 200, (count, 4)))
        classes = rng.integers(0, len(CLASSES), count)
        boxes = [
            Box(CLASSES[index], *box, ignore=not is_first and rng.random() < 0.2)
            for index, box in zip(classes, corners, strict=True)
        ]
        records.append(Record("", tuple(boxes)))
        per_image.append(noisy_detections(corners, classes, rng))
    return records, per_image


def noisy_detections(corners, classes, rng):
    """About three for each object. They are a little off, and a fifth have a wrong class."""
    count = 3 * len(corners)
    objects = rng.integers(0, len(corners), count)
    boxes = with_corners_in_order(corners[objects] + rng.normal(0, 5, (count, 4)))
    scores = rng.random(count)
    is_mislabelled = rng.random(count) < 0.2
    next_classes = (classes[objects] + 1) % len(CLASSES)
    return Detections(boxes, scores, np.where(is_mislabelled, next_classes, classes[objects]))


def corners_of(box):
    return box.x1, box.y1, box.x2, box.y2


def coco_annotation(image, class_index, corners):
    x1, y1, x2, y2 = corners
    return {"image_id": image + 1, "category_id": int(class_index) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}


def coco_data_set(records):
    annotations = []
    for image, record in enumerate(records):
        for box in record.boxes:
            annotation = coco_annotation(image, CLASSES.index(box.label), corners_of(box))
            annotation["id"] = len(annotations) + 1
            annotation["iscrowd"] = int(box.ignore)
            annotation["area"] = (box.x2 - box.x1) * (box.y2 - box.y1)
            annotations.append(annotation)
    return {
        "images": [{"id": image + 1} for image in range(len(records))],
        "categories": [{"id": index + 1} for index in range(len(CLASSES))],
        "annotations": annotations,
    }


def coco_results(per_image):
    results = []
    for image, detections in enumerate(per_image):
        for box, score, class_index in zip(*detections, strict=True):
            results.append(coco_annotation(image, class_index, box) | {"score": score})
    return results


def detections_from_coco(results, category_ids):
    corner_and_sides = np.array([result["bbox"] for result in results]).reshape(-1, 2, 2)
    return Detections(
        boxes=corner_and_sides.cumsum(1).reshape(-1, 4),
        scores=np.array([result["score"] for result in results]),
        classes=np.array([category_ids.index(result["category_id"]) for result in results], int),
    )


def test_coco_metrics_are_the_published_ones(shared):
    folder = shared / "reference/coco-ap"
    data_set = json.loads((folder / "ground_truth.json").read_text())
    results = json.loads((folder / "results.json").read_text())
    category_ids = [category["id"] for category in data_set["categories"]]
    classes = [category["name"] for category in data_set["categories"]]
    per_image = []
    for image_id in sorted(image["id"] for image in data_set["images"]):
        image_results = [result for result in results if result["image_id"] == image_id]
        per_image.append(detections_from_coco(image_results, category_ids))

    ground_truth = read_coco(folder / "ground_truth.json", folder).records
    scores = coco_scores(ground_truth, Candidates.join(per_image), classes)

    published = {"map": 0.505, "map50": 0.697, "map75": 0.573, "recall1": 0.387, "recall10": 0.594, "recall100": 0.595}
    assert {name: round(scores.metrics[name], 3) for name in published} == published
    assert list(scores.metrics.values()) == pytest.approx(pycocotools_metrics(data_set, results), abs=1e-9)
    assert np.mean(list(scores.ap50.values())) == pytest.approx(scores.metrics["map50"])


@given(twins.seeds)
def test_coco_metrics_equal_pycocotools(seed):
    records, per_image = random_case(seed)
    metrics = coco_scores(Records.pack(Path(), records), Candidates.join(per_image), CLASSES).metrics
    expected = pycocotools_metrics(coco_data_set(records), coco_results(per_image))
    assert list(metrics.values()) == pytest.approx(expected)


def voc_curves(ground_truth, per_image):
    candidates = Candidates.join(per_image)
    curves = match(ground_truth, candidates, CLASSES).curves(candidates.scores)
    return {CLASSES[index]: curve for index, curve in curves.items()}


def devkit_ap(records, per_image, label):
    """The average precision of one class, detection by detection as in VOC's devkit."""
    objects = [[box for box in record.boxes if box.label == label] for record in records]
    ranked = []
    for image, detections in enumerate(per_image):
        for box, score, class_index in zip(*detections, strict=True):
            if CLASSES[class_index] == label:
                ranked.append((score, image, box))
    ranked.sort(key=lambda detection: -detection[0])

    taken = set()
    hits = []
    for _, image, box in ranked:
        closest = max(objects[image], key=lambda target: twins.iou(box, corners_of(target)), default=None)
        if closest is None or twins.iou(box, corners_of(closest)) < 0.5:
            hits.append(False)
        elif not closest.ignore:
            hits.append(closest not in taken)
            taken.add(closest)

    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    object_count = sum(not box.ignore for boxes in objects for box in boxes)
    return sum(precision[rank:].max() for rank in np.flatnonzero(hits)) / object_count


@given(twins.seeds)
def test_voc_ap_follows_the_devkits_rules(seed):
    records, per_image = random_case(seed)
    curves = voc_curves(Records.pack(Path(), records), per_image)
    assert curves.keys() == {box.label for record in records for box in record.boxes if not box.ignore}
    for label, curve in curves.items():
        assert curve.area() == pytest.approx(devkit_ap(records, per_image, label))


def test_no_detections_score_zero():
    ground_truth = Records.pack(Path(), [Record("", (Box("a", 0, 0, 50, 50),))])
    nothing = [Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))]
    scores = coco_scores(ground_truth, Candidates.join(nothing), CLASSES)
    assert scores.metrics["map"] == scores.metrics["map50"] == 0
    assert scores.ap50 == {"a": 0}
    assert voc_curves(ground_truth, nothing)["a"].area() == 0


@pytest.mark.parametrize(("threshold", "expected"), [(0.1, (2 / 3, 2 / 4)), (0.5, (1, 2 / 4)), (0.95, (1, 1 / 4))])
def test_hierarchical_scores_reward_falling_back(threshold, expected):
    paths = np.array([[0, 1, 2, -1]])
    probabilities = np.array([[0.9, 0.8, 0.3, 0]])
    true_paths = np.array([[0, 1, 3, 4]])
    assert hierarchical_scores(paths, probabilities, true_paths, threshold) == pytest.approx(expected)
