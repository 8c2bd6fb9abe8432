"""Pseudo-boxes: the detector's own best box in each label-only image, which then serves as a target.

A label alone teaches no box, and the longer the box images are trained on, the more all other objects become
background. See `head` for the shapes; a batch has L label-only images.
"""

import torch
from torch import Tensor

from espalier.loading.batches import Targets
from yolo9000.models.anchor_free_head import AnchorFreeHead, AnchorFreeOutput, refined_objectness
from yolo9000.models.head import take_boxes
from yolo9000.models.refiner import RefinerMaps
from yolo9000.postprocess import box_voting

CANDIDATES = 100  # of the first stage's boxes are refined
LABEL_POWER = 2  # of P(label) in a box's score. Objectness alone would prefer the person who holds the object


@torch.no_grad()
def find_pseudo_boxes(output: AnchorFreeOutput, head: AnchorFreeHead, targets: Targets) -> Tensor:
    """(L, 4)"""
    images = targets.label_images
    label_factors = (LABEL_POWER * head.log_probability_everywhere(output, images, targets.label_classes)).exp()
    objectness = output.objectness[images]
    candidates = (objectness * label_factors).topk(min(CANDIDATES, objectness.shape[1])).indices

    maps = RefinerMaps(*(feature_map[images] for feature_map in output.refiner_maps))
    boxes, logits = head.refiner(maps, take_boxes(output.boxes[images], candidates))
    scores = refined_objectness(objectness.gather(1, candidates), logits) * label_factors.gather(1, candidates)
    return take_boxes(box_voting(boxes, scores), scores.argmax(1, keepdim=True))[:, 0].clamp(0, 1)


def with_pseudo_boxes(targets: Targets, pseudo_boxes: Tensor) -> Targets:
    """The targets stay in the order of their images."""
    images, order = torch.cat([targets.box_images, targets.label_images]).sort(stable=True)
    return targets._replace(
        boxes=torch.cat([targets.boxes, pseudo_boxes])[order],
        box_classes=torch.cat([targets.box_classes, targets.label_classes])[order],
        box_images=images,
    )
