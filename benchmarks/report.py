"""The size of the report on a large made-up set, and how long Chromium takes to open it, beside an empty page."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import median_milliseconds, python
from espalier.vision.images import image_size

IMAGES = 5000
CLASSES = 1000
OBJECTS = 7  # in an image, as in COCO
DETECTIONS = 100
MOST_MEGABYTES = 10
MOST_SECONDS = 2
CHROMIUM_FLAGS = (
    *("--headless", "--no-sandbox", "--disable-gpu", "--no-first-run"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
)


def main(root: Path, accelerator: str, folder: Path) -> None:
    write_large_set(sorted((root / "coco/val2017").iterdir()), folder)
    words = [f"detections={folder}/results.json", f"data.root={folder}/truth.json", "model.tree=supercategory"]
    start = time.perf_counter()
    subprocess.run(python("eval.py", *words, f"run.dir={folder}/run"), check=True, stdout=subprocess.DEVNULL)
    print(f"\nThe report on {IMAGES:,} images, {CLASSES:,} classes and {IMAGES * DETECTIONS:,} detections")
    print(f"  espalier eval takes {time.perf_counter() - start:.0f} s")
    report = folder / "run/report.html"
    print(f"  {report.stat().st_size / 1e6:.1f} MB, with a target of under {MOST_MEGABYTES}")

    if not (browser := shutil.which("chromium")):
        print("  Chromium is not installed, so the opening is not timed")
        return
    (folder / "empty.html").touch()

    def open_page(page: Path) -> None:
        flags = [*CHROMIUM_FLAGS, f"--user-data-dir={folder}/profile", f"--screenshot={folder}/page.png"]
        subprocess.run([browser, *flags, page.as_uri()], check=True, capture_output=True)

    times = median_milliseconds(
        {"empty": lambda: open_page(folder / "empty.html"), "report": lambda: open_page(report)}, 3
    )
    seconds = (times["report"] - times["empty"]) / 1000
    print(f"  It opens in {seconds:.1f} s more than an empty page, with a target of {MOST_SECONDS}")


def write_large_set(photos: list[Path], folder: Path) -> None:
    """Random boxes on real photos, so that pictures compress as usual. A third of the sure detections are misnamed."""
    rng = np.random.default_rng(0)
    images, results = [], []
    objects: list[dict[str, object]] = []
    for image in range(IMAGES):
        photo = photos[image % len(photos)]
        name = f"{image:012}.jpg"
        (folder / name).symlink_to(photo)
        size = np.array(image_size(photo))
        images.append({"id": image, "file_name": name, "width": int(size[0]), "height": int(size[1])})

        boxes = np.hstack([rng.uniform(0, 0.6, (DETECTIONS, 2)), rng.uniform(0.03, 0.4, (DETECTIONS, 2))])
        boxes *= np.tile(size, 2)
        labels = rng.integers(CLASSES, size=DETECTIONS)
        for box, label in zip(boxes[:OBJECTS].tolist(), labels.tolist(), strict=False):
            objects.append({"id": len(objects), "image_id": image, "category_id": label, "bbox": box})

        boxes *= rng.uniform(0.92, 1.08, boxes.shape)
        labels = (labels + (rng.random(DETECTIONS) < 1 / 3) * rng.integers(30, size=DETECTIONS)) % CLASSES
        scores = rng.random(DETECTIONS) * np.where(np.arange(DETECTIONS) < OBJECTS + 2, 1, 0.2)
        for box, label, score in zip(boxes.round(1).tolist(), labels.tolist(), scores.round(4).tolist(), strict=True):
            results.append({"image_id": image, "category_id": label, "bbox": box, "score": score})

    categories = [{"id": n, "name": f"species {n}", "supercategory": f"genus {n // 15}"} for n in range(CLASSES)]
    (folder / "truth.json").write_text(json.dumps({"images": images, "annotations": objects, "categories": categories}))
    (folder / "results.json").write_text(json.dumps(results))
