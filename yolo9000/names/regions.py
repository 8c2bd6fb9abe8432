"""Boxes around objects of any kind, from a backbone's map alone.

The cells of one object have similar features. So a region is grown from each cell, over the cells that resemble it.
Nothing here is trained, and so nothing prefers the classes that had boxes.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou, nms

GRID = 28  # the map is resized to so many cells a side, which fixes the cost
LEVELS = (0.35, 0.5, 0.65, 0.8)  # cosine similarities. The lowest joins whole objects, and the highest tells them apart
ROUNDS = 2
AGREEING_IOU = 0.75
MOST_STABLE = 3  # levels
REGIONS = 400
NMS_IOU = 0.8


class ScoredBoxes(NamedTuple):
    """Those of one image, or with a leading axis those of a batch."""

    boxes: Tensor  # (M, 4) x1, y1, x2, y2 in fractions of the input
    scores: Tensor  # (M,)

    def best_apart(self, count: int, nms_iou: float) -> ScoredBoxes:
        """A fixed number of boxes. One that NMS drops can only fill a place that is left, and then scores 0."""
        is_kept = torch.zeros_like(self.scores).index_fill(0, nms(self.boxes, self.scores, nms_iou), 1)
        scores, best = (self.scores * is_kept).topk(torch.sym_min(count, self.scores.shape[0]))
        return ScoredBoxes(self.boxes[best], scores)


def find_regions(feature_map: Tensor) -> ScoredBoxes:
    """In one map (H, W, C). A region scores its stability, from 0 to 1.

    A whole object is stable: it is grown alike from each of its cells, and at several levels.
    """
    resized = F.interpolate(feature_map.permute(2, 0, 1)[None].float(), (GRID, GRID), mode="bilinear")
    cells = F.normalize(resized[0].flatten(1).T)
    similarities = (cells @ cells.T).unflatten(1, (GRID, GRID))
    grown = [_grow((similarities > level).float()) for level in LEVELS]
    boxes, cell_counts = map(torch.cat, zip(*grown, strict=True))
    stability = (_agreeing_counts(boxes) / cell_counts.clamp(min=1) / MOST_STABLE).clamp(max=1)
    return ScoredBoxes(boxes.float() / GRID, stability).best_apart(REGIONS, NMS_IOU)


def _agreeing_counts(boxes: Tensor) -> Tensor:
    """For each of these boxes in cells, how many are nearly the same. Most are equal, so each is compared only once."""
    place_values = (GRID + 1) ** torch.arange(4, device=boxes.device)
    codes, rows, counts = torch.unique((boxes * place_values).sum(1), return_inverse=True, return_counts=True)
    distinct = (codes[:, None] // place_values % (GRID + 1)).float()
    return ((box_iou(distinct, distinct) > AGREEING_IOU).float() @ counts.float())[rows]


def _grow(is_similar: Tensor) -> tuple[Tensor, Tensor]:
    """From (seeds, rows, columns) to each seed's box in cells, and the number of similar cells in that.

    A box ends where a whole row or column of it would be unlike the seed.
    """
    places = torch.arange(GRID, device=is_similar.device)
    seeds = torch.arange(GRID**2, device=is_similar.device)[:, None]
    in_rows = torch.ones_like(is_similar[..., :1], dtype=torch.bool)
    for _ in range(ROUNDS):
        left, right = _run_around(seeds % GRID, (is_similar * in_rows).sum(1) > 0)
        in_columns = ((places >= left) & (places < right))[:, None]
        row_counts = (is_similar * in_columns).sum(2, keepdim=True)
        top, bottom = _run_around(seeds // GRID, row_counts[..., 0] > 0)
        in_rows = ((places >= top) & (places < bottom))[..., None]
    return torch.cat([left, top, right, bottom], dim=1), (row_counts * in_rows).sum((1, 2))


def _run_around(seeds: Tensor, is_filled: Tensor) -> tuple[Tensor, Tensor]:
    """Where the unbroken run of filled places (N, GRID) around each seed (N, 1) starts and ends."""
    places = torch.arange(GRID, device=seeds.device)
    start = torch.where(~is_filled & (places < seeds), places + 1, 0).amax(1, keepdim=True)
    end = torch.where(~is_filled & (places > seeds), places, GRID).amin(1, keepdim=True)
    return start, end
