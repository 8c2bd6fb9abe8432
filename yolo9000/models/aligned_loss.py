"""The loss of the anchor-free head, with task-aligned assignment (Feng et al., 2021). See `head` for the shapes.

A target is assigned to the boxes that already do best on it, in objectness and in IoU together. As in `loss`, no shape
depends on a value.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.loading.batches import Targets
from yolo9000.models.anchor_free_head import AnchorFreeHead, AnchorFreeOutput
from yolo9000.models.assignment import assign_labels
from yolo9000.models.loss import LossSettings
from yolo9000.models.overlaps import generalised_iou, iou

# A box's alignment with a target is objectness ** OBJECTNESS_POWER x IoU ** IOU_POWER.
OBJECTNESS_POWER = 0.5
IOU_POWER = 6
MIN_HALF_SIDE = 0.4  # in cells. A smaller target is grown to this, so that some positions lie inside it
START_CENTRING = 8  # how strongly the first steps prefer positions near a target's centre
START_QUALITY = 0.3  # their floor under the quality. Random boxes overlap nothing, and would learn nothing
LABEL_WEIGHT = 0.5  # of each box that learns an image's label: about the quality of a box that learns a target
TARGETS_AT_ONCE = 256  # are compared with all boxes of their images


class AlignedPairs(NamedTuple):
    """The P boxes of each of T targets."""

    boxes: Tensor  # (T, P) indices among all B x K boxes of the batch
    quality: Tensor  # (T, P) the objectness to learn, and the pair's weight. It is 0 for a pair that does not count


def assign_aligned(output: AnchorFreeOutput, targets: Targets, positives: int, start: float) -> AlignedPairs:
    """Give each target its best aligned boxes, among those whose position lies inside it.

    Args:
        output: What the head made of a batch.
        targets: Of that batch.
        positives: P.
        start: It falls from 1 to 0 over the first steps, while the network's own boxes say little.
    """
    box_count = output.objectness.shape[1]
    chunks = zip(targets.boxes.split(TARGETS_AT_ONCE), targets.box_images.split(TARGETS_AT_ONCE), strict=True)
    best = [_best_aligned(output, boxes, images, min(positives, box_count), start) for boxes, images in chunks]
    indices, is_inside, overlaps, log_alignment = map(torch.cat, zip(*best, strict=True))
    boxes = targets.box_images[:, None] * box_count + indices

    # A box that several targets want goes to the one that it overlaps most.
    claims = overlaps.where(is_inside, -1)
    best_claims = claims.new_zeros(output.objectness.numel()).scatter_reduce_(
        0, boxes.flatten(), claims.flatten(), "amax"
    )
    counts = is_inside & (claims == best_claims[boxes])

    # A target's best aligned box learns the highest IoU of them all, and the others less in proportion.
    alignment = log_alignment.exp() * counts
    shares = alignment / alignment.amax(1, keepdim=True).clamp(min=torch.finfo(alignment.dtype).tiny)
    quality = shares * (overlaps * counts).amax(1, keepdim=True)
    return AlignedPairs(boxes, quality.clamp(min=START_QUALITY * start) * counts)


def _best_aligned(
    output: AnchorFreeOutput, target_boxes: Tensor, images: Tensor, positives: int, start: float
) -> tuple[Tensor, ...]:
    """Four tensors (T, P): each box's index in its image, whether it lies inside, its IoU and its log alignment."""
    rows, columns = output.grid
    x1, y1, x2, y2 = target_boxes.T[..., None]
    x, y = output.points.T
    across = (x - (x1 + x2) / 2).abs() / ((x2 - x1) / 2).clamp(min=MIN_HALF_SIDE / columns)
    down = (y - (y1 + y2) / 2).abs() / ((y2 - y1) / 2).clamp(min=MIN_HALF_SIDE / rows)
    is_inside = torch.maximum(across, down) < 1  # (T, K)

    overlaps = iou(output.boxes[images], target_boxes[:, None])
    log_alignment = OBJECTNESS_POWER * F.logsigmoid(output.logits)[images] + IOU_POWER * (overlaps + 1e-3).log()
    ranking = log_alignment - start * START_CENTRING * (across.square() + down.square())
    indices = ranking.masked_fill(~is_inside, -torch.inf).topk(positives).indices
    return indices, *(values.gather(1, indices) for values in (is_inside, overlaps, log_alignment))


def aligned_loss(
    output: AnchorFreeOutput, head: AnchorFreeHead, targets: Targets, settings: LossSettings, start: float
) -> dict[str, Tensor]:
    """The loss of a batch that may mix images with boxes and images with only a label.

    Args:
        output: What `head` made of the batch.
        head: It computes the few class logits that the loss reads.
        targets: Their classes are nodes of the head's tree.
        settings: Those under `model.loss`.
        start: As for `assign_aligned`.

    Returns:
        Each term by name: a scalar that is divided by the weight of all assigned boxes.
    """
    with torch.no_grad():
        pairs = assign_aligned(output, targets, settings.positives, start)
        label_boxes = assign_labels(output, head, targets, settings.positives, settings.label_rule)
        boxes = pairs.boxes.flatten()
        quality = pairs.quality.flatten()
        wanted, counts = _objectness_to_learn(output, targets, pairs, label_boxes.flatten(), settings)

    object_errors = F.binary_cross_entropy_with_logits(output.logits.flatten(), wanted, counts, reduction="sum")
    predicted = output.trained_boxes.flatten(0, 1).index_select(0, boxes).view(*pairs.boxes.shape, 4)
    coordinate_errors = 1 - generalised_iou(predicted, targets.boxes[:, None]).flatten()
    box_nodes = targets.box_classes[:, None].expand_as(pairs.boxes).flatten()
    class_errors = -head.log_probability(output, boxes, box_nodes)
    label_errors = -head.log_probability(output, label_boxes.flatten(), targets.label_classes.repeat(len(label_boxes)))

    total_weight = (quality.sum() + LABEL_WEIGHT * label_boxes.numel()).clamp(min=1)
    return {
        "coordinates": settings.coordinate_scale * (quality * coordinate_errors).sum() / total_weight,
        "object": object_errors / total_weight,
        "class": settings.class_scale * (quality * class_errors).sum() / total_weight,
        "label_class": settings.class_scale * LABEL_WEIGHT * label_errors.sum() / total_weight,
    }


def _objectness_to_learn(
    output: AnchorFreeOutput, targets: Targets, pairs: AlignedPairs, label_boxes: Tensor, settings: LossSettings
) -> tuple[Tensor, Tensor]:
    """For all B x K boxes: the objectness that each should have, and 1 or 0 for whether it is trained to."""
    objectness = output.objectness.flatten()
    wanted = torch.zeros_like(objectness).scatter_reduce_(0, pairs.boxes.flatten(), pairs.quality.flatten(), "amax")
    wanted.index_fill_(0, label_boxes, settings.label_objectness)

    counts = torch.ones_like(output.objectness)
    if not settings.label_background:
        counts.index_fill_(0, targets.label_images, 0)
    is_too_faint = objectness[label_boxes] < settings.label_objectness  # a label never pulls objectness down
    return wanted, counts.flatten().scatter_(0, label_boxes, is_too_faint.to(counts.dtype))
