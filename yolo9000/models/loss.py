"""YOLO9000's loss, as darknet's region layer has it. See `head` for the shapes.

No shape depends on a value, so on a GPU nothing here waits for the device. Every parameter is in the graph whatever
the batch holds, which distributed training needs.
"""

from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from espalier.loading.batches import Targets
from espalier.settings.validation import Fraction, Settings
from yolo9000.models.anchors import shape_iou
from yolo9000.models.head import Boxes, WordTreeHead
from yolo9000.models.overlaps import generalised_iou, iou

PROPOSALS = 8  # the rule `largest` chooses among this many boxes of highest objectness, for each that it takes


class LossSettings(Settings):
    positives: Annotated[int, Field(ge=1, le=9)]
    spread: Annotated[float, Field(ge=0, le=0.5)]
    coordinates: Literal["squares", "giou"]
    coordinate_scale: NonNegativeFloat
    object_scale: NonNegativeFloat
    background_scale: NonNegativeFloat
    class_scale: NonNegativeFloat
    prior_scale: NonNegativeFloat
    prior_images: NonNegativeInt
    ignore_iou: Fraction
    match_anchors: bool
    rescore: bool
    favour_small_boxes: bool
    label_rule: Literal["score", "objectness", "largest"]
    label_objectness: Fraction
    label_background: bool


class Assignment(NamedTuple):
    """The boxes that answer for the truths: P = T x `positives` of them."""

    truths: Tensor  # (P,)
    boxes: Tensor  # (P,) among all boxes of the batch
    offsets: Tensor  # (P, 4) what it should predict
    counts: Tensor  # (P,) false where a later truth has taken the same box


def region_loss(
    head: WordTreeHead, features: Tensor, targets: Targets, settings: LossSettings, with_prior: bool
) -> dict[str, Tensor]:
    """The terms, summed over the batch. `features` is (B, H, W, D); the classes of `targets` are nodes."""
    predicted = head.boxes(features)
    objectness = predicted.objectness.flatten()
    with torch.no_grad():
        assigned = _assign(head, predicted, targets, features.shape[2], features.shape[1], settings)
        labelled = _choose_for_labels(head, predicted, features, targets, settings)
        answering, counts = torch.cat([assigned.boxes, labelled.flatten()]), [len(assigned.boxes), labelled.numel()]
        labels = torch.cat([targets.box_classes[assigned.truths], targets.label_classes.repeat(len(labelled))])
        is_background = _best_overlaps(predicted, targets) <= settings.ignore_iou
        if not settings.label_background:
            is_background.index_fill_(0, targets.label_images, False)
        is_background = is_background.flatten().index_fill_(0, answering, False)
        truths = targets.boxes[assigned.truths]
        overlaps = iou(predicted.corners.flatten(0, 1)[assigned.boxes], truths)

    box_surprise, label_surprise = (-head.log_probability(features, answering, labels)).split(counts)
    box_objectness, label_objectness = objectness.index_select(0, answering).split(counts)
    coordinate_errors = _coordinate_errors(head, predicted, assigned, settings)
    if settings.favour_small_boxes:
        coordinate_errors = (2 - (truths[:, 2:] - truths[:, :2]).prod(1)) * coordinate_errors
    object_errors = (box_objectness - (overlaps if settings.rescore else 1)).square()
    shortfalls = (settings.label_objectness - label_objectness).relu().square()
    prior_errors = _prior_errors(predicted, targets, assigned) if with_prior else features.new_zeros(())

    return {
        "coordinates": settings.coordinate_scale * (coordinate_errors * assigned.counts).sum(),
        "object": settings.object_scale / 2 * (object_errors * assigned.counts).sum(),
        "background": settings.background_scale / 2 * (objectness.square() * is_background).sum(),
        "class": settings.class_scale * (box_surprise * assigned.counts).sum(),
        "label_class": settings.class_scale * label_surprise.sum(),
        "label_object": settings.object_scale / 2 * shortfalls.sum(),
        "prior": settings.prior_scale / 2 * prior_errors,
    }


def _coordinate_errors(head: WordTreeHead, predicted: Boxes, assigned: Assignment, settings: LossSettings) -> Tensor:
    offsets = predicted.offsets.flatten(0, 1).index_select(0, assigned.boxes)
    if settings.coordinates == "squares":
        return (offsets - assigned.offsets).square().sum(1) / 2
    anchors = head.anchors[assigned.boxes % len(head.anchors)]
    return 1 - generalised_iou(*(head.corners_around(one, anchors) for one in (offsets, assigned.offsets)))


def _assign(
    head: WordTreeHead, predicted: Boxes, targets: Targets, width: int, height: int, settings: LossSettings
) -> Assignment:
    """A truth takes the cells nearest its centre, and in each the anchor whose shape fits best."""
    truths = torch.arange(len(targets.boxes), device=targets.boxes.device).repeat(settings.positives)
    x1, y1, x2, y2 = targets.boxes.T
    x, y = (x1 + x2) / 2 * width, (y1 + y2) / 2 * height
    # 3 x 3 cells round each centre. The nearest comes last, so that it wins against another truth's farther ones.
    around = torch.arange(4, 13, device=x.device)[:, None] % 9
    across, down = (
        (settings.spread * (x2 - x1) * width).clamp(min=1),
        (settings.spread * (y2 - y1) * height).clamp(min=1),
    )
    columns, rows = (x + (around % 3 - 1) * across).floor(), (y + (around // 3 - 1) * down).floor()
    distances = (columns + 0.5 - x).square() + (rows + 0.5 - y).square()
    nearest = distances.argsort(dim=0, stable=True)[: settings.positives].flip(0)
    column = columns.gather(0, nearest).flatten().long().clamp(0, width - 1)
    row = rows.gather(0, nearest).flatten().long().clamp(0, height - 1)
    cells = (targets.box_images[truths] * height + row) * width + column

    shapes, rivals = torch.stack([(x2 - x1) * width, (y2 - y1) * height], dim=1)[truths], head.anchors
    if not settings.match_anchors:
        rivals = rivals * predicted.offsets.view(-1, len(rivals), 4)[cells, :, 2:].exp()
    anchors = shape_iou(shapes[:, None], rivals).argmax(1)
    boxes = cells * len(head.anchors) + anchors

    order = torch.arange(len(boxes), device=boxes.device)
    last = order.new_zeros(predicted.objectness.numel()).scatter_reduce_(0, boxes, order, "amax")
    centres = (torch.stack([x[truths] - column, y[truths] - row], dim=1) + (head.reach - 1) / 2) / head.reach
    offsets = torch.cat([centres, (shapes / head.anchors[anchors]).log()], dim=1)
    return Assignment(truths, boxes, offsets, last[boxes] == order)


def _choose_for_labels(
    head: WordTreeHead, predicted: Boxes, features: Tensor, targets: Targets, settings: LossSettings
) -> Tensor:
    """(positives, L): the boxes of each label-only image that are taught its label, among all boxes of the batch."""
    images = targets.label_images
    merit = predicted.objectness[images]
    if settings.label_rule == "score":
        merit = merit.log() + head.log_probability_everywhere(features, images, targets.label_classes)
    elif settings.label_rule == "largest":
        corners = predicted.corners[images].clamp(0, 1)
        proposals = merit.topk(min(PROPOSALS * settings.positives, merit.shape[1])).indices
        areas = (corners[..., 2:] - corners[..., :2]).prod(-1)
        merit = torch.full_like(merit, -1).scatter_(1, proposals, areas.gather(1, proposals))
    return images * merit.shape[1] + merit.argsort(dim=1, descending=True, stable=True)[:, : settings.positives].T


def _best_overlaps(predicted: Boxes, targets: Targets) -> Tensor:
    """(B, boxes): each box's highest IoU with a truth of its image."""
    overlaps = iou(predicted.corners[targets.box_images], targets.boxes[:, None])
    images = targets.box_images[:, None].expand_as(overlaps)
    return torch.zeros_like(predicted.objectness).scatter_reduce_(0, images, overlaps, "amax")


def _prior_errors(predicted: Boxes, targets: Targets, assigned: Assignment) -> Tensor:
    """How far the unassigned boxes of box images are from their anchors."""
    errors = (predicted.offsets[..., :2] - 0.5).square().sum(-1) + predicted.offsets[..., 2:].square().sum(-1)
    return errors.index_fill(0, targets.label_images, 0).flatten().index_fill(0, assigned.boxes, 0).sum()
