"""Loading and augmenting images with boxes, against torchvision."""

import contextlib
import io
import json
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision import datasets
from torchvision.transforms import v2

from benchmarks.measure import median_milliseconds, print_ratios
from espalier.data.augmentation import Augmentation
from espalier.data.datamodules.joint_batches import TrainBatches
from espalier.data.formats.coco import read_coco
from espalier.loading.sampling import BatchPlan, MixedStream
from espalier.records import Records
from espalier.settings.composition import compose

SIZE = 416
BATCH_SIZE = 8
ENLARGED_IMAGES = 40
ZOOM = 10**0.5  # ten times the pixels


def main(root: Path, accelerator: str, folder: Path) -> None:
    annotations = root / "coco/annotations/instances_val2017.json"
    images = root / "coco/val2017"
    _compare(annotations, images, "COCO's images")
    _compare(_write_enlarged(annotations, images, folder), folder, "images with ten times the pixels")


def _write_enlarged(annotations: Path, images: Path, folder: Path) -> Path:
    """Write larger copies of the first images into `folder`, and return their annotation file."""
    content = json.loads(annotations.read_text())
    content["images"] = content["images"][:ENLARGED_IMAGES]
    image_ids = {image["id"] for image in content["images"]}
    content["annotations"] = [entry for entry in content["annotations"] if entry["image_id"] in image_ids]
    for entry in content["annotations"]:
        entry["bbox"] = [value * ZOOM for value in entry["bbox"]]
    for image in content["images"]:
        image["width"] = round(image["width"] * ZOOM)
        image["height"] = round(image["height"] * ZOOM)
        enlarged = Image.open(images / image["file_name"]).resize((image["width"], image["height"]))
        enlarged.save(folder / image["file_name"], quality=90)
    file = folder / "large.json"
    file.write_text(json.dumps(content))
    return file


def _compare(annotations: Path, images: Path, description: str) -> None:
    records = read_coco(annotations, images).records
    records = records.take(np.flatnonzero(records.boxes.ends > records.boxes.starts))
    count = len(records) // BATCH_SIZE * BATCH_SIZE
    loaders = {"torchvision": _torchvision_loader(annotations, images, count), "ours": _our_loader(records, count)}

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    times = {name: total / count for name, total in median_milliseconds(loaders, 3).items()}
    torch.set_num_threads(threads)
    print_ratios(f"Loading and augmenting {description} to {SIZE}, on one core", times, "ms", {"ours": 2})


def _our_loader(records: Records, count: int) -> Callable[[], object]:
    augmentation = Augmentation(**compose(["recipe=full", "data.root=."])["data"]["augmentation"])
    batches = TrainBatches(records, records, dict.fromkeys(records.classes, 0), augmentation, "stretch", max_boxes=30)
    stream = MixedStream(len(records), 0, 0, seed=0)
    draws = [stream[position] for position in range(count)]
    plans = [BatchPlan(SIZE, draws[start : start + BATCH_SIZE]) for start in range(0, count, BATCH_SIZE)]
    return lambda: [batches[plan] for plan in plans]


def _torchvision_loader(annotations: Path, images: Path, count: int) -> Callable[[], object]:
    transforms = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResizedCrop(SIZE, scale=(0.6, 1)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(brightness=0.25, saturation=0.25, hue=0.1),
            v2.SanitizeBoundingBoxes(),
        ]
    )
    with contextlib.redirect_stdout(io.StringIO()):
        coco = datasets.CocoDetection(images, str(annotations), transforms=transforms)
    rows = [row for row, image_id in enumerate(coco.ids) if coco.coco.getAnnIds(image_id)][:count]
    data_set = datasets.wrap_dataset_for_transforms_v2(coco, target_keys=("boxes", "labels"))

    def load_batch(start: int) -> torch.Tensor:
        return torch.stack([data_set[row][0] for row in rows[start : start + BATCH_SIZE]])

    return lambda: [load_batch(start) for start in range(0, count, BATCH_SIZE)]
