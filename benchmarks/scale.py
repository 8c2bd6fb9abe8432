"""Time to the first step, and memory with 8 loader workers, on made-up sets of ImageNet's and COCO's size."""

import io
import itertools
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from pytorch_lightning import Callback, Trainer

from benchmarks.measure import python
from yolo9000.hierarchy.synsets import COCO_SYNSETS

IMAGENET_IMAGES = 1_300_000
IMAGENET_CLASSES = 1000
COCO_IMAGES = 118_000
COCO_BOXES = 860_000
IMAGE_WIDTH = 160  # so small that a file takes one block of the disk
IMAGE_HEIGHT = 120
MEASURED_STEP = 2


class FirstStep(Callback):
    """Writes the time of the first step, and the memory in use a little later, to a file. Then it ends the run."""

    def __init__(self, file: str) -> None:
        self.file = Path(file)
        self.first_step_time = 0.0

    def on_train_batch_start(self, trainer: Trainer, *_: object) -> None:
        if not self.first_step_time:
            self.first_step_time = time.time()
        if trainer.global_step == MEASURED_STEP:
            process = psutil.Process()
            trainer_bytes = process.memory_full_info().pss
            worker_bytes = sum(child.memory_full_info().pss for child in process.children(recursive=True))
            self.file.write_text(json.dumps([self.first_step_time, trainer_bytes, worker_bytes]))
            raise SystemExit(0)


def main(root: Path, accelerator: str, scratch: Path) -> None:
    print("Target: the first step within 15 s, warm. Memory is the processes' proportional share")
    for share in (0.1, 1):
        folder = scratch / str(share)
        folder.mkdir()
        _write_data(root, folder, share)
        for cache_state in ("cold", "warm"):
            seconds, trainer_bytes, worker_bytes = _measure(folder, folder / cache_state, accelerator)
            print(
                f"  {share * IMAGENET_IMAGES:>9,.0f} paths, {share * COCO_BOXES:>7,.0f} boxes, {cache_state}: "
                f"{seconds:5.1f} s; {trainer_bytes / 1e9:.1f} GB in the trainer, "
                f"{worker_bytes / 1e9:.1f} GB in its workers",
                flush=True,
            )


def _measure(folder: Path, run_folder: Path, accelerator: str) -> tuple[float, int, int]:
    """The seconds to the first step, and the bytes of the trainer and of its workers."""
    settings = [
        f"data.root={folder}",
        f"cache.dir={folder}/cache",
        f"run.dir={run_folder}",
        "backbone.weights=none",
        "data.workers=8",
        "data.batch_size=8",
        "data.train_sizes=[416]",
        f"trainer.accelerator={accelerator}",
        f"+callbacks.first._target_={__name__}.FirstStep",
        f"+callbacks.first.file={folder}/first.json",
    ]
    start = time.time()
    subprocess.run(python("train.py", *settings), check=True, capture_output=True)
    first_step_time, trainer_bytes, worker_bytes = json.loads((folder / "first.json").read_text())
    return first_step_time - start, trainer_bytes, worker_bytes


def _write_data(root: Path, folder: Path, share: float) -> None:
    """With this share of the real sets' sizes. The images are small copies of a real one."""
    (folder / "nltk_data").symlink_to(root.resolve() / "nltk_data")
    jpegs = _distinct_jpegs(min((root / "coco/train2017").iterdir()))

    images_per_class = round(share * IMAGENET_IMAGES / IMAGENET_CLASSES)
    for line in (root / "imagenet/LOC_synset_mapping.txt").read_text().splitlines():
        wordnet_id = line.split()[0]
        names = [f"{wordnet_id}_{number}.JPEG" for number in range(images_per_class)]
        _write_images(jpegs, folder / "imagenet/train" / wordnet_id, names)

    rng = np.random.default_rng(0)
    (folder / "coco/annotations").mkdir(parents=True)
    for split, split_share in (("train2017", share), ("val2017", share / 24)):
        names = [f"{number:012}.jpg" for number in range(round(split_share * COCO_IMAGES))]
        _write_images(jpegs, folder / "coco" / split, names)
        content = _coco_content(names, round(split_share * COCO_BOXES), rng)
        (folder / f"coco/annotations/instances_{split}.json").write_text(json.dumps(content))


def _distinct_jpegs(photo: Path) -> Iterator[bytes]:
    """Each ends in a comment of its own, because a run keeps copies of its training images out of validation."""
    buffer = io.BytesIO()
    Image.open(photo).resize((IMAGE_WIDTH, IMAGE_HEIGHT)).save(buffer, "JPEG", quality=20)
    picture, end_marker = buffer.getvalue()[:-2], buffer.getvalue()[-2:]
    for number in itertools.count():
        yield picture + b"\xff\xfe\x00\x0a" + b"%08d" % number + end_marker


def _write_images(jpegs: Iterator[bytes], folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True)
    for name in names:
        (folder / name).write_bytes(next(jpegs))


def _coco_content(names: list[str], box_count: int, rng: np.random.Generator) -> dict[str, object]:
    """The boxes have polygons, which make up most of a real file."""
    boxes = rng.uniform(5, [IMAGE_WIDTH / 2, IMAGE_HEIGHT / 2] * 2, (box_count, 4)).round(2).tolist()
    polygon = [[123.45] * 56]
    annotations = [
        {
            "id": number,
            "image_id": number % len(names),
            "category_id": number % len(COCO_SYNSETS),
            "bbox": box,
            "segmentation": polygon,
        }
        for number, box in enumerate(boxes)
    ]
    return {
        "images": [
            {"id": number, "file_name": name, "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT}
            for number, name in enumerate(names)
        ],
        "annotations": annotations,
        "categories": [{"id": number, "name": name} for number, name in enumerate(COCO_SYNSETS)],
    }
