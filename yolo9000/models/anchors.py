"""Anchor shapes by k-means, with 1 - IoU as the distance."""

import torch
from torch import Tensor

from espalier.errors import UserError
from espalier.loading.data_problems import image_sizes
from espalier.records import Records
from espalier.vision.transforms import Fit, frame_sides
from yolo9000.models.overlaps import shape_iou

MAX_SHAPES = 10_000  # more do not move the centres
RESTARTS = 5
MAX_ROUNDS = 100


def anchors_for(records: Records, count: int, input_size: int, fit: Fit, seed: int) -> list[tuple[float, float]]:
    """`count` widths and heights, in pixels of the input, that suit the boxes of `records`."""
    table = records.box_table()
    frames = frame_sides(image_sizes(records), fit)[table.images]
    shapes = (table.corners[:, 2:] - table.corners[:, :2]) / frames.clip(1) * input_size
    shapes = shapes[~table.ignore & (shapes.min(1) > 0) & (frames.min(1) > 0)]
    if not len(shapes):
        raise UserError(f"Every training box for {records.root} is empty. Check the annotations' widths and heights.")
    centres = cluster_shapes(torch.from_numpy(shapes), count, seed)
    return [(width, height) for width, height in centres.tolist()]


def cluster_shapes(shapes: Tensor, count: int, seed: int) -> Tensor:
    """The centres (count, 2), from small to large, of widths and heights (N, 2)."""
    generator = torch.Generator().manual_seed(seed)
    shapes = shapes[torch.randperm(len(shapes), generator=generator)[:MAX_SHAPES]]
    trials = [_k_means(shapes, _first_centres(shapes, count, generator)) for _ in range(RESTARTS)]
    best = max(trials, key=lambda centres: _best_ious(shapes, centres).mean().item())
    return best[best.prod(1).argsort()]


def _best_ious(shapes: Tensor, centres: Tensor) -> Tensor:
    return shape_iou(shapes[:, None], centres).amax(1)


def _first_centres(shapes: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """As in k-means++: a shape that is far from all centres is likely to become the next."""
    centres = shapes[torch.randint(len(shapes), (1,), generator=generator)]
    while len(centres) < count:
        distances = 1 - _best_ious(shapes, centres)
        drawn = torch.multinomial(distances**2 + 1e-12, 1, generator=generator)
        centres = torch.cat([centres, shapes[drawn]])
    return centres


def _k_means(shapes: Tensor, centres: Tensor) -> Tensor:
    for _ in range(MAX_ROUNDS):
        nearest = shape_iou(shapes[:, None], centres).argmax(1)
        means = centres.scatter_reduce(0, nearest[:, None].expand(-1, 2), shapes, "mean", include_self=False)
        if torch.allclose(means, centres):
            break
        centres = means
    return centres
