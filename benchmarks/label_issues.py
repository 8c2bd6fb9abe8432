"""How many planted label errors lead the list of `espalier check ckpt=`, and of cleanlab on the same predictions.

It uses your own cache, because only the first run's time would differ with an empty one.
"""

import pickle
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import espalier
from benchmarks.peers import install_apart
from espalier.commands.stored import read_request
from espalier.diagnosis.held_out import HeldOutBoxes
from espalier.diagnosis.label_issues import find_label_issues
from espalier.records import Box
from espalier.settings.evaluation import label_check_config
from espalier.training.cross_validation import predict_held_out
from espalier.vision.boxes import iou_matrix
from espalier.vision.images import image_size

SEED = 0
SHARE = 0.05  # of the training boxes are removed, and as many get another class
TARGET = 0.7
CLEANLAB_THRESHOLDS = (0.95, 0.7, 0.5, 0.3)  # on a sure detection's score. The first is its default
CLEANLAB_SCRIPT = """
import pickle
import numpy as np
from cleanlab.object_detection import rank

labels, predictions, thresholds = pickle.load(open("cleanlab.pickle", "rb"))
labels = [{"bboxes": np.array(boxes).reshape(-1, 4), "labels": np.array(classes, int)} for boxes, classes in labels]
predictions = [[np.array(rows).reshape(-1, 5) for rows in image] for image in predictions]
rankings = []
for threshold in thresholds:
    inputs = dict(labels=labels, predictions=predictions, high_probability_threshold=threshold)
    found = []
    for image, scores in enumerate(rank.compute_overlooked_box_scores(**inputs)):
        boxes = np.concatenate(predictions[image])[:, :4]
        found += [(score, image, "missing_box", box) for score, box in zip(scores.tolist(), boxes.tolist())]
    for image, scores in enumerate(rank.compute_swap_box_scores(**inputs)):
        boxes = labels[image]["bboxes"]
        found += [(score, image, "wrong_class", box) for score, box in zip(scores.tolist(), boxes.tolist())]
    rankings.append([finding[1:] for finding in sorted(finding for finding in found if finding[0] < 1)])
pickle.dump(rankings, open("rankings.pickle", "wb"))
"""


class Finding(NamedTuple):
    image: str  # the file's name
    kind: str
    box: Sequence[float]


def main(root: Path, accelerator: str, folder: Path) -> None:
    data_set = (root.parent / "own-data" / "aquarium").copy(folder / "aquarium")
    planted = plant_errors(data_set / "train", SEED)
    trainer = [f"trainer.accelerator={accelerator}"]
    run = espalier.train("experiment=yolo9000_fast", f"data.boxes={data_set}", f"run.dir={folder}/run", *trainer)

    start = time.perf_counter()
    checkpoint, catalog, typed = read_request([f"ckpt={run.folder}", *trainer])
    config = label_check_config(checkpoint.config, catalog, typed)
    parts = [part for part in predict_held_out(config, checkpoint, config["folds"]) if isinstance(part, HeldOutBoxes)]
    rankings = {"ours": our_ranking(parts)}
    print(f"\nThe check took {time.perf_counter() - start:.0f} s. Planted, of the first {len(planted)} findings:")

    rankings |= _cleanlab_rankings(parts, folder)
    training_images = {file.name for file in (data_set / "train/images").iterdir()}
    print(f"  {'':<20}{'in training images':>20}{'in all images':>16}")
    for name, ranking in rankings.items():
        in_training = [finding for finding in ranking if finding.image in training_images]
        print(f"  {name:<20}{planted_share(in_training, planted):>20.1%}{planted_share(ranking, planted):>16.1%}")
    print(f"  The target is {TARGET:.0%}.")


def plant_errors(split: Path, seed: int) -> list[Finding]:
    """Change the YOLO label files of a split."""
    rng = np.random.default_rng(seed)
    images = sorted((split / "images").iterdir())
    files = [split / "labels" / f"{image.stem}.txt" for image in images]
    tables = [np.array(file.read_text().split(), float).reshape(-1, 5) for file in files]
    class_count = int(np.concatenate(tables)[:, 0].max()) + 1
    boxes = [(index, row) for index, table in enumerate(tables) for row in range(len(table))]
    count = round(SHARE * len(boxes))

    planted = []
    for number, (index, row) in enumerate(rng.permutation(boxes)[: 2 * count]):
        label, x, y, width, height = tables[index][row]
        is_removed = number < count
        tables[index][row, 0] = -1 if is_removed else (label + rng.integers(1, class_count)) % class_count
        corners = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
        box = corners * np.tile(image_size(images[index]) or (), 2)
        planted.append(Finding(images[index].name, "missing_box" if is_removed else "wrong_class", box.tolist()))
    for file, table in zip(files, tables, strict=True):
        file.unlink()  # it may be read-only
        np.savetxt(file, table[table[:, 0] >= 0], "%.8g")
    return planted


def planted_share(ranking: Sequence[Finding], planted: Sequence[Finding]) -> float:
    """Of as many findings as were planted. Each must have the right kind and an IoU of 0.5, and counts once."""
    left = list(planted)
    for finding in ranking[: len(planted)]:
        alike = [error for error in left if error[:2] == finding[:2]]
        ious = iou_matrix(np.array([finding.box]), np.array([error.box for error in alike]).reshape(-1, 4))[0]
        if alike and ious.max() >= 0.5:
            left.remove(alike[ious.argmax()])
    return 1 - len(left) / len(planted)


def our_ranking(parts: Sequence[HeldOutBoxes]) -> list[Finding]:
    issues = sorted((issue for part in parts for issue in find_label_issues(part)), key=lambda issue: -issue.score)
    return [
        Finding(issue.records.path(issue.row).name, issue.kind, box[1:5])
        for issue in issues
        if isinstance(box := issue.label or issue.suggestion, Box)
    ]


def _cleanlab_rankings(parts: Sequence[HeldOutBoxes], folder: Path) -> dict[str, list[Finding]]:
    names, labels, predictions = [], [], []
    for records, classes, detections in parts:
        for row, record in enumerate(records):
            boxes, scores, indices = detections.of(row)
            table = np.column_stack([boxes, scores])
            names.append(records.path(row).name)
            labels.append(([box[1:5] for box in record.boxes], [classes.index(box.label) for box in record.boxes]))
            predictions.append([table[indices == index].tolist() for index in range(len(classes))])
    (folder / "cleanlab.pickle").write_bytes(pickle.dumps((labels, predictions, CLEANLAB_THRESHOLDS)))
    subprocess.run([install_apart("cleanlab", folder), "-c", CLEANLAB_SCRIPT], check=True, cwd=folder)

    rankings = pickle.loads((folder / "rankings.pickle").read_bytes())
    return {
        f"cleanlab at {threshold}": [Finding(names[image], kind, box) for image, kind, box in ranking]
        for threshold, ranking in zip(CLEANLAB_THRESHOLDS, rankings, strict=True)
    }
