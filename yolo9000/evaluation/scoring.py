"""From the predictions for label-only images to their metrics, tables and charts."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from espalier.errors import some_of
from espalier.metrics.coco import coco_scores
from espalier.metrics.hierarchy import depths_and_correctness, hierarchical_scores
from espalier.metrics.thresholds import Outcomes
from espalier.records import Candidates, Detections, Records
from espalier.report.sections import Chart, Section, Table
from yolo9000.evaluation.predictions import ImagePrediction
from yolo9000.wordtree import WordTree

THRESHOLDS = [*np.linspace(0, 0.95, 20).round(2).tolist(), 0.98, 0.99]  # on P(node), for the charts
REPORTED_THRESHOLD = 0.5
THRESHOLD_AXIS = "threshold on P(node)"


class LabelScores(NamedTuple):
    metrics: dict[str, float]
    sections: list[Section]
    per_image: np.ndarray  # how well each image went
    unsure_images: Sequence[int]  # those that got a right but broader label
    outcomes: Outcomes  # of each image's likeliest class
    ap50: Mapping[str, float]  # of the classes that had no box in training


class _ComparedPaths(NamedTuple):
    """The arguments of the hierarchical metrics. Each is (images, depth), from the root down."""

    predicted: np.ndarray
    probabilities: np.ndarray
    targets: np.ndarray

    @property
    def target_depths(self) -> np.ndarray:
        return (self.targets >= 0).sum(1)

    def take(self, images: np.ndarray) -> _ComparedPaths:
        return _ComparedPaths(self.predicted[images], self.probabilities[images], self.targets[images])


def score_label_images(
    records: Records,
    predictions: Sequence[ImagePrediction],
    classes: Sequence[str],
    tree: WordTree,
    nodes: Mapping[str, int],
    box_nodes: Collection[int] | None,
    name_only_nodes: Collection[int],
) -> LabelScores:
    """Score the images that have one label each, and perhaps boxes that no training has seen.

    Args:
        records: The images.
        predictions: One for each.
        classes: The names that the predictions' class indices refer to.
        tree: The model's.
        nodes: The node of each class.
        box_nodes: The nodes that had boxes in training, and so do not count as label-only. None for a classifier.
        name_only_nodes: These do not count as label-only either.
    """
    index_of_class = {name: index for index, name in enumerate(classes)}
    labels = np.array([index_of_class.get(name, -1) for name in records.classes])[records.first_labels()]
    classifications = [prediction.classification for prediction in predictions if prediction.classification]
    top5 = np.stack([classification.top5.classes for classification in classifications])
    is_right = top5[:, 0] == labels
    paths = _ComparedPaths(
        predicted=np.stack([classification.path for classification in classifications]),
        probabilities=np.stack([classification.probabilities for classification in classifications]),
        targets=tree.paths[[nodes[classes[label]] for label in labels]],
    )
    precision, recall = hierarchical_scores(*paths, REPORTED_THRESHOLD)
    metrics = {
        "top1": float(is_right.mean()),
        "top5": float((top5 == labels[:, None]).any(1).mean()),
        "hierarchical_precision": precision,
        "hierarchical_recall": recall,
    }

    def ap50_without_boxes(detections: list[Detections]) -> dict[str, float]:
        if box_nodes is None or not records.box_classes():
            return {}
        ap50 = coco_scores(records, Candidates.join(detections), classes).ap50
        return {name: value for name, value in ap50.items() if nodes[name] not in box_nodes}

    ap50 = ap50_without_boxes([prediction.detections for prediction in predictions])
    if label_only := [name for name in ap50 if nodes[name] not in name_only_nodes]:
        metrics["map50_label_only"] = float(np.mean([ap50[name] for name in label_only]))
        whole_image_ap50 = ap50_without_boxes([classification.top5 for classification in classifications])
        metrics["map50_label_only_whole_image"] = float(np.mean([whole_image_ap50[name] for name in label_only]))

    names = [tree.names[nodes[label]] for label in classes]
    sections: list[Section] = [
        _precision_and_recall_chart(paths),
        *_specificity_charts(paths, tree, box_nodes or ()),
        _label_table(names, classes, labels, is_right, ap50),
    ]
    best_scores = np.array([classification.top5.scores[0] for classification in classifications])
    outcomes = Outcomes(best_scores, top5[:, 0], is_right, np.bincount(labels, minlength=len(classes)))
    return LabelScores(metrics, sections, _probability_along_target(paths), _unsure_images(paths), outcomes, ap50)


def _probability_along_target(paths: _ComparedPaths) -> np.ndarray:
    """For each image, the mean P(node) along the target's path. A node that descent missed counts as 0."""
    is_shared = (paths.predicted == paths.targets) & (paths.predicted >= 0)
    return (paths.probabilities * is_shared).sum(1) / paths.target_depths


def _unsure_images(paths: _ComparedPaths) -> list[int]:
    depths, is_on_path = depths_and_correctness(*paths, REPORTED_THRESHOLD)
    return np.flatnonzero(is_on_path & (depths < paths.target_depths)).tolist()


def _label_table(
    names: Sequence[str], classes: Sequence[str], labels: np.ndarray, is_right: np.ndarray, ap50: Mapping[str, float]
) -> Table:
    image_counts = np.bincount(labels).tolist()
    hit_counts = np.bincount(labels, is_right).tolist()
    rows: list[list[str | float]] = [
        [name, label, images, hits / images, ap50.get(label, "")]
        for name, label, images, hits in zip(names, classes, image_counts, hit_counts, strict=False)
        if images
    ]
    rows.sort(key=lambda row: row[3])  # the weakest first
    return Table("Classes with labels only", ["class", "label", "images", "top-1", "AP50"], rows, is_main=True)


def _precision_and_recall_chart(paths: _ComparedPaths) -> Chart:
    precisions, recalls = zip(*(hierarchical_scores(*paths, threshold) for threshold in THRESHOLDS), strict=True)
    return Chart(
        "Hierarchical precision and recall",
        THRESHOLD_AXIS,
        {"precision": (THRESHOLDS, precisions), "recall": (THRESHOLDS, recalls)},
    )


def _specificity_charts(paths: _ComparedPaths, tree: WordTree, box_nodes: Collection[int]) -> list[Chart]:
    """For images whose class lies below a class with boxes, if any: how specific their labels are at each threshold."""
    levels = np.arange(1, paths.targets.shape[1] + 1)
    box_depths = (np.isin(paths.targets, list(box_nodes)) * levels).max(1)  # of the deepest box class on the path
    images = np.flatnonzero((box_depths > 0) & (box_depths < paths.target_depths))
    if not len(images):
        return []
    paths = paths.take(images)
    box_depths = box_depths[images]

    shares: dict[str, list[float]] = {}
    for threshold in THRESHOLDS:
        depths, is_right = depths_and_correctness(*paths, threshold)
        kinds = {
            "own class": is_right & (depths >= paths.target_depths),
            "in between": is_right & (box_depths < depths) & (depths < paths.target_depths),
            "box class": is_right & (depths == box_depths),
            "broader": is_right & (depths < box_depths),
            "wrong": ~is_right,
        }
        for kind, is_of_kind in kinds.items():
            shares.setdefault(kind, []).append(float(is_of_kind.mean()))

    box_classes = paths.targets[np.arange(len(images)), box_depths - 1]
    names = some_of(sorted({tree.names[node] for node in box_classes}), 2)
    title = f"What kinds of {names} are called"
    return [Chart(title, THRESHOLD_AXIS, {kind: (THRESHOLDS, line) for kind, line in shares.items()})]
