"""The loss of the second stage. See `refiner` for the shapes. As in `loss`, no shape depends on a value."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.loading.batches import Targets
from yolo9000.models.anchor_free_head import AnchorFreeHead, AnchorFreeOutput
from yolo9000.models.head import take_boxes
from yolo9000.models.loss import LossSettings
from yolo9000.models.overlaps import generalised_iou, iou

DRAWN_BOXES = 48  # of the first stage, in each image
DRAWN_TARGETS = 16
BOX_NOISE = 0.12  # the largest spread of the noise on a drawn box's edges, as a share of its side
TARGET_NOISE = 0.15
MATCH_IOU = 0.35  # a proposal learns the target that it overlaps by more
POOR_FIT, PERFECT_FIT = 0.3, 0.85  # between these IoUs, the fit to learn rises from 0 to 1
FEWEST_MATCHES = 8  # the loss is divided by no less


class Matches(NamedTuple):
    """The target that each proposal overlaps most."""

    boxes: Tensor  # (B, R, 4)
    ious: Tensor  # (B, R) It is 0 in an image without targets


def refiner_loss(
    output: AnchorFreeOutput, head: AnchorFreeHead, targets: Targets, settings: LossSettings
) -> dict[str, Tensor]:
    """As for `aligned_loss`. Label-only images play no part."""
    with torch.no_grad():
        proposals = draw_proposals(output, targets)
        matches = match_proposals(proposals, targets)
        is_match = matches.ious > MATCH_IOU
        has_boxes = torch.ones_like(matches.ious).index_fill_(0, targets.label_images, 0)

    refined = head.refiner(output.refiner_maps, proposals)
    ious = iou(refined.boxes.detach(), matches.boxes) * (matches.ious > 0)
    fits = ((ious - POOR_FIT) / (PERFECT_FIT - POOR_FIT)).clamp(0, 1)
    fit_errors = F.binary_cross_entropy_with_logits(refined.logits, fits, has_boxes, reduction="sum")
    coordinate_errors = (1 - generalised_iou(refined.boxes, matches.boxes)) * is_match

    match_count = is_match.sum().clamp(min=FEWEST_MATCHES)
    return {
        "refined_coordinates": settings.coordinate_scale * coordinate_errors.sum() / match_count,
        "fit": fit_errors / match_count,
    }


def draw_proposals(output: AnchorFreeOutput, targets: Targets) -> Tensor:
    """(B, R, 4) Boxes of the first stage, drawn by their odds of objectness, and targets. All are moved at random."""
    image_count, box_count = output.logits.shape
    device = output.logits.device
    gumbel_noise = -torch.empty_like(output.logits).exponential_().log()
    boxes = take_boxes(output.boxes, (output.logits + gumbel_noise).topk(min(DRAWN_BOXES, box_count)).indices)
    boxes = _shaken(boxes, BOX_NOISE * torch.rand_like(boxes[..., :1]))

    # An image without targets draws another image's, or the whole input. There they are background.
    bounds = torch.searchsorted(targets.box_images, torch.arange(image_count + 1, device=device))
    shares = torch.rand(image_count, DRAWN_TARGETS, device=device)
    rows = bounds[:-1, None] + (shares * bounds.diff()[:, None]).long()
    return torch.cat([boxes, _shaken(_with_whole_input(targets.boxes)[rows], TARGET_NOISE)], dim=1)


def match_proposals(proposals: Tensor, targets: Targets) -> Matches:
    images = targets.box_images[:, None].expand(-1, proposals.shape[1])
    ious = iou(proposals[targets.box_images], targets.boxes[:, None])  # (T, R)
    best_ious = torch.zeros_like(proposals[..., 0]).scatter_reduce_(0, images, ious, "amax")

    rows = torch.arange(len(images), device=images.device)[:, None].where(ious == best_ious[targets.box_images], -1)
    best_rows = torch.full_like(best_ious, -1, dtype=torch.long).scatter_reduce_(0, images, rows, "amax")
    return Matches(_with_whole_input(targets.boxes)[best_rows], best_ious)


def _shaken(boxes: Tensor, spread: Tensor | float) -> Tensor:
    sides = (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
    corners = (boxes + spread * sides * torch.randn_like(boxes)).unflatten(-1, (2, 2))
    return corners.sort(dim=-2).values.flatten(-2)


def _with_whole_input(boxes: Tensor) -> Tensor:
    """One more row, so that there is something to look up where an image has no target."""
    return torch.cat([boxes, F.pad(boxes.new_zeros(1, 2), (0, 2), value=1)])
