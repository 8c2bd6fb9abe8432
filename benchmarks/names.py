"""A detector that was trained on VOC's boxes alone, on classes that it knows only by name.

It uses your own cache. With an empty one, embedding the 9,418 names takes half an hour of one core.
"""

import subprocess
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from pytorch_lightning.utilities import move_data_to_device

import espalier
from benchmarks.measure import median_milliseconds, print_ratios, python
from espalier.data.formats.imagenet import read_imagenet_folder
from espalier.io.cache import Cache
from espalier.loading.inputs import BatchInputs
from espalier.metrics.hierarchy import hierarchical_scores
from espalier.settings.overrides import as_words
from yolo9000.cached_maps import FrozenFeatures
from yolo9000.decoding import ALWAYS_DESCEND, descend
from yolo9000.models.head import Embeddings
from yolo9000.names.detector import NamedDetector
from yolo9000.predictors import Yolo9000Predictor
from yolo9000.wordtree import WordTree

THRESHOLDS = np.arange(0, 100) / 100
TIMED_PHOTOS = 10


def main(root: Path, accelerator: str, folder: Path) -> None:
    words = ["experiment=yolo9000_fast", "data=voc_imagenet", f"data.root={root}", "data.labels=none"]
    run = espalier.train(*words, f"trainer.accelerator={accelerator}", f"run.dir={folder}/run")
    score_added_classes(run.folder, root, folder)
    compare_descent_with_a_flat_choice(run.folder, root, accelerator)
    time_many_classes(run.folder, root, accelerator)


def imagenet_classes(root: Path) -> list[str]:
    return sorted(path.name for path in (root / "imagenet/ILSVRC/Data/CLS-LOC/train").iterdir())


def score_added_classes(run: Path, root: Path, folder: Path) -> None:
    of_imagenet = {"data.labels": root / "imagenet", "add_classes": imagenet_classes(root)}
    of_coco = {"data.boxes": root / "coco", "data.box_format": "coco", "add_classes": root / "darknet/coco.names"}
    for name, settings, target in (("ImageNet", of_imagenet, 0.55), ("COCO", of_coco, 0.2)):
        scored = espalier.evaluate(run, *as_words(settings | {"run.dir": folder / name}))
        print(f"\n{name}: map50_name_only is {scored.metrics['test/map50_name_only']:.3f}. The target is {target}.")


def compare_descent_with_a_flat_choice(run: Path, root: Path, accelerator: str) -> None:
    predictor = espalier.load(run, add_classes=str(root / "darknet/9k.tree"), accelerator=accelerator).predictor
    tree = predictor.tree
    parts = read_imagenet_folder(root / "imagenet")
    images = parts.test or parts.val
    labels = [tree.index[record.labels[0]] for record in images]
    targets = tree.paths[labels]
    embeddings = best_boxes(predictor, [images.path(row) for row in range(len(images))])

    def scores(paths: np.ndarray, probabilities: np.ndarray, threshold: float) -> tuple[float, float]:
        return hierarchical_scores(paths, probabilities, targets, threshold)

    def top1(paths: np.ndarray) -> float:
        """A class below the label counts too."""
        return float((paths == np.array(labels)[:, None]).any(1).mean())

    paths, probabilities = (part.cpu().numpy() for part in descend(predictor.network.head, embeddings, ALWAYS_DESCEND))
    descents = np.array([scores(paths, probabilities, threshold) for threshold in THRESHOLDS])
    print(f"\n{len(tree):,} nodes, {len(images)} images. Hierarchical precision and recall:")
    print(f"  Descent to a leaf has a top-1 of {top1(paths):.3f}. At a threshold of 0.5: {descents[50].round(3)}")

    for name, flat_paths in flat_choices(tree, embeddings.vectors.cpu().numpy()).items():
        precision, recall = scores(flat_paths, np.ones(flat_paths.shape), 0)
        as_good = descents[descents[:, 1] >= recall]
        verdict = f"has a precision of {as_good[:, 0].max():.3f}" if len(as_good) else "never gets there"
        print(f"  A flat choice among {name} has a top-1 of {top1(flat_paths):.3f}: [{precision:.3f} {recall:.3f}]")
        print(f"    At that recall, descent {verdict}. Its highest recall is {descents[:, 1].max():.3f}.")


@torch.inference_mode()
def best_boxes(predictor: Yolo9000Predictor, paths: list[Path]) -> Embeddings:
    """Those of the box with the highest objectness in each image, from the features that `eval` has cached."""
    network = cast(NamedDetector, predictor.network)
    size = predictor.spec.size
    features = FrozenFeatures(network.detector, predictor.context.build_backbone.architecture(), "area", Cache(), [])
    inputs = BatchInputs(size, network.cell, features.cache_at(size), with_thumbnails=True)
    siglip_maps = features.siglip_cache_at(size, network.siglip)
    device = network.head.device

    vectors = []
    for path in paths:
        own = move_data_to_device(inputs.cached_batch([path]), device)
        maps = torch.from_numpy(np.stack(siglip_maps.get([path]))).to(device)
        vectors.append(network.detect(own, maps).best_embeddings().vectors)
    return Embeddings(torch.cat(vectors), torch.zeros(len(paths), dtype=torch.long, device=device))


def flat_choices(tree: WordTree, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """The path to the one name that fits each box best, which takes no account of its relatives."""
    own_shares = probabilities.copy()
    for parent, children in tree.children.items():
        if parent >= 0:
            own_shares[:, parent] -= probabilities[:, children].sum(1)
    leaves = np.array(tree.leaves)
    return {
        "all names": tree.paths[own_shares.argmax(1)],
        "the leaves": tree.paths[leaves[own_shares[:, leaves].argmax(1)]],
    }


def time_many_classes(run: Path, root: Path, accelerator: str) -> None:
    photos = sorted((root / "coco/val2017").iterdir())[:TIMED_PHOTOS]
    classes = {"9,418 classes": str(root / "darknet/9k.tree"), "20 classes": imagenet_classes(root)}
    models = {name: espalier.load(run, add_classes=added, accelerator=accelerator) for name, added in classes.items()}
    calls = {name: partial(model, photos) for name, model in models.items()}
    print_ratios(f"{TIMED_PHOTOS} photos. The target is at most 1.2x.", median_milliseconds(calls, 3), "ms", {})

    def start_up(added: object) -> None:
        script = f"import espalier; espalier.load({str(run)!r}, add_classes={added!r})({str(photos[0])!r})"
        subprocess.run(python("-c", script), check=True)

    starts = {name: partial(start_up, added) for name, added in classes.items()}
    print_ratios("One photo in a new process.", median_milliseconds(starts, 1), "ms", {})
