"""Fitting each rescorer, and rescoring one image at a time, on a real detector's results."""

import statistics
import time
from pathlib import Path

from benchmarks.reference import unpack_voc_detections
from espalier.data.datamodules.results import ResultsDataModule
from espalier.loading.splitting import Splitter
from espalier.metrics.voc import match
from espalier.records import Candidates
from rcnn_context.fitted import fit_rescorer
from rcnn_context.rescorer import Cued
from rcnn_context.rescoring_settings import Options, RescorerName
from rcnn_context.structured.model import StructuredModel

RESCORERS: list[tuple[RescorerName, Options]] = [
    ("nms", {"nms_iou": 0.4}),
    ("soft_nms", {"sigma": 0.3}),
    ("structured", {"ranking": "greedy", "nms_iou": 1, "c": 2}),
    ("structured", {"ranking": "marginals", "nms_iou": 1, "c": 1}),
    ("boosted", {"nms_iou": 1, "trees": 200, "depth": 4}),
]


def main(root: Path, accelerator: str, folder: Path) -> None:
    unpack_voc_detections(root.parent, folder)
    data = ResultsDataModule(
        0, Splitter(), draw="stratified", root=str(folder), detections=f"{folder}/detections", year=2007
    ).data
    fitting = data.given["val"][0]
    tested = data.given["test"][0]
    matches = match(data.splits.val, fitting, data.classes)
    images = [Candidates.join([tested.of(row)]) for row in range(len(data.splits.test))]
    print(f"Fitting on {len(data.splits.val):,} images; rescoring {len(images):,}, one call each")
    for name, options in RESCORERS:
        start = time.perf_counter()
        model = fit_rescorer(name, options, Cued.plain(fitting), matches)
        fit_seconds = time.perf_counter() - start
        times = []
        for image in images:
            start = time.perf_counter()
            model(image)
            times.append(time.perf_counter() - start)
        title = options.get("ranking", name)
        gap = ""
        if isinstance(model, StructuredModel):
            gap = f"; gap {model.gaps[-1]:.4f} after {len(model.gaps)} rounds"
        print(f"  {title:<12}fit {fit_seconds:5.1f} s; median {1000 * statistics.median(times):.3f} ms an image{gap}")
