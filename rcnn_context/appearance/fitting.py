"""Fitting the appearance model on the held-out images, so that no image is described by a model that has seen it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.pooling import cell_shares
from espalier.io.console import progress
from espalier.metrics.detection import DetectionEvaluator
from espalier.records import BoxTable, Detections, Records
from espalier.vision.boxes import iou_matrix
from rcnn_context.appearance.cues import PART_COUNT, Probes, areas_of, box_features, scene_features
from rcnn_context.appearance.model import Appearance, as_fractions, edge_moves, look_at_all, move_cues, moved
from rcnn_context.appearance.ridge import FoldedRidge, apply_ridge
from rcnn_context.confidence import Confidence
from rcnn_context.feature_maps import MappedImage, MappedImages
from rcnn_context.rescorer import Cued

FOLDS = 8
IMAGES_FOR_THE_MEAN = 100
CELL_RIDGE = 50
BOX_RIDGE = 0.5
SCENE_RIDGE = 0.5
EDGE_RIDGE = 3

BACKGROUND_WEIGHT = 0.3  # of a cell on no object
USUAL_AREA = 0.15  # the cells of a smaller object weigh more
SMALLEST_AREA = 0.005
BOX_EXAMPLES = 10  # an image's best detections, which teach the probe for boxes beside its objects
FITTING_IOUS = (0.2, 0.6)  # between these, such a detection's target rises from 0 to 1
MIN_MOVED_IOU = 0.35  # a detection that overlaps its object less teaches no move
STEPS = (0, 0.25, 0.5, 0.75, 1)  # the shares of the predicted moves that are tried


class LabelledImages(NamedTuple):
    records: Records
    images: MappedImages


def fit_appearance(
    evaluator: DetectionEvaluator, cues: np.ndarray, images: MappedImages, more: LabelledImages | None = None
) -> tuple[Appearance, Cued]:
    """Fit the model on the evaluator's images and detections.

    Args:
        evaluator: Of the held-out images.
        cues: Those that its detections have already.
        images: Their feature maps.
        more: Images without detections, which also teach what the classes look like.

    Returns:
        The model of all images; and the moved boxes with their cues, each from a model that has not seen its image.
    """
    candidates = evaluator.detections
    objects = _ObjectsByImage(evaluator.ground_truth, evaluator.classes)
    confidence = Confidence.fit(candidates, evaluator.matches)
    left_out_folds = [*range(FOLDS), None]

    probes = _fit_probes(evaluator, images, more, left_out_folds)

    edges = FoldedRidge((FOLDS, 2 * (2 * PART_COUNT + 4), 4), EDGE_RIDGE)
    inputs = {}
    sizes = np.zeros((len(evaluator.ground_truth), 2))
    for row in progress(np.unique(candidates.images).tolist(), "Learning to move boxes"):
        detections, image = candidates.of(row), images(row)
        sizes[row] = image.size
        inputs[row] = move_cues(detections, image, probes[row % FOLDS], confidence)
        is_example, moves = _right_moves(detections, objects[row])
        edges.add(row % FOLDS, inputs[row][is_example], moves, torch.arange(4))
    edge_weights = [edges.solve(fold) for fold in left_out_folds]

    all_moves = np.vstack([apply_ridge(edge_weights[row % FOLDS], inputs[row]) for row in inputs])
    step = _best_step(evaluator, all_moves, sizes[candidates.images])
    *fold_models, model = [
        Appearance(confidence, own_probes, step * weights)
        for own_probes, weights in zip(probes, edge_weights, strict=True)
    ]
    cued = Cued(candidates, cues)
    return model, look_at_all(cued, lambda row: fold_models[row % FOLDS](candidates.of(row), images(row)))


class _ObjectsByImage:
    def __init__(self, records: Records, classes: Sequence[str]) -> None:
        table = records.box_table_for(classes)
        self.table = table.where(table.classes >= 0)

    def __getitem__(self, row: int) -> BoxTable:
        return self.table.where(np.arange(*np.searchsorted(self.table.images, [row, row + 1])))


def _fit_probes(
    evaluator: DetectionEvaluator, images: MappedImages, more: LabelledImages | None, left_out_folds: list[int | None]
) -> list[Probes]:
    rows = range(len(evaluator.ground_truth))
    spread_rows = rows[:: 1 + len(rows) // IMAGES_FOR_THE_MEAN]
    mean = torch.stack([images(row).feature_map.float().mean((0, 1)) for row in spread_rows]).mean(0)
    shape = (FOLDS + 1, len(mean), len(evaluator.classes))  # the last fold is never left out
    cells, boxes, scenes = (FoldedRidge(shape, ridge) for ridge in (CELL_RIDGE, BOX_RIDGE, SCENE_RIDGE))

    def learn(fold: int, image: MappedImage, objects: BoxTable, detected_boxes: np.ndarray) -> None:
        features = image.feature_map.float() - mean
        present, columns = torch.from_numpy(objects.classes).unique(return_inverse=True)

        coverage, weights = _coverage(image, objects)
        targets = _by_class(coverage, columns, len(present))
        cells.add(fold, F.normalize(features, dim=-1).flatten(0, 1), targets, present, weights)

        examples = np.vstack([objects.corners, detected_boxes])
        fits = np.interp(iou_matrix(examples, objects.corners), FITTING_IOUS, (0, 1))
        targets = _by_class(torch.from_numpy(fits).float(), columns, len(present))
        boxes.add(fold, box_features(features, as_fractions(examples, image)), targets, present)

        scenes.add(fold, scene_features(features)[None], torch.ones(1, len(present)), present)

    objects = _ObjectsByImage(evaluator.ground_truth, evaluator.classes)
    for row in progress(rows, "Learning what the classes look like", unit="image"):
        learn(row % FOLDS, images(row), objects[row], evaluator.detections.of(row).boxes[:BOX_EXAMPLES])
    if more:
        objects = _ObjectsByImage(more.records, evaluator.classes)
        for row in progress(range(len(more.records)), "Learning from the training images", unit="image"):
            learn(FOLDS, more.images(row), objects[row], np.zeros((0, 4)))
    return [Probes(mean, cells.solve(fold), boxes.solve(fold), scenes.solve(fold)) for fold in left_out_folds]


def _coverage(image: MappedImage, objects: BoxTable) -> tuple[Tensor, Tensor]:
    """How far each object covers each cell, (cells, objects), and the weight of each cell, (cells,)."""
    height, width, _ = image.feature_map.shape
    boxes = as_fractions(objects.corners, image)
    shares = cell_shares(boxes[:, 1::2], height)[:, :, None] * cell_shares(boxes[:, 0::2], width)[:, None]
    coverage = F.normalize(shares.flatten(1), p=torch.inf).T
    weights = coverage * (USUAL_AREA / areas_of(boxes).clamp(min=SMALLEST_AREA)).sqrt()
    return coverage, F.pad(weights, (0, 1), value=BACKGROUND_WEIGHT).amax(1)


def _by_class(values: Tensor, columns: Tensor, class_count: int) -> Tensor:
    """From (N, objects) to (N, classes), by the largest value. `columns` has each object's class."""
    return values.new_zeros(len(values), class_count).scatter_reduce(1, columns.expand_as(values), values, "amax")


def _right_moves(detections: Detections, objects: BoxTable) -> tuple[np.ndarray, Tensor]:
    """Which detections lie near an object of their class, and the moves that would put those on it."""
    ious = iou_matrix(detections.boxes, objects.corners)
    ious *= (detections.classes[:, None] == objects.classes) & ~objects.ignore
    is_example = ious.max(1, initial=0) > MIN_MOVED_IOU
    if not is_example.any():
        return is_example, torch.zeros(0, 4)
    targets = objects.corners[ious[is_example].argmax(1)]
    return is_example, torch.from_numpy(edge_moves(detections.boxes[is_example], targets)).float()


def _best_step(evaluator: DetectionEvaluator, moves: np.ndarray, image_sizes: np.ndarray) -> float:
    """By COCO's AP over all IoUs, so that the boxes of a precise detector are left alone."""
    candidates = evaluator.detections

    def precision(step: float) -> float:
        boxes = moved(candidates.boxes, step * moves, image_sizes)
        return replace(evaluator, detections=candidates._replace(boxes=boxes)).score().coco.metrics["map"]

    return max(STEPS, key=precision)
