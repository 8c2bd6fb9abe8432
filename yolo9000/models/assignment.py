"""Which predicted boxes are trained on which targets. See `head` for the shapes; a batch has T target boxes."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from espalier.loading.batches import Targets
from yolo9000.models.anchor_heads import AnchorHead, AnchorOutput
from yolo9000.models.head import HeadOutput, TreeHead
from yolo9000.models.overlaps import shape_iou

LabelRule = Literal["score", "objectness", "largest"]
PROPOSALS = 8  # for each box that it takes, the rule `largest` looks at so many boxes of highest objectness


class Assignment(NamedTuple):
    """P = T x `positives` pairs of a target and a predicted box."""

    targets: Tensor  # (P,) indices among the T targets
    boxes: Tensor  # (P,) indices among all B x K boxes of the batch
    offsets: Tensor  # (P, 4) what the box should predict
    is_valid: Tensor  # (P,) false where a later pair has taken the same box


def assign_boxes(
    output: AnchorOutput, head: AnchorHead, targets: Targets, positives: int, spread: float, match_anchors: bool
) -> Assignment:
    """A target is assigned to the cells nearest its centre, and in each to the anchor whose shape fits best.

    Args:
        output: What `head` made of a batch.
        head: It has the anchors.
        targets: Of that batch.
        positives: How many cells a target is assigned to.
        spread: The gap between those cells, as a share of the target's side. They are at least one cell apart.
        match_anchors: Whether a target's shape is compared with the anchors, or else with the predicted boxes.
    """
    height, width = output.grid
    x1, y1, x2, y2 = targets.boxes.T
    centres = torch.stack([(x1 + x2) / 2 * width, (y1 + y2) / 2 * height], dim=1)
    sides = torch.stack([(x2 - x1) * width, (y2 - y1) * height], dim=1)
    gaps = torch.stack([spread * (x2 - x1) * width, spread * (y2 - y1) * height], dim=1).clamp(min=1)

    pair_targets = torch.arange(len(centres), device=centres.device).repeat(positives)
    columns, rows = _nearest_cells(centres, gaps, positives).T
    columns = columns.clamp(0, width - 1)
    rows = rows.clamp(0, height - 1)
    cells = (targets.box_images[pair_targets] * height + rows) * width + columns

    shapes = head.anchors
    if not match_anchors:
        shapes = shapes * output.offsets.view(-1, head.anchor_count, 4)[cells, :, 2:].exp()
    anchors = shape_iou(sides[pair_targets][:, None], shapes).argmax(1)
    boxes = cells * head.anchor_count + anchors

    centres_in_cells = centres[pair_targets] - torch.stack([columns, rows], dim=1)
    offsets = head.encode(centres_in_cells, sides[pair_targets], head.anchors[anchors])
    return Assignment(pair_targets, boxes, offsets, _is_last_use(boxes, output.objectness.numel()))


def _nearest_cells(centres: Tensor, gaps: Tensor, count: int) -> Tensor:
    """The column and row (count x T, 2) of the cells nearest to `centres` (T, 2), out of 3 x 3 that lie `gaps` apart.

    The nearest come last, so that a target's nearest cell wins against another target's farther ones.
    """
    places = torch.arange(4, 13, device=centres.device) % 9  # the middle comes first, and so wins a tie
    steps = torch.stack([places % 3 - 1, places // 3 - 1], dim=1)
    cells = (centres + steps[:, None] * gaps).floor()  # (9, T, 2)
    distances = (cells + 0.5 - centres).square().sum(2)
    nearest = distances.argsort(dim=0, stable=True)[:count].flip(0)
    return cells.gather(0, nearest[..., None].expand(-1, -1, 2)).flatten(0, 1).long()


def _is_last_use(boxes: Tensor, box_count: int) -> Tensor:
    pairs = torch.arange(len(boxes), device=boxes.device)
    last_pair_of_box = pairs.new_zeros(box_count).scatter_reduce_(0, boxes, pairs, "amax")
    return last_pair_of_box[boxes] == pairs


def assign_labels(output: HeadOutput, head: TreeHead, targets: Targets, positives: int, rule: LabelRule) -> Tensor:
    """The boxes that learn the label of each of the L label-only images.

    Returns:
        (positives, L) indices among all B x K boxes of the batch.
    """
    images = targets.label_images
    objectness = output.objectness[images]
    box_count = objectness.shape[1]
    match rule:
        case "objectness":
            scores = objectness
        case "score":
            scores = objectness.log() + head.log_probability_everywhere(output, images, targets.label_classes)
        case "largest":
            boxes = output.boxes[images].clamp(0, 1)
            areas = (boxes[..., 2:] - boxes[..., :2]).prod(-1)
            proposals = objectness.topk(min(PROPOSALS * positives, box_count)).indices
            scores = torch.full_like(objectness, -1).scatter_(1, proposals, areas.gather(1, proposals))
    best = scores.argsort(dim=1, descending=True, stable=True)[:, :positives]
    return images * box_count + best.T
