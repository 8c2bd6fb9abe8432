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


def pycocotools_figures(truth, results):
    ground = COCO()
    ground.dataset = {"info": {}} | truth
    ground.createIndex()
    evaluator = COCOeval(ground, ground.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return [value for value in evaluator.stats if value >= 0]


def random_case(seed):
    rng = np.random.default_rng(seed)
    records, found = [], []
    for image in range(6):
        count = rng.integers(0 if image else 1, 5)
        corners, classes = np.sort(rng.uniform(0, 200, (count, 2, 2)), axis=1).reshape(-1, 4), rng.integers(0, 3, count)
        boxes = [
            Box(CLASSES[c], *box, ignore=bool(image) and rng.random() < 0.2)
            for c, box in zip(classes, corners, strict=True)
        ]
        records.append(Record("", tuple(boxes)))
        copies = rng.integers(0, count, 3 * count)
        guesses = np.sort((corners[copies] + rng.normal(0, 5, (len(copies), 4))).reshape(-1, 2, 2), axis=1).reshape(
            -1, 4
        )
        found.append(
            Detections(guesses, rng.random(len(copies)), (classes[copies] + (rng.random(len(copies)) < 0.2)) % 3)
        )
    return records, found


def as_coco(image, category, box):
    return {
        "image_id": image + 1,
        "category_id": int(category) + 1,
        "bbox": [box[0], box[1], box[2] - box[0], box[3] - box[1]],
    }


def test_coco_figures_are_the_published_ones(shared):
    folder = shared / "reference/coco-ap"
    content, results = (json.loads((folder / name).read_text()) for name in ("ground_truth.json", "results.json"))
    ids, found = [category["id"] for category in content["categories"]], []
    for image in sorted(content["images"], key=lambda image: image["id"]):
        own = [result for result in results if result["image_id"] == image["id"]]
        boxes = np.array([result["bbox"] for result in own]).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
        found.append(
            Detections(
                boxes, np.array([r["score"] for r in own]), np.array([ids.index(r["category_id"]) for r in own], int)
            )
        )

    names = [category["name"] for category in content["categories"]]
    scores = coco_scores(read_coco(folder / "ground_truth.json", folder).records, Candidates.join(found), names)

    published = {"map": 0.505, "map50": 0.697, "map75": 0.573, "recall1": 0.387, "recall10": 0.594, "recall100": 0.595}
    assert {name: round(scores.metrics[name], 3) for name in published} == published
    assert list(scores.metrics.values()) == pytest.approx(pycocotools_figures(content, results), abs=1e-9)
    assert np.mean(list(scores.ap50.values())) == pytest.approx(scores.metrics["map50"])


@given(twins.seeds)
def test_coco_figures_equal_pycocotools(seed):
    records, found = random_case(seed)
    objects = [(image, box) for image, record in enumerate(records) for box in record.boxes]
    truth = {
        "images": [{"id": image + 1} for image in range(len(records))],
        "categories": [{"id": number} for number in (1, 2, 3)],
        "annotations": [
            as_coco(image, CLASSES.index(box.label), box[1:5])
            | {"id": number, "iscrowd": int(box.ignore), "area": (box.x2 - box.x1) * (box.y2 - box.y1)}
            for number, (image, box) in enumerate(objects, start=1)
        ],
    }
    results = [
        as_coco(image, category, box) | {"score": score}
        for image, detections in enumerate(found)
        for box, score, category in zip(*detections, strict=True)
    ]
    figures = coco_scores(Records.pack(Path(), records), Candidates.join(found), CLASSES).metrics
    assert list(figures.values()) == pytest.approx(pycocotools_figures(truth, results))


def voc_curves(truth, found, classes):
    candidates = Candidates.join(found)
    curves = match(truth, candidates, classes).curves(candidates.scores)
    return {classes[index]: curve for index, curve in curves.items()}


def devkit_ap(records, found, index):
    guesses = [
        (s, p, box) for p, detections in enumerate(found) for box, s, c in zip(*detections, strict=True) if c == index
    ]
    objects = [[box for box in record.boxes if box.label == CLASSES[index]] for record in records]
    taken, hits = set(), []
    for _, image, box in sorted(guesses, key=lambda guess: -guess[0]):
        best = max(objects[image], key=lambda truth: twins.iou(box, truth[1:5]), default=None)
        if best is None or twins.iou(box, best[1:5]) < 0.5:
            hits.append(False)
        elif not best.ignore:
            hits.append(best not in taken)
            taken.add(best)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    wanted = sum(not box.ignore for boxes in objects for box in boxes)
    return sum(precision[rank:].max() for rank in np.flatnonzero(hits)) / wanted


@given(twins.seeds)
def test_voc_ap_follows_the_devkits_rules(seed):
    records, found = random_case(seed)
    curves = voc_curves(Records.pack(Path(), records), found, CLASSES)
    assert curves.keys() == {box.label for record in records for box in record.boxes if not box.ignore}
    for name, curve in curves.items():
        assert curve.area() == pytest.approx(devkit_ap(records, found, CLASSES.index(name)))


def test_no_detections_score_zero():
    truth = Records.pack(Path(), [Record("", (Box("a", 0, 0, 50, 50),))])
    nothing = [Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))]
    scores = coco_scores(truth, Candidates.join(nothing), CLASSES)
    assert (scores.metrics["map"], scores.metrics["map50"], scores.ap50) == (0, 0, {"a": 0})
    assert voc_curves(truth, nothing, CLASSES)["a"].area() == 0


@pytest.mark.parametrize(("threshold", "expected"), [(0.1, (2 / 3, 2 / 4)), (0.5, (1, 2 / 4)), (0.95, (1, 1 / 4))])
def test_hierarchical_scores_reward_falling_back(threshold, expected):
    guess, chances, truth = np.array([[0, 1, 2, -1]]), np.array([[0.9, 0.8, 0.3, 0]]), np.array([[0, 1, 3, 4]])
    assert hierarchical_scores(guess, chances, truth, threshold) == pytest.approx(expected)
