"""Boxes around objects of any kind, from a backbone's map alone.

The cells of one object have similar features. So a region is grown from each cell, over the cells that resemble it.
Nothing here is trained, and so nothing prefers the classes that had boxes.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_iou, nms

MOST_CELLS = 56  # along a side. A larger map is shrunk, since every cell is compared with every other
LEVELS = (0.4, 0.55, 0.7, 0.82)  # cosine similarities. The lowest joins whole objects, and the highest tells them apart
ROUNDS = 2
AGREEING_IOU = 0.75
MOST_STABLE = 3  # levels
REGIONS = 600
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
    rows, columns = (cast(int, torch.sym_min(side, MOST_CELLS)) for side in feature_map.shape[:2])
    resized = F.interpolate(feature_map.permute(2, 0, 1)[None].float(), (rows, columns), mode="bilinear")
    cells = F.normalize(resized[0].flatten(1).T)
    similarities = (cells @ cells.T).unflatten(1, (rows, columns))
    grown = [_grow((similarities > level).float()) for level in LEVELS]
    boxes, cell_counts = map(torch.cat, zip(*grown, strict=True))
    stability = (_agreeing_counts(boxes) / cell_counts.clamp(min=1) / MOST_STABLE).clamp(max=1)
    x1, y1, x2, y2 = boxes.float().unbind(1)
    fractions = torch.stack([x1 / columns, y1 / rows, x2 / columns, y2 / rows], dim=1)
    return ScoredBoxes(fractions, stability).best_apart(REGIONS, NMS_IOU)


def _agreeing_counts(boxes: Tensor) -> Tensor:
    """For each of these boxes in cells, how many are nearly the same. Most are equal, so each is compared only once."""
    place_values = (MOST_CELLS + 1) ** torch.arange(4, device=boxes.device)
    codes, rows, counts = torch.unique((boxes * place_values).sum(1), return_inverse=True, return_counts=True)
    distinct = (codes[:, None] // place_values % (MOST_CELLS + 1)).float()
    return ((box_iou(distinct, distinct) > AGREEING_IOU).float() @ counts.float())[rows]


def _grow(is_similar: Tensor) -> tuple[Tensor, Tensor]:
    """From (seeds, rows, columns) to each seed's box in cells, and the number of similar cells in that.

    A box starts as the seed's row. It grows sideways and then upright, until a column or row has no similar cell.
    """
    rows, columns = (torch.arange(count, device=is_similar.device) for count in is_similar.shape[1:])
    seed_rows, seed_columns = (grid.reshape(-1, 1) for grid in torch.meshgrid(rows, columns, indexing="ij"))
    in_rows = rows == seed_rows
    for _ in range(ROUNDS):
        column_counts = (in_rows[:, None].float() @ is_similar)[:, 0]
        left, right = _run_around(seed_columns, column_counts > 0)
        in_columns = (columns >= left) & (columns < right)
        row_counts = (is_similar @ in_columns[..., None].float())[..., 0]
        top, bottom = _run_around(seed_rows, row_counts > 0)
        in_rows = (rows >= top) & (rows < bottom)
    return torch.cat([left, top, right, bottom], dim=1), (row_counts * in_rows).sum(1)


def _run_around(seeds: Tensor, is_filled: Tensor) -> tuple[Tensor, Tensor]:
    """Where the unbroken run of filled places (N, length) around each seed (N, 1) starts and ends."""
    places = torch.arange(is_filled.shape[1], device=seeds.device)
    start = torch.where(~is_filled & (places < seeds), places + 1, 0).amax(1, keepdim=True)
    end = torch.where(~is_filled & (places > seeds), places, places[-1] + 1).amin(1, keepdim=True)
    return start, end
