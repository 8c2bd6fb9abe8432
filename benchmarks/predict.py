"""`predict.py` as a whole process, on the 9k tree, against a plain script and against bare imports."""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.dense import DenseDetector
from benchmarks.measure import median_milliseconds, print_ratios, python
from benchmarks.yolo9000 import ANCHORS, make_decisive
from espalier.backbones.factory import BackboneFactory
from espalier.checkpoints.checkpoint import header
from espalier.distributed.devices import choose_accelerator
from espalier.io.tensor_files import write_tensors
from espalier.settings.components import shipped_config
from espalier.vision.images import find_images, read_image
from espalier.vision.transforms import resize_all
from yolo9000.hierarchy.tree_files import read_tree
from yolo9000.networks import EMA_PREFIX, build_detector
from yolo9000.specs import DetectorSpec, StoredTree

PHOTOS = 500
SIZE = 544
PASSING = 20


def main(root: Path, accelerator: str, folder: Path) -> None:
    (folder / "photos").mkdir()
    for number, photo in enumerate(find_images(f"{root}/coco")[:PHOTOS]):
        (folder / "photos" / f"{number:03}.jpg").symlink_to(photo)
    device = choose_accelerator(accelerator)
    threshold = _write_models(root, folder)

    def ours(source: str) -> list[str]:
        words = f"ckpt={folder}/ours.ckpt source={folder}/photos/{source} pictures=false run.dir={folder}/out"
        return python("predict.py", *words.split(), f"threshold={threshold}", f"accelerator={device}")

    def run(command: list[str]) -> None:
        shutil.rmtree(folder / "out", ignore_errors=True)  # `predict` replaces no earlier results
        subprocess.run(command, check=True, capture_output=True)

    works = {"imports": [sys.executable, "-c", "import torch, torchvision, pytorch_lightning"], "ours": ours("000.jpg")}
    times = median_milliseconds({name: partial(run, command) for name, command in works.items()}, 5)
    print_ratios("predict.py on one photo, the whole process", times, "ms", {"ours": round(1 / 1.3, 3)})

    seconds = {}
    for name, command in {
        "plain loop": python("-m", __name__, str(folder), str(threshold), device),
        "ours": ours(""),
    }.items():
        start = time.perf_counter()
        run(command)
        seconds[name] = time.perf_counter() - start
    print_ratios(f"predict.py on {PHOTOS} photos at {SIZE}, JSON only, start-up included", seconds, "s", {"ours": 4})
    count = sum(len(entry["objects"]) for entry in json.loads((folder / "out/predictions.json").read_text()))
    print(f"  Objects: {count:,}; the plain loop's: {sum(map(len, json.loads((folder / 'plain.json').read_text()))):,}")


@torch.no_grad()
def _write_models(root: Path, folder: Path) -> float:
    """The same random weights for both, and a threshold that about `PASSING` boxes of a photo pass."""
    torch.manual_seed(0)
    tree = read_tree(root / "darknet/9k.tree")
    config: dict[str, Any] = {
        "experiment": "yolo9000",
        "data": shipped_config("data/coco_imagenet"),
        "model": shipped_config("model/yolo9000"),
        "backbone": shipped_config("backbone/darknet19"),
    }
    del config["backbone"]["sample"]
    spec = DetectorSpec(
        tree=StoredTree.of(tree),
        nodes=tree.index,
        untrained_labels=[],
        size=SIZE,
        fit="stretch",
        canvas=None,
        box_classes=[],
        category_ids={},
        anchors=(32 * ANCHORS).tolist(),
        neck=None,
        design="darknet",
        reach=1,
    )
    detector = build_detector(spec, BackboneFactory(config["backbone"])())
    images = resize_all([read_image(path) for path in find_images(f"{folder}/photos")[:8]], SIZE, "stretch")[0]
    threshold = make_decisive(detector, torch.from_numpy(images), PASSING)
    content = {"state_dict": detector.state_dict(prefix=EMA_PREFIX), "global_step": 0}
    write_tensors(folder / "ours.ckpt", content | header(config, spec.state_dict(), {}, {}))
    torch.save(DenseDetector(detector).eval(), folder / "dense.pt")
    return threshold


@torch.inference_mode()
def _plain_loop(folder: Path, threshold: float, device: str) -> None:
    model = torch.load(folder / "dense.pt", device, weights_only=False)
    labels = []
    for path in sorted((folder / "photos").iterdir()):
        pixels = np.array(Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR))
        labels += model.find_labels(torch.from_numpy(pixels)[None].to(device), threshold, 0.45, 0.5)
    (folder / "plain.json").write_text(json.dumps(labels))


if __name__ == "__main__":
    _plain_loop(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
