"""The kinds of error and their cost, against tidecv. Each side starts from its own form of the boxes, in memory."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import print_ratios
from benchmarks.peers import install_apart
from benchmarks.reference import unpack_voc_detections
from espalier.data.scored_results import read_scored_results
from espalier.loading.data_sets import ScoredResults
from espalier.metrics.errors import ERROR_KINDS, find_errors

TARGET_RATIO = 2
TIDE_SCRIPT = """
import json, time
from tidecv import TIDE, Data

objects, detections = json.load(open("boxes.json"))
truth, results = Data("truth", max_dets=len(detections)), Data("results")
for image, label, is_ignored, *box in objects:
    (truth.add_ignore_region if is_ignored else truth.add_ground_truth)(int(image), int(label), box)
for image, label, score, *box in detections:
    results.add_detection(int(image), int(label), score, box)

start = time.perf_counter()
run = TIDE().evaluate(truth, results, mode=TIDE.BOX)
lost = [points / 100 for points in run.fix_main_errors().values()]
print(json.dumps([time.perf_counter() - start, list(run.count_errors().values()), lost]))
"""


def main(root: Path, accelerator: str, folder: Path) -> None:
    unpack_voc_detections(root.parent, folder)
    results = read_scored_results(detections=folder / "detections", root=folder, year=2007)
    their_seconds, their_counts, their_losses = _run_tidecv(results, folder)

    start = time.perf_counter()
    errors = find_errors(results.records, results.detections, results.classes)
    counts = [errors.count(kind) for kind in ERROR_KINDS]
    losses = [errors.lost_map(kind) for kind in ERROR_KINDS]
    seconds = time.perf_counter() - start

    title = f"The errors among {len(results.detections.scores):,} detections"
    print_ratios(title, {"tidecv": their_seconds, "ours": seconds}, "s", {"ours": TARGET_RATIO})
    print(f"  {'':<12}{'count':>8}{'theirs':>8}{'mAP lost':>10}{'theirs':>8}")
    for kind, *values in zip(ERROR_KINDS, counts, their_counts, losses, their_losses, strict=True):
        print("  {:<12}{:>8}{:>8}{:>10.4f}{:>8.4f}".format(kind.words, *values))
    print(f"  The counts are {'equal' if counts == their_counts else 'DIFFERENT'}.")


def _run_tidecv(results: ScoredResults, folder: Path) -> tuple[float, list[int], list[float]]:
    def rows(images: np.ndarray, classes: np.ndarray, third: np.ndarray, corners: np.ndarray) -> list[list[float]]:
        return np.column_stack([images, classes, third, corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist()

    objects, found = results.records.box_table_for(results.classes), results.detections
    boxes = [
        rows(objects.images, objects.classes, objects.ignore, objects.corners),
        rows(found.images, found.classes, found.scores, found.boxes),
    ]
    (folder / "boxes.json").write_text(json.dumps(boxes))
    output = subprocess.check_output([install_apart("tidecv", folder), "-c", TIDE_SCRIPT], cwd=folder)
    return tuple(json.loads(output))
