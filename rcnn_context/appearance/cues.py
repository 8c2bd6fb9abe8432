"""Describing a box from its image's feature map: by the box itself, its edges, its surroundings and the whole scene.

Boxes here are (N, 4) as x1, y1, x2, y2, in fractions of the image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from espalier.backbones.pooling import box_means, cell_shares
from rcnn_context.appearance.ridge import apply_ridge

# The parts of a box, as `parts_of` lists them. A strip runs along one of the four edges.
CORE = 0
WHOLE = 1
INNER_STRIPS = slice(2, 6)
OUTER_STRIPS = slice(6, 10)
SURROUNDINGS = 10
PART_COUNT = 11

STRIP_WIDTH = 0.25  # as a share of the box
RIM = 0.1  # the share of a box, on each side, that is mostly background
HOTTEST_CELLS = 6  # their mean heat says whether the class is anywhere in the image
BACKGROUND_HEAT = 0.15
FLOOR = 0.05  # keeps ratios and logarithms of heat finite


class Probes(NamedTuple):
    """Three linear classifiers on the frozen features, as weights (channels + 1, classes)."""

    mean: Tensor  # (channels,) of the features. It is taken off first
    cells: Tensor  # whether a cell of the map lies on an object of the class. The answer is the cell's heat
    boxes: Tensor  # whether a box fits one
    scenes: Tensor  # whether an image has one


@dataclass(frozen=True)
class BoxParts:
    """What one image's N boxes look like, each judged as a box of its own class."""

    heat: Tensor  # (N, PART_COUNT) the mean heat of each part
    likeness: Tensor  # (N, PART_COUNT) how much each part's features resemble those of the core
    others: Tensor  # (N, K) the remaining cues

    @classmethod
    def of(cls, feature_map: Tensor, boxes: Tensor, classes: Tensor, probes: Probes) -> BoxParts:
        features = feature_map.float() - probes.mean
        cells = F.normalize(features, dim=-1)
        parts = parts_of(boxes)
        rows = torch.arange(len(boxes))

        # Each box gets two maps of its own, (N, H, W).
        heat_maps = apply_ridge(probes.cells[:, classes], cells).clamp(0, 1).movedim(-1, 0)
        cores = F.normalize(_means_in(cells, parts[:, CORE]), dim=-1)
        likeness_maps = (cells @ cores.T).movedim(-1, 0)

        box_scores = apply_ridge(probes.boxes, box_features(features, boxes))
        box_score = box_scores[rows, classes]
        rival_score = box_scores.index_put((rows, classes), torch.zeros(())).amax(1)
        scene_score = apply_ridge(probes.scenes[:, classes], scene_features(features))
        scores = torch.stack([box_score, scene_score], 1)

        others = [scores, scores.clamp(min=FLOOR / 2).log(), rival_score, *_heat_cues(heat_maps, parts)]
        return cls(_part_means(heat_maps, parts), _part_means(likeness_maps, parts), torch.column_stack(others))

    def edge_cues(self) -> Tensor:
        """(N, 2 PART_COUNT) Each part against the core. An edge belongs where the object ends."""
        core_likeness = self.likeness[:, CORE, None].clamp(min=2 * FLOOR)
        return torch.hstack([self._relative_heat, self.likeness / core_likeness])

    def score_cues(self) -> Tensor:
        """(N, K) A true box is hot and even inside, and cold and different just outside."""
        core_heat = self.heat[:, CORE]
        cues = [self.others, core_heat, (core_heat + FLOOR).log(), self.heat[:, WHOLE]]
        cues.append(self.likeness[:, [CORE, WHOLE, SURROUNDINGS]])
        for profile in (self._relative_heat, self.likeness):
            inner, outer = profile[:, INNER_STRIPS], profile[:, OUTER_STRIPS]
            cues += [inner.amin(1), inner.mean(1), outer.amax(1), outer.mean(1)]
        return torch.column_stack(cues)

    @property
    def _relative_heat(self) -> Tensor:
        return self.heat / (self.heat[:, CORE, None] + FLOOR)


def _heat_cues(heat_maps: Tensor, parts: Tensor) -> list[Tensor]:
    """How hot each box's class gets anywhere, and the box's share of that heat nearby and in the whole image."""
    cells = heat_maps.flatten(1)
    peak = cells.topk(min(HOTTEST_CELLS, cells.shape[1])).values.mean(1)

    excess = (heat_maps - BACKGROUND_HEAT).relu()
    regions = parts[:, [WHOLE, SURROUNDINGS]]
    inside, nearby = (_part_means(excess, regions) * areas_of(regions)).T
    return [peak, inside / (nearby + 1e-3), inside / (excess.mean((1, 2)) + 1e-3)]


def box_features(features: Tensor, boxes: Tensor) -> Tensor:
    """(N, channels) The input of the probe for boxes, from a map whose mean is taken off."""
    return F.normalize(_means_in(features, _grown(boxes, -RIM)), dim=-1)


def scene_features(features: Tensor) -> Tensor:
    return F.normalize(features.mean((0, 1)), dim=0)


def parts_of(boxes: Tensor) -> Tensor:
    """(N, PART_COUNT, 4)"""
    x1, y1, x2, y2 = boxes.T
    core = _grown(boxes, -STRIP_WIDTH)
    inner_x1, inner_y1, inner_x2, inner_y2 = core.T
    outer_x1, outer_y1, outer_x2, outer_y2 = _grown(boxes, STRIP_WIDTH).T
    strips = [
        (x1, y1, inner_x1, y2),
        (x1, y1, x2, inner_y1),
        (inner_x2, y1, x2, y2),
        (x1, inner_y2, x2, y2),
        (outer_x1, y1, x1, y2),
        (x1, outer_y1, x2, y1),
        (x2, y1, outer_x2, y2),
        (x1, y2, x2, outer_y2),
    ]
    return torch.stack([core, boxes, *(torch.stack(strip, 1) for strip in strips), _grown(boxes, 1)], 1)


def _means_in(values: Tensor, boxes: Tensor) -> Tensor:
    """(N, channels) The means of a map (H, W, channels) in the boxes. A box without area has 0."""
    return box_means(values[None], boxes[None])[0]


def _part_means(maps: Tensor, parts: Tensor) -> Tensor:
    """(N, P) The means of N maps (N, H, W), each in its own parts (N, P, 4)."""
    rows = cell_shares(parts[..., 1::2], maps.shape[1])
    columns = cell_shares(parts[..., 0::2], maps.shape[2])
    return torch.linalg.vecdot(rows @ maps, columns)


def areas_of(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def _grown(boxes: Tensor, share: float) -> Tensor:
    margins = share * (boxes[:, 2:] - boxes[:, :2])
    return torch.hstack([boxes[:, :2] - margins, boxes[:, 2:] + margins]).clamp(0, 1)
