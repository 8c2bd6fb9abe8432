"""Time to the first step, and memory with 8 loader workers, on made-up sets of ImageNet's and COCO's size."""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image
from pytorch_lightning import Callback

from benchmarks.measure import python
from yolo9000.hierarchy.synsets import COCO_SYNSETS

LABELLED, BOXED, BOXES = 1_300_000, 118_000, 860_000
MEASURED_STEP = 2


class FirstStep(Callback):
    def __init__(self, file: str) -> None:
        self.file, self.reached = Path(file), 0.0

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self.reached = self.reached or time.time()
        if trainer.global_step == MEASURED_STEP:
            own = psutil.Process().memory_full_info().pss
            workers = sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True))
            self.file.write_text(json.dumps([self.reached, own, workers]))
            raise SystemExit(0)


def main(root: Path, accelerator: str, scratch: Path) -> None:
    print("Target: the first step within 15 s, warm. Memory is the processes' proportional share")
    for share in (0.1, 1):
        (folder := scratch / str(share)).mkdir()
        _make_up(root, folder, share)
        for cache in ("cold", "warm"):
            words = f"data.root={folder} cache.dir={folder}/cache run.dir={folder}/{cache} backbone.weights=none"
            words += f" data.workers=8 data.batch_size=8 data.train_sizes=[416] trainer.accelerator={accelerator}"
            words += f" +callbacks.first._target_={__name__}.FirstStep +callbacks.first.file={folder}/first.json"
            start = time.time()
            subprocess.run(python("train.py", *words.split()), check=True, capture_output=True)
            reached, own, workers = json.loads((folder / "first.json").read_text())
            print(
                f"  {share * LABELLED:>9,.0f} paths, {share * BOXES:>7,.0f} boxes, {cache}: {reached - start:5.1f} s; "
                f"{own / 1e9:.1f} GB in the trainer, {workers / 1e9:.1f} GB in its workers",
                flush=True,
            )


def _make_up(root: Path, folder: Path, share: float) -> None:
    """Images are hard links to a few real ones. Boxes have polygons, which make up most of a real file."""
    rng = np.random.default_rng(0)
    (folder / "nltk_data").symlink_to(root.resolve() / "nltk_data")
    sources = [str(folder / f"{number}.jpg") for number in range(50)]
    for source, photo in zip(sources, sorted((root / "coco/train2017").iterdir()), strict=False):
        Image.open(photo).resize((640, 480)).save(source)

    def link(place: Path, names: list[str]) -> None:
        place.mkdir(parents=True)
        for number, name in enumerate(names):
            os.link(sources[number % len(sources)], f"{place}/{name}")

    for line in (root / "imagenet/LOC_synset_mapping.txt").read_text().splitlines():
        link(
            folder / "imagenet/train" / line[:9],
            [f"{line[:9]}_{at}.JPEG" for at in range(round(share * LABELLED / 1000))],
        )
    (folder / "coco/annotations").mkdir(parents=True)
    for split, part in (("train2017", share), ("val2017", share / 24)):
        names, count = [f"{number:012}.jpg" for number in range(round(part * BOXED))], round(part * BOXES)
        link(folder / "coco" / split, names)
        boxes, polygon = rng.uniform(5, [320, 240] * 2, (count, 4)).round(2).tolist(), [[123.45] * 56]
        annotations = [
            {"id": at, "image_id": at % len(names), "category_id": at % 80, "bbox": box, "segmentation": polygon}
            for at, box in enumerate(boxes)
        ]
        images = [{"id": at, "file_name": name, "width": 640, "height": 480} for at, name in enumerate(names)]
        categories = [{"id": at, "name": name} for at, name in enumerate(COCO_SYNSETS)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"coco/annotations/instances_{split}.json").write_text(json.dumps(content))
