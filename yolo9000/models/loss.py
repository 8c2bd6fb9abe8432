"""YOLO9000's loss, as darknet's region layer has it. See `head` for the shapes.

No shape depends on a value, so on a GPU nothing here waits for the device. Every parameter is in the graph whatever
the batch holds, which distributed training needs.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from espalier.loading.batches import Targets
from espalier.settings.validation import Fraction, Settings
from yolo9000.models.anchor_heads import AnchorHead, AnchorOutput
from yolo9000.models.assignment import Assignment, LabelRule, assign_boxes, assign_labels
from yolo9000.models.overlaps import generalised_iou, iou


class LossSettings(Settings):
    """`configs/model/yolo9000.yaml` explains each."""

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
    label_rule: LabelRule
    label_objectness: Fraction
    label_background: bool


def region_loss(
    output: AnchorOutput, head: AnchorHead, targets: Targets, settings: LossSettings, with_prior: bool
) -> dict[str, Tensor]:
    """The loss of a batch that may mix images with boxes and images with only a label.

    Args:
        output: What `head` made of the batch.
        head: It computes the few class logits that the loss reads.
        targets: Their classes are nodes of the head's tree.
        settings: Those under `model.loss`.
        with_prior: Whether unassigned boxes are pulled towards their anchors, as they are early in training.

    Returns:
        Each term by name: a scalar that is summed over the batch.
    """
    objectness = output.objectness.flatten()
    with torch.no_grad():
        assignment = assign_boxes(output, head, targets, settings.positives, settings.spread, settings.match_anchors)
        label_boxes = assign_labels(output, head, targets, settings.positives, settings.label_rule)
        # Positives are the boxes that learn a class: first those of box targets, then those of label-only images.
        positives = torch.cat([assignment.boxes, label_boxes.flatten()])
        counts = [len(assignment.boxes), label_boxes.numel()]
        nodes = torch.cat([targets.box_classes[assignment.targets], targets.label_classes.repeat(len(label_boxes))])
        is_background = _is_background(output, targets, positives, settings)
        target_boxes = targets.boxes[assignment.targets]
        target_objectness = iou(output.boxes.flatten(0, 1)[assignment.boxes], target_boxes) if settings.rescore else 1

    negative_log_likelihoods = -head.log_probability(output, positives, nodes)
    box_class_errors, label_class_errors = negative_log_likelihoods.split(counts)
    box_objectness, label_objectness = objectness.index_select(0, positives).split(counts)

    coordinate_errors = _coordinate_errors(output, head, assignment, settings)
    if settings.favour_small_boxes:
        areas = (target_boxes[:, 2:] - target_boxes[:, :2]).prod(1)
        coordinate_errors = (2 - areas) * coordinate_errors
    object_errors = (box_objectness - target_objectness).square()
    label_object_errors = (settings.label_objectness - label_objectness).relu().square()
    prior_error = _prior_error(output, targets, assignment) if with_prior else objectness.new_zeros(())

    return {
        "coordinates": settings.coordinate_scale * (coordinate_errors * assignment.is_valid).sum(),
        "object": settings.object_scale / 2 * (object_errors * assignment.is_valid).sum(),
        "background": settings.background_scale / 2 * (objectness.square() * is_background).sum(),
        "class": settings.class_scale * (box_class_errors * assignment.is_valid).sum(),
        "label_class": settings.class_scale * label_class_errors.sum(),
        "label_object": settings.object_scale / 2 * label_object_errors.sum(),
        "prior": settings.prior_scale / 2 * prior_error,
    }


def _is_background(output: AnchorOutput, targets: Targets, positives: Tensor, settings: LossSettings) -> Tensor:
    """(B x K,): the boxes that are no positive, and that overlap no target of their image well."""
    overlaps = iou(output.boxes[targets.box_images], targets.boxes[:, None])  # (T, K)
    images = targets.box_images[:, None].expand_as(overlaps)
    best_overlaps = torch.zeros_like(output.objectness).scatter_reduce_(0, images, overlaps, "amax")
    is_background = best_overlaps <= settings.ignore_iou
    if not settings.label_background:
        is_background.index_fill_(0, targets.label_images, False)
    return is_background.flatten().index_fill_(0, positives, False)


def _coordinate_errors(
    output: AnchorOutput, head: AnchorHead, assignment: Assignment, settings: LossSettings
) -> Tensor:
    """One for each pair of the assignment."""
    offsets = output.offsets.flatten(0, 1).index_select(0, assignment.boxes)
    if settings.coordinates == "squares":
        return (offsets - assignment.offsets).square().sum(1) / 2
    anchors = head.anchors[assignment.boxes % head.anchor_count]
    return 1 - generalised_iou(head.decode(offsets, anchors), head.decode(assignment.offsets, anchors))


def _prior_error(output: AnchorOutput, targets: Targets, assignment: Assignment) -> Tensor:
    """How far the unassigned boxes are from their anchors. Label-only images do not count."""
    centre_errors = (output.offsets[..., :2] - 0.5).square().sum(-1)
    size_errors = output.offsets[..., 2:].square().sum(-1)
    errors = (centre_errors + size_errors).index_fill(0, targets.label_images, 0)
    return errors.flatten().index_fill(0, assignment.boxes, 0).sum()
