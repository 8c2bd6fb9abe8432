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
from espalier.settings.composition import compose


def main(root: Path, accelerator: str, folder: Path) -> None:
    file = root / "coco/annotations/instances_val2017.json"
    _load(file, root / "coco/val2017", "COCO's images")
    content, zoom = json.loads(file.read_text()), 10**0.5
    content["images"] = content["images"][:40]
    kept = {image["id"] for image in content["images"]}
    content["annotations"] = [
        one | {"bbox": [value * zoom for value in one["bbox"]]}
        for one in content["annotations"]
        if one["image_id"] in kept
    ]
    for image in content["images"]:
        image["width"], image["height"] = size = round(image["width"] * zoom), round(image["height"] * zoom)
        Image.open(root / "coco/val2017" / image["file_name"]).resize(size).save(
            folder / image["file_name"], quality=90
        )
    (folder / "large.json").write_text(json.dumps(content))
    _load(folder / "large.json", folder, "images with ten times the pixels")


def _load(file: Path, images: Path, what: str) -> None:
    records = read_coco(file, images).records
    records = records.take(np.flatnonzero(records.boxes.ends > records.boxes.starts))
    augmentation = Augmentation(**compose(["recipe=full", "data.root=."])["data"]["augmentation"])
    ours = TrainBatches(records, records, dict.fromkeys(records.classes, 0), augmentation, "stretch", 30)
    stream, count = MixedStream(len(records), 0, 0, 0), len(records) // 8 * 8
    plans = [BatchPlan(416, [stream[start + place] for place in range(8)]) for start in range(0, count, 8)]
    transforms = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomResizedCrop(416, scale=(0.6, 1)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(brightness=0.25, saturation=0.25, hue=0.1),
            v2.SanitizeBoundingBoxes(),
        ]
    )
    with contextlib.redirect_stdout(io.StringIO()):
        plain = datasets.CocoDetection(images, str(file), transforms=transforms)
    rows = [row for row, image in enumerate(plain.ids) if plain.coco.getAnnIds(image)][:count]
    theirs = datasets.wrap_dataset_for_transforms_v2(plain, target_keys=("boxes", "labels"))
    works: dict[str, Callable[[], object]] = {
        "torchvision": lambda: [
            torch.stack([theirs[row][0] for row in rows[at : at + 8]]) for at in range(0, count, 8)
        ],
        "ours": lambda: [ours[plan] for plan in plans],
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    times = {name: total / count for name, total in median_milliseconds(works, 3).items()}
    torch.set_num_threads(threads)
    print_ratios(f"Loading and augmenting {what} to 416, on one core", times, "ms", {"ours": 2})
