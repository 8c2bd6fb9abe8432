"""An image's regions by normalized cut (Shi and Malik, 2000), and a box for each from selective search."""

from typing import Annotated, NamedTuple

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from espalier.proposals import SelectiveSearch
from espalier.settings.validation import Settings
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import shrink_to

SUPERPIXELS = 150  # roughly, in an image
SLIC_ITERATIONS = 5


class Cut(NamedTuple):
    """A division of a graph's nodes into two sets, A and B."""

    cost: float  # cut(A, B) / assoc(A) + cut(A, B) / assoc(B)
    is_in_a: np.ndarray  # (nodes,) booleans


class Regions(Settings):
    """The settings under `model.regions`. Call them on an image."""

    most: Annotated[int, Field(ge=1, le=32)]
    max_cut: PositiveFloat  # a region whose best normalized cut costs more stays whole
    colour_spread: PositiveFloat  # the distance in Lab colour at which the similarity of two superpixels is 1 / e
    search: SelectiveSearch

    def __call__(self, image: DecodedImage) -> np.ndarray:
        """For each region, the proposal that overlaps it best.

        Returns:
            (boxes, 4) as x1, y1, x2, y2, in fractions of the image. Regions with the same proposal share one box.
        """
        region_map = self.segment(shrink_to(image.pixels, self.search.side))
        map_height, map_width = region_map.shape
        width, height = image.size
        proposals = self.search(image) / (width, height, width, height)
        boxes_on_map = np.round(proposals * (map_width, map_height, map_width, map_height)).astype(int)
        best = [_mask_iou(region_map == region, boxes_on_map).argmax() for region in range(region_map.max() + 1)]
        return proposals[np.unique(best)]

    def segment(self, pixels: np.ndarray) -> np.ndarray:
        """From RGB bytes (H, W, 3) to each pixel's region, (H, W). The region with the cheapest cut is split next."""
        superpixel_map, affinity = self._graph(pixels)
        regions = [np.arange(len(affinity))]  # the superpixels of each
        cuts = [normalized_cut(affinity)]
        while len(regions) < self.most:
            cheapest = int(np.argmin([cut.cost for cut in cuts]))
            if cuts[cheapest].cost > self.max_cut:
                break
            members = regions.pop(cheapest)
            is_in_a = cuts.pop(cheapest).is_in_a
            for half in (members[is_in_a], members[~is_in_a]):
                regions.append(half)
                cuts.append(normalized_cut(affinity[np.ix_(half, half)]))

        region_of_superpixel = np.empty(len(affinity), int)
        for region, members in enumerate(regions):
            region_of_superpixel[members] = region
        return region_of_superpixel[superpixel_map]

    def _graph(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's superpixel (H, W), and the affinities (S, S) of the S superpixels.

        The affinity of two is the length of their border times the similarity of their mean colours.
        """
        superpixel_side = np.sqrt(pixels.size / 3 / SUPERPIXELS)
        if min(pixels.shape[:2]) < 2 * max(superpixel_side, 2):  # OpenCV crashes on so thin an image
            return np.zeros(pixels.shape[:2], int), np.zeros((1, 1))
        lab = cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
        slic = cv2.ximgproc.createSuperpixelSLIC(lab, cv2.ximgproc.SLIC, max(2, round(superpixel_side)))
        slic.iterate(SLIC_ITERATIONS)
        slic.enforceLabelConnectivity()
        _, superpixel_map, areas = np.unique(slic.getLabels(), return_inverse=True, return_counts=True)

        colour_sums = [np.bincount(superpixel_map.ravel(), weights=channel.ravel()) for channel in cv2.split(lab)]
        colours = np.stack(colour_sums, axis=1) / areas[:, None]
        colour_distances = np.linalg.norm(colours[:, None] - colours, axis=2)
        similarities = np.exp(-colour_distances / self.colour_spread)

        self_loops = np.diag(np.sqrt(areas) / 10)  # they keep an odd speck from being the cheapest thing to cut off
        return superpixel_map, _border_lengths(superpixel_map, len(areas)) * similarities + self_loops


def normalized_cut(affinity: np.ndarray) -> Cut:
    """Sort a graph's nodes by its second eigenvector, and cut that order where it costs least.

    Args:
        affinity: (nodes, nodes), symmetric. A single node cannot be cut, so the cost is then infinite.
    """
    if len(affinity) < 2:
        return Cut(np.inf, np.ones(len(affinity), bool))
    degrees = affinity.sum(1)
    scale = degrees**-0.5
    eigenvectors = np.linalg.eigh(affinity * scale * scale[:, None]).eigenvectors  # the largest eigenvalue's is last
    order = np.argsort(scale * eigenvectors[:, -2])

    # Entry i is for the set A of the first i + 1 nodes in that order.
    association_a = degrees[order].cumsum()[:-1]
    association_b = degrees.sum() - association_a
    within_a = affinity[np.ix_(order, order)].cumsum(0).cumsum(1).diagonal()[:-1]
    between = association_a - within_a
    costs = between / association_a + between / association_b

    places_in_order = np.argsort(order)
    return Cut(float(costs.min()), places_in_order <= costs.argmin())


def _border_lengths(superpixel_map: np.ndarray, count: int) -> np.ndarray:
    """(count, count): how many pairs of adjacent pixels lie between each two superpixels."""
    lengths = np.zeros((count, count))
    np.add.at(lengths, (superpixel_map[1:], superpixel_map[:-1]), 1)
    np.add.at(lengths, (superpixel_map[:, 1:], superpixel_map[:, :-1]), 1)
    np.fill_diagonal(lengths, 0)
    return lengths + lengths.T


def _mask_iou(mask: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The intersection over union of a mask (H, W) with each of the boxes (count, 4), which are in whole pixels."""
    x1, y1, x2, y2 = boxes.T
    sums = cv2.integral(mask.astype(np.uint8))
    intersections = sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
    box_areas = (x2 - x1) * (y2 - y1)
    mask_area = sums[-1, -1]
    return intersections / (box_areas + mask_area - intersections)
