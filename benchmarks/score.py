"""COCO's figures, against pycocotools."""

import contextlib
import io
import time
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.measure import print_ratios
from benchmarks.reference import unpack_voc_detections
from espalier.data.datamodules.results import ResultsDataModule
from espalier.loading.splitting import Splitter
from espalier.metrics.coco import coco_scores
from espalier.records import Candidates


def main(root: Path, accelerator: str, folder: Path) -> None:
    unpack_voc_detections(root.parent, folder)
    data = ResultsDataModule(
        0, Splitter(), draw="stratified", root=str(folder), detections=f"{folder}/detections", year=2007
    ).data
    records = [record for part in data.splits[1:] for record in part]
    found = [part.of(row) for part in data.given.values() for row in range(len(part.starts) - 1)]
    truth = data.splits.test.pack(folder, records)
    _score(truth, Candidates.join(found), data.classes, with_theirs=True)
    _score(truth.pack(folder, records * 10), Candidates.join(found * 10), data.classes, with_theirs=False)


def _score(truth: Any, found: Candidates, classes: tuple[str, ...], with_theirs: bool) -> None:
    """Each starts from its own form of the same boxes, in memory."""
    start = time.perf_counter()
    metrics = coco_scores(truth, found, classes).metrics
    ours, title = time.perf_counter() - start, f"COCO's figures for {len(found.scores):,} detections"
    if not with_theirs:
        print(f"\n{title}: {ours:.1f} s")
        return
    table, coco = truth.box_table(), COCO()
    objects = [
        {"id": number, "image_id": image, "category_id": classes.index(truth.classes[label]), "bbox": _sides(box)}
        | {"iscrowd": int(ignore), "area": area}
        for number, (image, label, box, ignore, area) in enumerate(
            zip(*(one.tolist() for one in table), strict=True), 1
        )
    ]
    rows = zip(found.images.tolist(), *(column.tolist() for column in found[:3]), strict=True)
    results = [
        {"image_id": at, "category_id": label, "bbox": _sides(box), "score": score} for at, box, score, label in rows
    ]
    coco.dataset = {"images": [{"id": row} for row in range(len(truth))], "annotations": objects}
    coco.dataset["categories"] = [{"id": number} for number in range(len(classes))]
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        evaluator = COCOeval(coco, coco.loadRes(results), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    print_ratios(title, {"pycocotools": time.perf_counter() - start, "ours": ours}, "s", {"ours": 4})
    print(f"  The largest difference in its 12 figures: {np.abs(evaluator.stats - list(metrics.values())).max():.0e}")


def _sides(box: list[float]) -> list[float]:
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]
