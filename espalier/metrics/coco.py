"""COCO's detection metrics, equal to those of pycocotools except where an image is too crowded for its limit."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from espalier.records import Candidates, Records

type _Columns = dict[str, np.ndarray]  # the fields of COCO's annotations, each for many boxes
type _Annotation = dict[str, Any]  # one box, as in COCO's JSON files

# Indices on the axes of the evaluator's results.
_IOU_50, _IOU_75 = 0, 5
_ANY_SIZE, _SMALL, _MEDIUM, _LARGE = range(4)
_TOP_1, _TOP_10, _TOP_100, _TOP_COUNTED = 0, 1, 2, -1  # the best detections of each image

_COCOS_LIMIT = 100  # on the detections of a class that count in an image

_CATEGORY_ID = 1  # the evaluator sees one class at a time


class CocoScores(NamedTuple):
    metrics: dict[str, float]  # pycocotools' twelve, without those of an object size that the ground truth lacks
    ap: dict[str, float]  # for each class that has an object: the mean over IoUs from 0.5 to 0.95
    ap50: dict[str, float]


def coco_scores(ground_truth: Records, detections: Candidates, classes: Sequence[str]) -> CocoScores:
    """Score detections by COCO's rules.

    The classes are scored one by one, because the evaluator keeps lists for every pair of an image and a class. On
    ImageNet those would be 25 million.

    Args:
        ground_truth: The images and their objects.
        detections: Of the same images, in the same order.
        classes: The names that the detections' class indices refer to. Objects of other classes are left out.
    """
    objects = ground_truth.box_table()
    object_columns = _columns(objects.images, objects.corners)
    object_columns["area"] = objects.areas
    object_columns["iscrowd"] = objects.ignore.astype(int)
    detection_columns = _columns(detections.images, detections.boxes)
    detection_columns["score"] = detections.scores

    ground_truth_index = {name: index for index, name in enumerate(ground_truth.classes)}
    classes_with_objects = set(ground_truth.box_classes())
    by_class = {}
    for index, name in enumerate(classes):
        if name in classes_with_objects:
            by_class[name] = _class_metrics(
                _annotations(object_columns, objects.classes == ground_truth_index[name]),
                _annotations(detection_columns, detections.classes == index),
            )

    return CocoScores(
        metrics=_mean_over_classes(list(by_class.values())),
        ap={name: metrics["map"] for name, metrics in by_class.items()},
        ap50={name: metrics["map50"] for name, metrics in by_class.items()},
    )


def _mean_over_classes(class_metrics: list[dict[str, float]]) -> dict[str, float]:
    """Each metric's mean over the classes that have a value for it."""
    if not class_metrics:
        return {}
    means = {}
    for key in class_metrics[0]:
        values = [metrics[key] for metrics in class_metrics if metrics[key] >= 0]
        if values:
            means[key] = float(np.mean(values))
    return means


def _class_metrics(objects: list[_Annotation], detections: list[_Annotation]) -> dict[str, float]:
    """In the order of pycocotools' summary. A value is -1 where the class has no object of that size."""
    image_ids = sorted({annotation["image_id"] for annotation in objects + detections})
    images = [{"id": image_id} for image_id in image_ids]

    def data_set(annotations: list[_Annotation]) -> COCO:
        return COCO({"images": images, "categories": [{"id": _CATEGORY_ID}], "annotations": annotations})

    evaluator = COCOeval_faster(data_set(objects), data_set(detections), "bbox", print_function=lambda *_: None)
    most_objects = max(Counter(annotation["image_id"] for annotation in objects).values())
    if most_objects > _COCOS_LIMIT:  # even perfect detections would miss objects, so all count
        evaluator.params.maxDets = [1, 10, _COCOS_LIMIT, _COCOS_LIMIT + len(detections)]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][:, :, 0, :, _TOP_COUNTED]  # (IoUs, recall levels, sizes)
    ap = precision.mean(1)  # (IoUs, sizes)
    recall = evaluator.eval["recall"][:, 0].mean(0)  # (sizes, numbers of detections)
    metrics = {
        "map": ap[:, _ANY_SIZE].mean(),
        "map50": ap[_IOU_50, _ANY_SIZE],
        "map75": ap[_IOU_75, _ANY_SIZE],
        "map_small": ap[:, _SMALL].mean(),
        "map_medium": ap[:, _MEDIUM].mean(),
        "map_large": ap[:, _LARGE].mean(),
        "recall1": recall[_ANY_SIZE, _TOP_1],
        "recall10": recall[_ANY_SIZE, _TOP_10],
        "recall100": recall[_ANY_SIZE, _TOP_100],
        "recall_small": recall[_SMALL, _TOP_COUNTED],
        "recall_medium": recall[_MEDIUM, _TOP_COUNTED],
        "recall_large": recall[_LARGE, _TOP_COUNTED],
    }
    return {key: float(value) for key, value in metrics.items()}


def _columns(images: np.ndarray, corners: np.ndarray) -> _Columns:
    """The fields that objects and detections share. Ids count from 1, because the evaluator takes 0 for "unmatched"."""
    sides = corners[:, 2:] - corners[:, :2]
    return {
        "id": np.arange(len(images)) + 1,
        "image_id": images + 1,
        "category_id": np.full_like(images, _CATEGORY_ID),
        "bbox": np.hstack([corners[:, :2], sides]),
        "area": sides.prod(1),
    }


def _annotations(columns: _Columns, mask: np.ndarray) -> list[_Annotation]:
    """A dict for each box that the mask selects."""
    indices = np.flatnonzero(mask)
    selected = [column[indices].tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*selected, strict=True)]
