"""Anchor shapes by k-means, with 1 - IoU as the distance."""

import numpy as np
import torch
from torch import Tensor

from espalier.errors import UserError
from espalier.records import Records
from espalier.vision.images import read_image
from espalier.vision.transforms import Fit

MAX_SHAPES = 10_000  # more do not move the centres
RESTARTS = 5
MAX_ROUNDS = 100


def shape_iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of widths and heights (..., 2) that share a centre. The two broadcast."""
    common = torch.minimum(first, second).prod(-1)
    return common / (first.prod(-1) + second.prod(-1) - common)


def anchors_for(records: Records, count: int, input_size: int, fit: Fit, seed: int) -> list[tuple[float, float]]:
    """Widths and heights, in pixels of the input, for the boxes of `records`."""
    table, sizes = records.box_table(), records.sizes.copy()
    for row in np.flatnonzero(sizes.min(1) <= 0).tolist():  # the annotation does not say
        sizes[row] = read_image(records.root / records[row].file, needed_side=1).size
    frames = sizes if fit == "stretch" else sizes.max(1, keepdims=True)
    shapes = (table.corners[:, 2:] - table.corners[:, :2]) / frames[table.images] * input_size
    shapes = shapes[~table.ignore & (shapes.min(1) > 0)]
    if not len(shapes):
        raise UserError(f"Every training box for {records.root} is empty. Check the annotations' widths and heights.")
    return [(width, height) for width, height in cluster_shapes(torch.from_numpy(shapes), count, seed).tolist()]


def cluster_shapes(shapes: Tensor, count: int, seed: int) -> Tensor:
    """`count` widths and heights, from small to large, that fit the `shapes` (N, 2) well."""
    generator = torch.Generator().manual_seed(seed)
    shapes = shapes[torch.randperm(len(shapes), generator=generator)[:MAX_SHAPES]]
    trials = [_k_means(shapes, _spread_out(shapes, count, generator)) for _ in range(RESTARTS)]
    best = max(trials, key=lambda centres: shape_iou(shapes[:, None], centres).amax(1).mean().item())
    return best[best.prod(1).argsort()]


def _spread_out(shapes: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The start of k-means++."""
    centres = shapes[torch.randint(len(shapes), (1,), generator=generator)]
    while len(centres) < count:
        distances = 1 - shape_iou(shapes[:, None], centres).amax(1)
        centres = torch.cat([centres, shapes[torch.multinomial(distances**2 + 1e-12, 1, generator=generator)]])
    return centres


def _k_means(shapes: Tensor, centres: Tensor) -> Tensor:
    for _ in range(MAX_ROUNDS):
        nearest = shape_iou(shapes[:, None], centres).argmax(1)
        moved = centres.scatter_reduce(0, nearest[:, None].expand(-1, 2), shapes, "mean", include_self=False)
        if torch.allclose(moved, centres):
            break
        centres = moved
    return centres
