"""COCO's metrics, against pycocotools. Each side starts from its own form of the same boxes, in memory."""

import contextlib
import io
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.measure import print_ratios
from benchmarks.reference import unpack_voc_detections
from espalier.data.datamodules.results import ResultsDataModule
from espalier.loading.splitting import Splitter
from espalier.metrics.coco import coco_scores
from espalier.records import Candidates, Detections, Records

TARGET_RATIO = 4
COPIES = 10  # of the data, in a second test that pycocotools would take too long for


def main(root: Path, accelerator: str, folder: Path) -> None:
    unpack_voc_detections(root.parent, folder)
    datamodule = ResultsDataModule(
        0, Splitter(), draw="stratified", root=str(folder), detections=f"{folder}/detections", year=2007
    )
    data = datamodule.data
    records = [*data.splits.val, *data.splits.test]
    per_image = [*_per_image(data.given["val"][0]), *_per_image(data.given["test"][0])]

    ground_truth = Records.pack(folder, records)
    detections = Candidates.join(per_image)
    metrics, seconds = _time_ours(ground_truth, detections, data.classes)
    baseline_metrics, baseline_seconds = _time_pycocotools(ground_truth, detections, data.classes)
    print_ratios(_title(detections), {"pycocotools": baseline_seconds, "ours": seconds}, "s", {"ours": TARGET_RATIO})
    print(f"  The largest difference in its 12 metrics: {np.abs(baseline_metrics - metrics).max():.0e}")

    many_detections = Candidates.join(per_image * COPIES)
    _, seconds = _time_ours(Records.pack(folder, records * COPIES), many_detections, data.classes)
    print(f"\n{_title(many_detections)}: {seconds:.1f} s")


def _per_image(detections: Candidates) -> list[Detections]:
    image_count = len(detections.starts) - 1
    return [detections.of(image) for image in range(image_count)]


def _title(detections: Candidates) -> str:
    return f"COCO's metrics for {len(detections.scores):,} detections"


def _time_ours(ground_truth: Records, detections: Candidates, classes: Sequence[str]) -> tuple[np.ndarray, float]:
    """The twelve metrics, and the seconds that they took."""
    start = time.perf_counter()
    metrics = coco_scores(ground_truth, detections, classes).metrics
    seconds = time.perf_counter() - start
    return np.array(list(metrics.values())), seconds


def _time_pycocotools(
    ground_truth: Records, detections: Candidates, classes: Sequence[str]
) -> tuple[np.ndarray, float]:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(ground_truth))],
        "categories": [{"id": index} for index in range(len(classes))],
        "annotations": _coco_objects(ground_truth, classes),
    }
    results = _coco_results(detections)

    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        evaluator = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator.stats, time.perf_counter() - start


def _coco_objects(ground_truth: Records, classes: Sequence[str]) -> list[dict[str, object]]:
    table = ground_truth.box_table()
    return [
        {
            "id": row + 1,
            "image_id": int(table.images[row]),
            "category_id": classes.index(ground_truth.classes[table.classes[row]]),
            "bbox": _coco_box(table.corners[row]),
            "iscrowd": int(table.ignore[row]),
            "area": float(table.areas[row]),
        }
        for row in range(len(table.images))
    ]


def _coco_results(detections: Candidates) -> list[dict[str, object]]:
    return [
        {
            "image_id": image,
            "category_id": int(detections.classes[row]),
            "bbox": _coco_box(detections.boxes[row]),
            "score": float(detections.scores[row]),
        }
        for row, image in enumerate(detections.images.tolist())
    ]


def _coco_box(corners: np.ndarray) -> list[float]:
    x1, y1, x2, y2 = corners.tolist()
    return [x1, y1, x2 - x1, y2 - y1]
