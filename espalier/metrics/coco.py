"""COCO's detection figures, equal to those of pycocotools."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from espalier.records import Candidates, Records

# In the order of the evaluator's `stats`.
_FIGURES = (
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("recall1", "recall10", "recall100", "recall_small", "recall_medium", "recall_large"),
)


class CocoScores(NamedTuple):
    figures: dict[str, float]  # without those for an object size that the truth lacks
    ap: dict[str, float]  # for each class that has an object
    ap50: dict[str, float]


def coco_scores(truth: Records, found: Candidates, classes: Sequence[str]) -> CocoScores:
    """Score `found` on `classes`. Objects of other classes are left out."""
    category = {name: index + 1 for index, name in enumerate(classes)}
    table = truth.box_table()
    categories = np.array([category.get(name, 0) for name in truth.classes], np.int64)[table.classes]
    kept = categories > 0
    objects = {"area": table.areas[kept], "iscrowd": table.ignore[kept].astype(int)}
    guesses = {"area": (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1), "score": found.scores}

    evaluator = COCOeval_faster(
        _data_set(len(truth), category, table.pictures[kept], categories[kept], table.corners[kept], objects),
        _data_set(len(truth), category, found.pictures, found.classes + 1, found.boxes, guesses),
        "bbox",
        print_function=lambda *_: None,
    )
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()

    precision = evaluator.eval["precision"][:, :, :, 0, -1]  # IoU, recall, class; at any size and 100 detections
    present = {name: precision[:, :, index] for index, name in enumerate(classes) if precision[0, 0, index] >= 0}
    return CocoScores(
        {name: float(value) for name, value in zip(_FIGURES, evaluator.stats, strict=False) if value >= 0},
        {name: float(values.mean()) for name, values in present.items()},
        {name: float(values[0].mean()) for name, values in present.items()},
    )


def _data_set(
    size: int,
    category: dict[str, int],
    pictures: np.ndarray,
    categories: np.ndarray,
    corners: np.ndarray,
    extras: dict[str, np.ndarray],
) -> Any:
    """All ids count from 1, because the evaluator takes 0 for "unmatched"."""
    columns = extras | {
        "id": np.arange(len(pictures)) + 1,
        "image_id": pictures + 1,
        "category_id": categories,
        "bbox": np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    content = {
        "images": [{"id": index + 1} for index in range(size)],
        "categories": [{"id": index, "name": name} for name, index in category.items()],
        "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
    }
    return COCO(content)
