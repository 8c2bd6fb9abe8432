"""General boxes: those that may hold an object of any class."""

from collections.abc import Iterable

import torch

from espalier.loading.inputs import Features
from yolo9000.models.anchor_free_head import AnchorFreeHead, AnchorFreeOutput
from yolo9000.models.detector import Detector
from yolo9000.models.head import HeadOutput
from yolo9000.names.regions import ScoredBoxes, find_regions

GENERAL_BOXES = 200  # in each image
NMS_IOU = 0.7
OBJECTNESS_POWER = 0.5  # training took all other objects for background, so a low value says little
STABILITY_POWER = 0.4
REGION_WEIGHT = 1.0


def general_boxes(detector: Detector, features: Features, first_stage: HeadOutput, own: ScoredBoxes) -> ScoredBoxes:
    """The best of a batch's own boxes and of its regions. Regions need a head with a refiner, which also rates them."""
    boxes = own.boxes
    objectness = own.scores**OBJECTNESS_POWER
    if isinstance(detector.head, AnchorFreeHead) and isinstance(first_stage, AnchorFreeOutput):
        last_maps = features.maps[..., -detector.layout.channels[-1] :]
        regions, stability = _stacked(map(find_regions, last_maps))
        regions, logits = detector.head.refiner(first_stage.refiner_maps, regions)
        of_regions = REGION_WEIGHT * logits.sigmoid() ** OBJECTNESS_POWER * stability**STABILITY_POWER
        boxes = torch.cat([boxes, regions], dim=1)
        objectness = torch.cat([objectness, of_regions], dim=1)
    by_image = map(ScoredBoxes, boxes.clamp(0, 1), objectness, strict=True)
    return _stacked(scored.best_apart(GENERAL_BOXES, NMS_IOU) for scored in by_image)


def _stacked(by_image: Iterable[ScoredBoxes]) -> ScoredBoxes:
    return ScoredBoxes(*map(torch.stack, zip(*by_image, strict=True)))
