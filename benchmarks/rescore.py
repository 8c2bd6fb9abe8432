"""The cutting planes, and rescoring one image at a time, on a real detector's results; then growth with the classes."""

import statistics
import time
from functools import partial
from pathlib import Path

from benchmarks.many_classes import made_up_results
from benchmarks.measure import median_milliseconds
from benchmarks.reference import unpack_voc_detections
from espalier.data.datamodules.results import ResultsDataModule
from espalier.loading.splitting import Splitter
from espalier.metrics.voc import match
from espalier.records import Candidates
from rcnn_context.fitted import RESCORERS
from rcnn_context.rescoring_settings import Options, RescorerName
from rcnn_context.structured.model import StructuredModel

OPTIONS: dict[RescorerName, Options] = {
    "nms": {"nms_iou": 0.4},
    "soft_nms": {"sigma": 0.3},
    "structured": {"nms_iou": 1, "c": 2},
    "boosted": {"nms_iou": 1, "trees": 200, "depth": 4},
}
VOC_CLASSES = 20
LVIS_CLASSES = 1203


def main(root: Path, accelerator: str, folder: Path) -> None:
    _real_results(root, folder)
    _growth_with_classes(image_count=50, candidate_count=30)
    _growth_with_classes(image_count=100, candidate_count=100)


def _growth_with_classes(image_count: int, candidate_count: int) -> None:
    fits = {}
    for class_count in (VOC_CLASSES, LVIS_CLASSES):
        ground_truth, candidates, names = made_up_results(class_count, image_count, candidate_count)
        fit = partial(StructuredModel.fit, candidates, match(ground_truth, candidates, names), nms_iou=0.5, c=0.2)
        fits[f"{class_count:,} classes"] = fit
    times = median_milliseconds(fits, rounds=3)
    few, many = times.values()
    print(f"\nOne structured fit on {image_count} made-up images with {candidate_count} candidates each")
    for name, fit in fits.items():
        print(f"  {name:<14}{times[name] / 1000:6.2f} s; {len(fit().pair_keys):,} class pairs have weights")
    print(f"  {LVIS_CLASSES / VOC_CLASSES:.0f} times the classes take {many / few:.1f} times as long")


def _real_results(root: Path, folder: Path) -> None:
    unpack_voc_detections(root.parent, folder)
    data = ResultsDataModule(
        0, Splitter(), draw="stratified", root=str(folder), detections=f"{folder}/detections", year=2007
    ).data
    fitting = data.given["val"]
    tested = data.given["test"]
    matches = match(data.splits.val, fitting, data.classes)
    images = [Candidates.join([tested.of(row)]) for row in range(len(data.splits.test))]
    print(f"Fitting on {len(data.splits.val):,} images; rescoring {len(images):,}, one call each")
    for name, options in OPTIONS.items():
        start = time.perf_counter()
        model = RESCORERS[name].fit(fitting, matches, **options)
        fit_seconds = time.perf_counter() - start
        times = []
        for image in images:
            start = time.perf_counter()
            model(image)
            times.append(time.perf_counter() - start)
        gap = ""
        if isinstance(model, StructuredModel):
            gap = f"; gap {model.gaps[-1]:.4f} after {len(model.gaps)} rounds"
        print(f"  {name:<12}fit {fit_seconds:5.1f} s; median {1000 * statistics.median(times):.3f} ms an image{gap}")
