"""What the rescorers gain on a real detector's results, and how a whole run grows with the classes."""

import json
import shutil
import time
from pathlib import Path

import espalier
from benchmarks.many_classes import made_up_results
from benchmarks.measure import print_ratios
from benchmarks.reference import unpack_voc_detections
from espalier.checkpoints.checkpoint import read_checkpoint
from espalier.data.datamodules.results import ResultsDataModule
from espalier.diagnosis.bootstrap import map_gains
from espalier.loading.splitting import Splitter
from espalier.metrics.detection import DetectionEvaluator
from espalier.metrics.voc import match
from rcnn_context.fitted import FittedRescorers, best_trial
from rcnn_context.structured.mean_field import MeanFieldModel

VOC_CLASSES = 20
LVIS_CLASSES = 1203


def main(root: Path, accelerator: str, folder: Path) -> None:
    unpack_voc_detections(root.parent, folder)
    without_images(folder)
    with_images(root, folder)
    growth_with_classes(folder)


def _train(run: Path, ground_truth: Path, results: Path) -> Path:
    words = ["experiment=rescore", "logger=csv", f"data.root={ground_truth}", f"data.detections={results}"]
    return espalier.train(*words, f"run.dir={run}").folder


def without_images(folder: Path) -> None:
    """The run prints each rescorer's gain. Then the structured model is fitted without its weights between classes."""
    run = _train(folder / "blind", folder, folder / "detections")
    fitted = FittedRescorers.from_state_dict(read_checkpoint(run).result("rescorers"))
    data = ResultsDataModule(
        0, Splitter(), draw="stratified", root=str(folder), detections=f"{folder}/detections", year=2007
    ).data
    (fitting,), (tested,) = data.given["val"], data.given["test"]
    options = best_trial(fitted.trials, "structured").options
    matches = match(data.splits.val, fitting, data.classes)
    within = MeanFieldModel.fit(fitting, matches, nms_iou=options["nms_iou"], c=options["c"], between_classes=False)

    evaluator = DetectionEvaluator(data.splits.test, tested, data.classes, data.protocol)
    structured = evaluator.score(fitted.models["structured"](tested))
    for title, other in {"the best NMS": fitted.models["nms"], "itself within each class": within}.items():
        (gain,) = map_gains([structured], evaluator.score(other(tested)))
        low, high = gain.interval or (0, 0)
        print(f"The structured model against {title}: {gain.value:+.4f} ({low:+.4f} to {high:+.4f})")


def with_images(root: Path, folder: Path) -> None:
    """On those of the detector's images that `root` has."""
    names = set((root / "VOCdevkit/VOC2007/ImageSets/Main/test.txt").read_text().split())
    results = shutil.copytree(folder / "detections", folder / "some")
    for file in results.iterdir():
        file.write_text("".join(line for line in file.read_text().splitlines(True) if line.split()[0] in names))
    _train(folder / "seeing", root / "VOCdevkit", results)


def growth_with_classes(folder: Path) -> None:
    seconds = {}
    for class_count in (VOC_CLASSES, LVIS_CLASSES):
        files = _write_made_up(folder / str(class_count), class_count)
        start = time.perf_counter()
        _train(folder / f"run-{class_count}", *files)
        seconds[f"{class_count:,} classes"] = time.perf_counter() - start
    print_ratios("A whole run on 250,000 detections", seconds, "s", {f"{LVIS_CLASSES:,} classes": 1 / 5})


def _write_made_up(folder: Path, class_count: int) -> tuple[Path, Path]:
    """A COCO ground truth, and its results."""
    records, found, names = made_up_results(class_count, image_count=2500, candidate_count=100)

    def entry(image: int, category: int, box: list[float]) -> dict[str, object]:
        x1, y1, x2, y2 = box
        return {"image_id": image, "category_id": category + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}

    table = records.box_table_for(names)
    objects = zip(table.images.tolist(), table.classes.tolist(), table.corners.tolist(), strict=True)
    truth = {
        "images": [{"id": row, "file_name": f"{row}.jpg", "width": 640, "height": 640} for row in range(len(records))],
        "categories": [{"id": index + 1, "name": name} for index, name in enumerate(names)],
        "annotations": [entry(*fields) | {"id": number} for number, fields in enumerate(objects)],
    }
    detections = zip(
        *(column.tolist() for column in (found.scores, found.images, found.classes, found.boxes)), strict=True
    )
    results = [entry(*fields) | {"score": score} for score, *fields in detections]

    folder.mkdir()
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "truth.json", folder / "results.json"
