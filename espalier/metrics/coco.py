"""COCO's detection figures, equal to those of pycocotools."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from espalier.records import Candidates, Records

_SIZES = {"": 0, "_small": 1, "_medium": 2, "_large": 3}  # places on the evaluator's axis of object sizes
Columns = dict[str, np.ndarray]


class CocoScores(NamedTuple):
    metrics: dict[str, float]  # without those for an object size that the truth lacks
    ap: dict[str, float]  # for each class that has an object
    ap50: dict[str, float]


def coco_scores(truth: Records, found: Candidates, classes: Sequence[str]) -> CocoScores:
    """Score `found` on `classes`. Objects of other classes are left out.

    Class by class, because the evaluator keeps lists for every pair of image and class: 25 million on ImageNet.
    """
    table = truth.box_table()
    objects = _columns(table.images, table.corners) | {"area": table.areas, "iscrowd": table.ignore.astype(int)}
    guesses = _columns(found.images, found.boxes) | {"score": found.scores}
    truth_index, wanted = {name: index for index, name in enumerate(truth.classes)}, set(truth.box_classes())
    by_class = {
        name: _class_figures(_rows(objects, table.classes == truth_index[name]), _rows(guesses, found.classes == index))
        for index, name in enumerate(classes)
        if name in wanted
    }
    names = next(iter(by_class.values()), {})
    known = {name: [own[name] for own in by_class.values() if own[name] >= 0] for name in names}
    return CocoScores(
        {name: float(np.mean(values)) for name, values in known.items() if values},
        {label: own["map"] for label, own in by_class.items()},
        {label: own["map50"] for label, own in by_class.items()},
    )


def _class_figures(objects: list[dict[str, Any]], guesses: list[dict[str, Any]]) -> dict[str, float]:
    """In the order of pycocotools' summary; -1 where the class has no object of that size."""
    images = [{"id": image} for image in sorted({row["image_id"] for row in objects + guesses})]
    truth, results = (
        COCO({"images": images, "categories": [{"id": 1}], "annotations": rows}) for rows in (objects, guesses)
    )
    evaluator = COCOeval_faster(truth, results, "bbox", print_function=lambda *_: None)
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][:, :, 0, :, -1].mean(1)  # by IoU and size, at 100 detections
    recall = evaluator.eval["recall"][:, 0].mean(0)  # by size, and at 1, 10 and 100 detections
    metrics = {"map": precision[:, 0].mean(), "map50": precision[0, 0], "map75": precision[5, 0]}
    metrics |= {f"map{size}": precision[:, place].mean() for size, place in _SIZES.items()}
    metrics |= {"recall1": recall[0, 0], "recall10": recall[0, 1], "recall100": recall[0, 2]}
    metrics |= {f"recall{size}": recall[place, 2] for size, place in _SIZES.items() if size}
    return {name: float(value) for name, value in metrics.items()}


def _columns(images: np.ndarray, corners: np.ndarray) -> Columns:
    """Ids count from 1, because the evaluator takes 0 for "unmatched"."""
    sides = corners[:, 2:] - corners[:, :2]
    ids = {"id": np.arange(len(images)) + 1, "image_id": images + 1, "category_id": np.ones_like(images)}
    return ids | {"bbox": np.hstack([corners[:, :2], sides]), "area": sides.prod(1)}


def _rows(columns: Columns, chosen: np.ndarray) -> list[dict[str, Any]]:
    at = np.flatnonzero(chosen)
    values = zip(*(column[at].tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in values]
