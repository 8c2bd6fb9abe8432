"""General boxes: those that may hold an object of any class."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.pooling import box_means
from espalier.loading.inputs import Features
from yolo9000.models.anchor_free_head import AnchorFreeHead, AnchorFreeOutput
from yolo9000.models.detector import Detector
from yolo9000.models.head import HeadOutput
from yolo9000.names.regions import ScoredBoxes, find_regions

GENERAL_BOXES = 200  # in each image
OWN_BOXES = 60  # at most so many of those are the head's, whose weaker boxes are mostly parts of its objects
NMS_IOU = 0.7
OBJECTNESS_POWER = 0.5  # training took all other objects for background, so a low value says little
FIT_POWER = 0.4
STABILITY_POWER = 0.5
REGION_WEIGHT = 0.8
CORE, SURROUNDINGS = 0.5, 1.3  # of a box's sides
MARGIN = 0.03  # of the input. It gives a tiny box surroundings too
USUAL_RESEMBLANCE = 0.3  # of a whole object's core to its surroundings, as a cosine
RESEMBLANCE_WEIGHT = 3  # in the logarithm of the objectness


def general_boxes(detector: Detector, features: Features, first_stage: HeadOutput, own: ScoredBoxes) -> ScoredBoxes:
    """The best of a batch's own boxes and of its regions. Regions need a head with a refiner, which also rates them."""
    own = _best_apart(own.boxes, own.scores**OBJECTNESS_POWER, OWN_BOXES)
    if not (isinstance(detector.head, AnchorFreeHead) and isinstance(first_stage, AnchorFreeOutput)):
        return own

    last_maps = features.maps[..., -detector.layout.channels[-1] :]
    regions, stability = _stacked(map(find_regions, last_maps))
    regions, logits = detector.head.refiner(first_stage.refiner_maps, regions)
    of_regions = REGION_WEIGHT * logits.sigmoid() ** FIT_POWER * stability**STABILITY_POWER
    boxes = torch.cat([own.boxes, regions], dim=1)
    boxes, objectness = _best_apart(boxes, torch.cat([own.scores, of_regions], dim=1), GENERAL_BOXES)

    # A box that resembles its surroundings holds only a part of something.
    factors = (RESEMBLANCE_WEIGHT * (USUAL_RESEMBLANCE - _resemblance(last_maps, boxes))).exp()
    return ScoredBoxes(boxes, (objectness * factors).clamp(max=1))


def _resemblance(maps: Tensor, boxes: Tensor) -> Tensor:
    """(B, M) The mean cosine between each box's core and the cells around the box."""
    cells = F.normalize(maps.float(), dim=-1)
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    reach = (boxes[..., 2:] - boxes[..., :2]) / 2

    def around_centres(reach: Tensor) -> Tensor:
        return torch.cat([centres - reach, centres + reach], dim=-1).clamp(0, 1)

    cores = F.normalize(box_means(cells, around_centres(CORE * reach)), dim=-1)

    def sum_and_area(boxes: Tensor) -> tuple[Tensor, Tensor]:
        areas = (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])
        return (box_means(cells, boxes) * cores).sum(-1) * areas, areas

    inner_sums, inner_areas = sum_and_area(boxes)
    outer_sums, outer_areas = sum_and_area(around_centres(SURROUNDINGS * reach + MARGIN))
    return (outer_sums - inner_sums) / (outer_areas - inner_areas).clamp(min=1e-4)


def _best_apart(boxes: Tensor, objectness: Tensor, count: int) -> ScoredBoxes:
    by_image = map(ScoredBoxes, boxes.clamp(0, 1), objectness, strict=True)
    return _stacked(scored.best_apart(count, NMS_IOU) for scored in by_image)


def _stacked(by_image: Iterable[ScoredBoxes]) -> ScoredBoxes:
    return ScoredBoxes(*map(torch.stack, zip(*by_image, strict=True)))
