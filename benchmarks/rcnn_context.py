"""Features of 2,000 given boxes an image, by our two paths and by a plain one. Real images, random weights."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
import torchvision
from torch import Tensor

from benchmarks.measure import describe_machine, median_milliseconds, print_ratios
from espalier.backbones.factory import BackboneFactory
from espalier.backbones.timm_models import TimmBackbone
from espalier.data.formats.voc_splits import choose_year, read_lists
from espalier.distributed.devices import PRECISIONS, choose_accelerator, choose_precision
from espalier.settings.components import shipped_config
from espalier.settings.defaults import default_group
from espalier.vision.images import DecodedImage, read_image
from rcnn_context.detector.network import RegionNetwork, RegionSettings, SharedNetwork, WarpedNetwork
from rcnn_context.detector.regions import with_context

BOXES = 2000
PLAIN_BATCH = 128
VOC_CLASSES = 20


def main(root: Path, accelerator: str, folder: Path) -> None:
    device = torch.device(choose_accelerator(accelerator))
    print(describe_machine(device))
    records = read_lists(choose_year(root, None)[1], limit=1)[0]
    image = read_image(records.root / records[0].file)
    corners = np.sort(np.random.default_rng(0).random((BOXES, 2, 2)), axis=1) * 0.9 + [[0], [0.1]]
    boxes = torch.from_numpy(corners).float().flatten(1)

    regions = shipped_config("model/rcnn_context")["regions"]
    shared = regions | shipped_config("experiment/rcnn_context_fast")["model"]["regions"]
    alexnet = BackboneFactory(default_group("backbone/alexnet"))()
    dinov2 = TimmBackbone(name=shipped_config("backbone/timm")["name"], weights=None)
    networks: dict[str, RegionNetwork] = {
        "warped": WarpedNetwork(alexnet, VOC_CLASSES, RegionSettings(**regions)),
        "shared": SharedNetwork(dinov2, VOC_CLASSES, RegionSettings(**shared)),
    }
    precision = choose_precision("auto", device.type)
    works = {"plain float32": partial(_plain, torchvision.models.alexnet().eval().to(device), image, boxes)}
    for name, network in networks.items():
        works[name] = partial(_ours, network.to(device).for_inference(PRECISIONS[precision]), image, boxes)
    title = f"fc7 of {BOXES:,} boxes, ours in {precision}. Warped is AlexNet; shared is DINOv2-small, its pass included"
    times = median_milliseconds(works, rounds=2 if device.type == "cpu" else 10)
    print_ratios(title, times, "ms", {"warped": 2, "shared": 20})


@torch.inference_mode()
def _ours(network: RegionNetwork, image: DecodedImage, boxes: Tensor) -> Tensor:
    return network.features(network.source(image), boxes).fc7


@torch.inference_mode()
def _plain(model: torchvision.models.AlexNet, image: DecodedImage, boxes: Tensor) -> Tensor:
    """Crop each box with its context, resize it, and run eager AlexNet on batches of them."""
    width, height = image.size
    grown = with_context(boxes, 16 / 224).clamp(0, 1) * torch.tensor([width, height, width, height])
    outputs = []
    for batch in grown.round().int().split(PLAIN_BATCH):
        crops = np.stack([cv2.resize(image.pixels[y1:y2, x1:x2], (224, 224)) for x1, y1, x2, y2 in batch.tolist()])
        images = torch.from_numpy(crops).to(model.features[0].weight.device).permute(0, 3, 1, 2).contiguous() / 255
        images = torchvision.transforms.functional.normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        outputs.append(model.classifier[:-1](model.features(images).flatten(1)))
    return torch.cat(outputs)
