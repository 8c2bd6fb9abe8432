"""The cutting planes, and rescoring one image at a time, on a real detector's results; then growth with the classes."""

import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.many_classes import made_up_results
from benchmarks.measure import median_milliseconds
from benchmarks.reference import unpack_voc_detections
from espalier.data.datamodules.results import ResultsDataModule
from espalier.loading.splitting import Splitter
from espalier.metrics.voc import match
from espalier.records import Candidates
from rcnn_context.selection import RESCORERS
from rcnn_context.structured.model import StructuredModel

OPTIONS: dict[str, dict[str, Any]] = {
    "nms": {"nms_iou": 0.4},
    "soft_nms": {"sigma": 0.3},
    "structured": {"nms_iou": 1, "c": 2},
    "boosted": {"nms_iou": 1, "trees": 200, "depth": 4},
}
VOC_CLASSES = 20
LVIS_CLASSES = 1203


def main(root: Path, accelerator: str, folder: Path) -> None:
    _real_results(root, folder)
    _growth_with_classes(images=50, candidates=30)
    _growth_with_classes(images=100, candidates=100)


def _growth_with_classes(images: int, candidates: int) -> None:
    fits = {}
    for class_count in (VOC_CLASSES, LVIS_CLASSES):
        truth, found, names = made_up_results(class_count, images, candidates)
        fit = partial(StructuredModel.fit, found, match(truth, found, names), nms_iou=0.5, c=0.2)
        fits[f"{class_count:,} classes"] = fit
    times = median_milliseconds(fits, rounds=3)
    few, many = times.values()
    print(f"\nOne structured fit on {images} made-up images with {candidates} candidates each")
    for name, fit in fits.items():
        print(f"  {name:<14}{times[name] / 1000:6.2f} s; {len(fit().pair_keys):,} class pairs have weights")
    print(f"  {LVIS_CLASSES / VOC_CLASSES:.0f} times the classes take {many / few:.1f} times as long")


def _real_results(root: Path, folder: Path) -> None:
    unpack_voc_detections(root.parent, folder)
    data = ResultsDataModule(
        0, Splitter(), draw="stratified", root=str(folder), detections=f"{folder}/detections", year=2007
    ).data
    fitting, tested = data.given["val"], data.given["test"]
    matches = match(data.splits.val, fitting, data.classes)
    images = [Candidates.join([tested.of(row)]) for row in range(len(data.splits.test))]
    print(f"Fitting on {len(data.splits.val):,} images; rescoring {len(images):,}, one call each")
    for name, options in OPTIONS.items():
        start = time.perf_counter()
        model = RESCORERS[name].fit(fitting, matches, **options)
        fitted, times = time.perf_counter() - start, []
        for image in images:
            start = time.perf_counter()
            model(image)
            times.append(time.perf_counter() - start)
        gap = f"; gap {model.gaps[-1]:.4f} after {len(model.gaps)} rounds" if name == "structured" else ""
        print(f"  {name:<12}fit {fitted:5.1f} s; median {1000 * statistics.median(times):.3f} ms an image{gap}")
