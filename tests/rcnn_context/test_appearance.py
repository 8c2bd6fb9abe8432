"""Moving and judging boxes by made-up feature maps, on which each class has a direction of its own."""

from pathlib import Path

import numpy as np
import torch
from hypothesis import given
from sklearn.linear_model import Ridge

from espalier.metrics.detection import DetectionEvaluator
from espalier.records import Box, Candidates, Detections, Record, Records
from espalier.vision.boxes import iou_matrix
from rcnn_context.appearance.fitting import fit_appearance
from rcnn_context.appearance.rescorer import VisualModel
from rcnn_context.appearance.ridge import FoldedRidge, apply_ridge
from rcnn_context.feature_maps import MappedImage
from rcnn_context.rescorer import Cued
from tests import twins

CLASSES = ["cat", "dog"]
CELLS = 20  # a side, of 10 pixels each


@given(twins.seeds)
def test_a_ridge_without_one_fold_equals_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    inputs, targets, weights = (torch.tensor(rng.random((3, 10, size))).float() for size in (4, 2, 1))
    ridge = FoldedRidge((3, 4, 3), ridge=0.5)
    for fold in range(3):
        ridge.add(fold, inputs[fold], targets[fold], torch.tensor([2, 0]), weights[fold, :, 0])

    with_ones = torch.nn.functional.pad(inputs, (0, 1), value=1).numpy()
    twin = Ridge(0.5, fit_intercept=False).fit(np.vstack(with_ones[1:]), np.vstack(targets[1:]), weights[1:].flatten())
    outputs = apply_ridge(ridge.solve(left_out=0), inputs[0])
    np.testing.assert_allclose(outputs[:, [2, 0]], twin.predict(with_ones[0]), atol=1e-4)
    assert not outputs[:, 1].any()


def scenes(seed, error):
    """Each image has one object, and a box of each class near it. The scores are noise. The first image is empty."""
    rng = np.random.default_rng(seed)
    records, found, maps = [Record("empty.jpg")], [Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))], []
    maps.append(torch.zeros(CELLS, CELLS, 8))
    for row in range(64):
        (x1, y1), (x2, y2), label = rng.integers(1, 7, 2), rng.integers(12, 19, 2), rng.integers(2)
        maps.append(torch.tensor(rng.normal(size=(CELLS, CELLS, 8))))
        maps[-1][y1:y2, x1:x2, label] += 3
        box = 10.0 * np.array([x1, y1, x2, y2])
        records.append(Record(f"{row}.jpg", (Box(CLASSES[label], *box),)))
        found.append(Detections(box + rng.uniform(-error, error, (2, 4)), rng.random(2), np.arange(2)))
    evaluator = DetectionEvaluator(Records.pack(Path(), records), Candidates.join(found), CLASSES, "voc")
    return evaluator, lambda row: MappedImage(maps[row], (200, 200))


def fitted(evaluator, images):
    return fit_appearance(evaluator, Cued.plain(evaluator.detections).cues, images)


def test_on_new_images_boxes_move_onto_their_objects_and_the_wrong_class_loses():
    evaluator, images = scenes(0, error=20)
    appearance, seen = fitted(evaluator, images)
    model = VisualModel.fit(seen.candidates, evaluator.matches, seen.cues, nms_iou=1, c=1)

    new, new_images = scenes(1, error=20)
    before, after = [], []
    for row in range(1, 30):
        found, (truth,) = new.detections.of(row), new.ground_truth[row].boxes
        boxes, cues = appearance(found, new_images(row))
        best = model(Candidates.join([found._replace(boxes=boxes)]), cues).argmax()
        assert CLASSES[found.classes[best]] == truth.label
        ious = iou_matrix(np.array([truth[1:5]]), np.array([found.boxes[best], boxes[best]]))
        before.append(ious[0, 0])
        after.append(ious[0, 1])
    assert np.mean(after) > np.mean(before) + 0.1


def test_exact_boxes_stay_where_they_are():
    evaluator, images = scenes(0, error=0)
    np.testing.assert_array_equal(fitted(evaluator, images)[1].candidates.boxes, evaluator.detections.boxes)


def test_held_out_cues_know_nothing_of_their_own_images():
    """Where the maps are pure noise, a model that had seen an image would still find its object's class."""
    evaluator, _ = scenes(0, error=0)
    wide_maps = torch.randn(65, CELLS, CELLS, 96, generator=torch.Generator().manual_seed(0))
    appearance, seen = fitted(evaluator, lambda row: MappedImage(wide_maps[row], (200, 200)))
    own_cues = [
        appearance(evaluator.detections.of(row), MappedImage(wide_maps[row], (200, 200)))[1] for row in range(1, 65)
    ]
    is_right = evaluator.matches.objects >= 0
    assert np.corrcoef(np.vstack(own_cues)[:, 0], is_right)[0, 1] > 0.7
    assert np.corrcoef(seen.cues[:, 0], is_right)[0, 1] < 0.3
