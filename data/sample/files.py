"""The sample on disk: scenes as COCO, VOC and Corel5k, portraits as ImageNet, and the tree in darknet's format."""

import hashlib
import json
import random
from pathlib import Path
from xml.etree import ElementTree

from espalier.io.cache import Cache
from espalier.io.console import progress
from espalier.records import Box

from ..formats.imagenet import KAGGLE_IMAGES
from ..formats.imagenet_validation import KAGGLE_SOLUTION
from .scenes import HEIGHT, WIDTH, Scene, crowded_scene, portrait
from .things import BOX_CLASSES, LABEL_CLASSES, PARENTS, box_class

TREE_FILE = "sample.tree"
RESULTS_FOLDER = "results"
SCENES = {"train": 1500, "val": 200}
VOC_SCENES = {"train": 250, "val": 200, "test": 150}
TAGGED_SCENES = {"train": 1200, "test": 200}
PORTRAITS_PER_CLASS = {"train": 100, "val": 30}


def sample_root(cache: Cache) -> Path:
    """A folder to use as `data.root`. It is keyed by the code that draws it."""
    code = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return cache.folder("sample", hashlib.sha256(code).hexdigest(), write_sample)


def write_sample(
    root: Path,
    scenes: dict[str, int] = SCENES,
    portraits: dict[str, int] = PORTRAITS_PER_CLASS,
    voc: dict[str, int] = VOC_SCENES,
    tagged: dict[str, int] = TAGGED_SCENES,
) -> None:
    """The other arguments are the number of images in each split: of COCO, of each ImageNet class, VOC and Corel5k."""
    _write_corel(root / "corel5k", tagged)
    _write_voc(root, voc)
    for split, count in scenes.items():
        _write_coco(root / "coco", split, count)
    _write_imagenet(root / "imagenet", portraits)
    _write_tree(root / TREE_FILE)


def _write_tree(file: Path) -> None:
    """A line for each node, with the index of its parent."""
    index = {name: line for line, name in enumerate(PARENTS)}
    lines = [f"{name} {index[parent] if parent else -1}\n" for name, parent in PARENTS.items()]
    file.write_text("".join(lines))


def _write_coco(folder: Path, split: str, count: int) -> None:
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for number in progress(range(1, count + 1), f"Drawing the sample's {split} scenes"):
        scene = crowded_scene(random.Random(f"scene {split} {number}"))
        _save(scene, folder / f"{split}2017" / f"{number:06}.jpg")
        images.append({"id": number, "file_name": f"{number:06}.jpg", "width": WIDTH, "height": HEIGHT})
        for thing in scene.things:
            width, height = thing.x2 - thing.x1, thing.y2 - thing.y1
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": BOX_CLASSES.index(box_class(thing.label)) + 1,
                    "bbox": [thing.x1, thing.y1, width, height],
                    "area": width * height,
                    "iscrowd": 0,
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(BOX_CLASSES, start=1)]
    (folder / "annotations").mkdir(exist_ok=True)
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "annotations" / f"instances_{split}2017.json").write_text(json.dumps(content))


def _write_corel(folder: Path, counts: dict[str, int]) -> None:
    """With few things in a scene: Corel5k's images have up to five tags."""
    for split, count in counts.items():
        samples = []
        for number in progress(range(count), f"Drawing the sample's tagged {split} scenes"):
            scene = crowded_scene(random.Random(f"tags {split} {number}"), tries=(1, 2))
            name = f"{split}_{number:04}.jpeg"
            _save(scene, folder / "images" / name)
            samples.append({"image_name": name, "image_labels": scene.tags})
        (folder / f"{split}.json").write_text(json.dumps({"samples": samples}))


def _write_voc(root: Path, counts: dict[str, int]) -> None:
    """In the layout of the 2011 archive, with the results of a made-up detector for `val` and `test`."""
    folder = root / "TrainVal/VOCdevkit/VOC2011"
    for new_folder in (folder / "Annotations", folder / "ImageSets/Main", root / RESULTS_FOLDER):
        new_folder.mkdir(parents=True)
    results = dict.fromkeys(BOX_CLASSES, "")
    for split, count in counts.items():
        names = [f"{split}_{number:04}" for number in range(count)]
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(names) + "\n")
        for name in progress(names, f"Drawing the sample's VOC {split} scenes"):
            rng = random.Random(f"voc {name}")
            scene = crowded_scene(rng)
            _save(scene, folder / "JPEGImages" / f"{name}.jpg")
            ElementTree.ElementTree(_voc_annotation(scene)).write(folder / "Annotations" / f"{name}.xml")
            if split == "train":
                continue
            for box, score in _made_up_detections(rng, scene.things):
                corners = f"{box.x1 + 1:.1f} {box.y1 + 1:.1f} {box.x2:.1f} {box.y2:.1f}"
                results[box.label] += f"{name} {score:.4f} {corners}\n"
    for label, text in results.items():
        (root / RESULTS_FOLDER / f"comp4_det_test_{label}.txt").write_text(text)


def _voc_annotation(scene: Scene) -> ElementTree.Element:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    annotation = ElementTree.Element("annotation")
    add(annotation, "size", width=WIDTH, height=HEIGHT, depth=3)
    for thing in scene.things:
        x1, y1, x2, y2 = map(round, thing[1:5])
        element = add(annotation, "object", name=box_class(thing.label), difficult=0)
        add(element, "bndbox", xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
    return annotation


def _made_up_detections(rng: random.Random, things: list[Box]) -> list[tuple[Box, float]]:
    """A detector that looks at each box alone: it repeats itself, and cannot tell a ball from a pumpkin."""
    detections = []
    for thing in things:
        label = box_class(thing.label)
        lookalike = {"ball": "pumpkin", "pumpkin": "ball"}.get(label)
        wrong_label = lookalike or rng.choice(BOX_CLASSES)
        detections += [
            _detection(rng, thing, label, jitter=0.04, doubt=0.6),
            _detection(rng, thing, label, jitter=0.15, doubt=0.8),
            _detection(rng, thing, wrong_label, jitter=0.04, doubt=0.6 if lookalike else 1),
        ]
    return detections


def _detection(rng: random.Random, thing: Box, label: str, jitter: float, doubt: float) -> tuple[Box, float]:
    """Each edge moves by up to twice `jitter` of the box's side, and the score falls short of 1 by up to `doubt`."""

    def moved(edge: float, side: float) -> float:
        return edge + side * rng.uniform(-jitter, jitter) * 2

    width = thing.x2 - thing.x1
    height = thing.y2 - thing.y1
    box = Box(label, moved(thing.x1, width), moved(thing.y1, height), moved(thing.x2, width), moved(thing.y2, height))
    return box, 1 - doubt * rng.uniform(0.3, 1)


def _write_imagenet(folder: Path, counts: dict[str, int]) -> None:
    rows = ["ImageId,PredictionString"]
    for kind in progress(LABEL_CLASSES, "Drawing the sample's portraits"):
        for number in range(counts["train"]):
            scene = portrait(random.Random(f"portrait train {kind} {number}"), kind)
            _save(scene, folder / KAGGLE_IMAGES / "train" / kind / f"{kind}_{number}.JPEG")
        for number in range(counts["val"]):
            scene = portrait(random.Random(f"portrait val {kind} {number}"), kind)
            name = f"val_{len(rows):05}"
            _save(scene, folder / KAGGLE_IMAGES / "val" / f"{name}.JPEG")
            x1, y1, x2, y2 = map(round, scene.things[0][1:5])
            rows.append(f"{name},{kind} {x1} {y1} {x2 - 1} {y2 - 1}")
    (folder / KAGGLE_SOLUTION).write_text("\n".join(rows) + "\n")


def _save(scene: Scene, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scene.image.save(path, "JPEG", quality=90)
