"""Tag completion where real libraries are: few photos with many tags missing, very many photos, and large ones."""

import io
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import espalier
from annotation.taggers.features import FeatureExtractor
from benchmarks.measure import print_ratios, python
from espalier.data.tag_sets import TagSet, read_tag_set
from espalier.io.cache import Cache, content_key
from espalier.io.tables import write_table
from espalier.io.xmp import Packet
from espalier.loading.keywords import SUBJECT
from espalier.vision.images import DecodedImage

FEW_PHOTOS = 500
REMOVED_SHARE = 0.4
MANY_PHOTOS = 100_000
LARGE_PHOTOS = 32


def main(root: Path, accelerator: str, folder: Path) -> None:
    corel = read_tag_set(root, "corel5k", None, None)
    few_photos(corel, folder)
    run = espalier.train(
        "experiment=annotation_fast", f"data.root={root}", "logger=csv", f"run.dir={folder}/run"
    ).folder
    many_photos(corel, run, folder)
    large_photos(corel, run, folder)


def few_photos(corel: TagSet, folder: Path, *words: str) -> None:
    """The test images keep all their tags."""
    assert corel.test
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rows = []
        for row in rng.permutation(len(corel.train)).tolist():
            if tags := [tag for tag in corel.train[row].labels if rng.random() >= REMOVED_SHARE]:
                rows.append((corel.train[row].file, ";".join(tags) + ";", "train"))
        rows[FEW_PHOTOS:] = [(record.file, ";".join(record.labels) + ";", "test") for record in corel.test]
        write_table(folder / "tags.csv", [("file", "tags", "split"), *rows])

        data = [f"data.root={corel.train.root}", f"data.labels={folder}/tags.csv", f"seed={seed}"]
        run = espalier.train("experiment=annotation_fast", *data, "logger=csv", f"run.dir={folder}/few{seed}", *words)
        for metric in ("test/f1", "test/completion_recall"):
            value, gain, low, high = (run.metrics[metric + end] for end in ("", "_gain", "_gain_low", "_gain_high"))
            print(f"Seed {seed}, {metric}: {value:.3f}. The lattice adds {gain:+.3f} ({low:+.3f} to {high:+.3f})")


def many_photos(corel: TagSet, run: Path, folder: Path) -> None:
    """Tiny files stand for the photos, and get the cached features of Corel5k's test images. Half have a keyword."""
    assert corel.test
    predictor = espalier.load(run).predictor
    architecture = predictor.context.build_backbone.architecture()
    source_paths = list(map(corel.test.path, range(len(corel.test))))
    features = FeatureExtractor(predictor.taggers, architecture, Cache())(source_paths).features
    extractor = FeatureExtractor(predictor.taggers, architecture, Cache(folder / "cache"))
    parts = features.split([len(tagger.emphasis) for tagger in extractor.frozen_taggers], dim=1)

    contents = [_tiny_jpeg(record.labels[: row % 2]) for row, record in enumerate(corel.test)]
    for number in range(MANY_PHOTOS):
        row = number % len(contents)
        path = folder / f"many/{number // 1000}/{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[row] + str(number).encode())
        for feature_cache, part in zip(extractor.feature_caches, parts, strict=True):
            feature_cache.get_by_content([path], [content_key(path)], lambda _: [part[row].numpy()])  # noqa: B023

    print(f"\n{MANY_PHOTOS:,} photos whose features are cached. The targets are 120 s and 3 GB")
    common = ["-m", "espalier", "predict", f"ckpt={run}", f"source={folder}/many", f"cache.dir={folder}/cache"]
    trials = {"first, with hashing": "pictures=false", "again": "pictures=false", "again, with sidecars": "format=xmp"}
    for number, (title, word) in enumerate(trials.items()):
        start = time.perf_counter()
        process = subprocess.Popen(python(*common, word, f"run.dir={folder}/out{number}"))
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(f"  {title:<22}{time.perf_counter() - start:6.1f} s {usage.ru_maxrss / 1e6:5.2f} GB", flush=True)


def _tiny_jpeg(keywords: tuple[str, ...]) -> bytes:
    packet = Packet.parse(b"", "")
    packet.add(SUBJECT, keywords)
    file = io.BytesIO()
    Image.new("RGB", (16, 16)).save(file, "JPEG", xmp=packet.to_bytes())
    return file.getvalue()


def large_photos(corel: TagSet, run: Path, folder: Path) -> None:
    """The plain loop decodes each photo whole, and sends it through the same encoders, one at a time."""
    (folder / "large").mkdir()
    rng = np.random.default_rng(0)
    for row in range(LARGE_PHOTOS):
        pixels = np.asarray(Image.open(corel.train.path(row)).convert("RGB").resize((4000, 3000)))
        grain = rng.integers(0, 16, pixels.shape, np.uint8)
        Image.fromarray(pixels.clip(max=240) + grain).save(folder / f"large/{row}.jpg", quality=92)
    model = espalier.load(run, cache={"dir": str(folder / "cold")})

    @torch.inference_mode()
    def plain_loop() -> None:
        for path in (folder / "large").iterdir():
            image = Image.open(path).convert("RGB")
            for tagger in model.predictor.taggers:
                tagger.features([DecodedImage(np.asarray(image), image.size)])

    milliseconds = {}
    for name, work in {"plain loop": plain_loop, "ours": lambda: model(folder / "large")}.items():
        start = time.perf_counter()
        work()
        milliseconds[name] = 1000 * (time.perf_counter() - start) / LARGE_PHOTOS
    print_ratios("A 12-megapixel JPEG from cold", milliseconds, "ms", {"ours": 2})
