"""Our detector against the dense baseline, on darknet's 9k tree, with real images and random weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from benchmarks.dense import DenseDetector
from benchmarks.measure import describe_machine, median_milliseconds, peak_bytes, print_ratios
from espalier.backbones.factory import BackboneFactory
from espalier.data.augmentation import Augmentation
from espalier.data.box_sets import read_box_set
from espalier.data.datamodules.joint_batches import TrainBatches
from espalier.data.formats.imagenet import read_imagenet_folder
from espalier.distributed.devices import choose_accelerator, has_bf16
from espalier.loading.batches import Targets, TrainBatch
from espalier.loading.sampling import BatchPlan, MixedStream
from espalier.settings.components import shipped_config
from espalier.settings.composition import compose
from espalier.settings.defaults import default_group
from espalier.vision.transforms import ResizeTransform
from yolo9000.descriptions import describe_objects
from yolo9000.hierarchy.labels import tree_for
from yolo9000.models.anchor_heads import AnchorHead
from yolo9000.models.detector import Detector
from yolo9000.models.loss import LossSettings, region_loss
from yolo9000.postprocess import Options, postprocess
from yolo9000.wordtree import WordTree

ANCHORS = torch.tensor([[0.77871, 1.14074], [3.00525, 4.31277], [9.22725, 9.61974]])  # the released YOLO9000's
PASSING_BOXES = 50
INFERENCE_BATCH = {"cpu": 1, "cuda": 32}
TRAINING_BATCH = {"cpu": 8, "cuda": 32}  # what a device takes in one pass when training
BASELINE = "dense float32"


def main(root: Path, accelerator: str, folder: Path) -> None:
    device = torch.device(choose_accelerator(accelerator))
    dtypes = {"ours float32": torch.float32} | ({"ours bf16": torch.bfloat16} if has_bf16(device.type) else {})
    print(describe_machine(device))

    torch.manual_seed(0)
    tree, draw = _real_batches(root, device)
    backbone = BackboneFactory(default_group("backbone/darknet19"))()
    detector = Detector(backbone, None, AnchorHead(backbone.channels, ANCHORS, tree)).to(device)
    _compare_training(detector, draw(416, TRAINING_BATCH[device.type]), dtypes)
    _compare_inference(detector, draw(544, INFERENCE_BATCH[device.type]).images, dtypes)


def _real_batches(root: Path, device: torch.device) -> tuple[WordTree, Callable[[int, int], TrainBatch]]:
    boxes = read_box_set(root, "--data", "coco", None).train
    labels = read_imagenet_folder(root / "imagenet")[0]
    tree, nodes = tree_for([*boxes.classes, *labels.classes], (), root / "darknet" / "9k.tree")
    augmentation = Augmentation(**compose(["recipe=full", "data.root=."])["data"]["augmentation"])
    batches = TrainBatches(boxes, labels, nodes, augmentation, "stretch", max_boxes=30)
    stream = MixedStream(len(boxes), len(labels), labels_per_box=4, seed=0)

    def draw(size: int, count: int) -> TrainBatch:
        images, targets, *_ = batches[BatchPlan(size, [stream[position] for position in range(4, 4 + count)])]
        return TrainBatch(images.to(device), Targets(*(column.to(device) for column in targets)))

    return tree, draw


def _compare_training(detector: Detector, batch: TrainBatch, dtypes: dict[str, torch.dtype]) -> None:
    settings = LossSettings(**shipped_config("model/yolo9000")["loss"])
    device = batch.images.device

    def step(model: Detector, dtype: torch.dtype) -> float:
        """Gradients accumulate, as between the passes of a real step, so their buffers are not counted as memory."""
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype != torch.float32):
            output = model(batch.images)
        terms = region_loss(output, cast(AnchorHead, model.head), batch.targets, settings, with_prior=False)
        loss = torch.stack(list(terms.values())).sum()
        loss.backward()
        return loss.item()

    works = {BASELINE: partial(step, DenseDetector(detector), torch.float32)}
    works |= {name: partial(step, detector, dtype) for name, dtype in dtypes.items()}
    title = f"Forward, loss and backward at 416, {len(batch.images)} images mixed 4:1"
    print_ratios(
        title,
        median_milliseconds(works, 5 if device.type == "cpu" else 30),
        "ms",
        {"ours float32": 2.2, "ours bf16": 4},
    )
    memory = {name: peak_bytes(work, device) / 1e6 for name, work in works.items()}
    print_ratios("Its peak activation memory", memory, "MB", dict.fromkeys(dtypes, 2))
    print("  Loss: " + ", ".join(f"{name} {work():.2f}" for name, work in works.items()))


@torch.no_grad()
def make_decisive(detector: Detector, images: Tensor, passing: int) -> float:
    """Random weights would be unsure at the root and stop there. These go deep, to varied labels, as trained ones do.

    Returns the threshold that so many boxes an image pass.
    """
    head = detector.head
    output = detector.eval()(images)
    head.class_weight.data *= 10 / output.embeddings.square().mean().sqrt()
    descendants = np.bincount(head.tree.paths[head.tree.paths >= 0])
    head.class_bias.data += 8 * torch.from_numpy(descendants).log().to(images.device)
    ranked = output.objectness.flatten().sort(descending=True).values
    return ranked[passing * len(images) - 1 :][:2].mean().item()


@torch.no_grad()
def _compare_inference(detector: Detector, images: Tensor, dtypes: dict[str, torch.dtype]) -> None:
    head = detector.head
    threshold = make_decisive(detector, images, PASSING_BOXES)
    options = Options(threshold=threshold, nms="objects", nms_iou=0.45, tree_threshold=0.5)
    dense = DenseDetector(detector).eval()

    def detect(model: Detector) -> list[list[int]]:
        labels = []
        for detections in postprocess(model(images), head, options):
            objects = describe_objects(detections, head.tree, ResizeTransform(), (544, 544))
            labels.append([head.tree.index[detected["id"]] for detected in objects])
        return labels

    works = {BASELINE: partial(dense.find_labels, images, threshold, options.nms_iou, options.tree_threshold)}
    works |= {name: partial(detect, detector.for_inference(dtype)) for name, dtype in dtypes.items()}
    title = f"Inference at 544, batch {len(images)}, {PASSING_BOXES} boxes an image passing, decoding included"
    print_ratios(title, median_milliseconds(works, 20), "ms", {"ours float32": 3, "ours bf16": 5.5})
    baseline, ours = (works[name]()[0] for name in (BASELINE, "ours float32"))
    depth = head.tree.depths[ours].mean()
    print(f"  First image: {len(ours)} objects at mean depth {depth:.1f}; the baseline's labels: {baseline == ours}")
