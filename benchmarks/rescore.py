"""The cutting planes, and rescoring one picture at a time, on a real detector's results."""

import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.reference import unpack_voc_detections
from espalier.data.results_module import ResultsDataModule
from espalier.metrics.voc import match
from espalier.records import Candidates
from rcnn_context.selection import RESCORERS

OPTIONS: dict[str, dict[str, Any]] = {
    "nms": {"nms_iou": 0.4},
    "soft_nms": {"sigma": 0.3},
    "structured": {"nms_iou": 1, "c": 2},
    "boosted": {"nms_iou": 1, "trees": 200, "depth": 4},
}


def main(root: Path, accelerator: str, folder: Path) -> None:
    unpack_voc_detections(root.parent, folder)
    data = ResultsDataModule(0, None, root=str(folder), detections=f"{folder}/detections", year=2007).data
    fitting, tested = data.given["val"], data.given["test"]
    matches = match(data.splits.val, fitting, data.classes)
    pictures = [Candidates.join([tested.of(row)]) for row in range(len(data.splits.test))]
    print(f"Fitting on {len(data.splits.val):,} pictures; rescoring {len(pictures):,}, one call each")
    for name, options in OPTIONS.items():
        start = time.perf_counter()
        model = RESCORERS[name].fit(fitting, matches, **options)
        fitted, times = time.perf_counter() - start, []
        for picture in pictures:
            start = time.perf_counter()
            model(picture)
            times.append(time.perf_counter() - start)
        gap = f"; gap {model.gaps[-1]:.4f} after {len(model.gaps)} rounds" if name == "structured" else ""
        print(f"  {name:<12}fit {fitted:5.1f} s; median {1000 * statistics.median(times):.3f} ms a picture{gap}")
