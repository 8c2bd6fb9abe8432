"""An image's regions by normalized cut (Shi and Malik, 2000), and the region of interest in each."""

from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from espalier.proposals import SelectiveSearch
from espalier.settings.validation import Settings
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import shrunk

SUPERPIXELS = 150


class Regions(Settings):
    most: Annotated[int, Field(ge=1, le=32)]
    max_cut: PositiveFloat  # a region whose best normalized cut costs more stays whole
    colour_spread: PositiveFloat  # superpixels this far apart in Lab are joined by 1 / e
    search: SelectiveSearch

    def __call__(self, image: DecodedImage) -> np.ndarray:
        """(regions, 4) in fractions of the image: for each region, the proposal that overlaps it best."""
        labels = self.segment(shrunk(image.pixels, self.search.side))
        proposals = self.search(image) / (image.size * 2)
        x1, y1, x2, y2 = np.round(proposals * (labels.shape[::-1] * 2)).astype(int).T
        chosen = []
        for region in range(labels.max() + 1):
            sums = cv2.integral((labels == region).astype(np.uint8))
            common = sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
            chosen.append(np.argmax(common / ((x2 - x1) * (y2 - y1) + sums[-1, -1] - common)))
        return proposals[np.unique(chosen)]

    def segment(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W): each pixel's region. The region with the cheapest cut is split, again and again."""
        superpixels, affinity = self._graph(pixels)
        parts = [np.arange(len(affinity))]
        cuts = [normalized_cut(affinity)]
        while len(parts) < self.most and min(cost for cost, _ in cuts) <= self.max_cut:
            cheapest = int(np.argmin([cost for cost, _ in cuts]))
            members, (_, side) = parts.pop(cheapest), cuts.pop(cheapest)
            for half in (members[side], members[~side]):
                parts.append(half)
                cuts.append(normalized_cut(affinity[np.ix_(half, half)]))
        regions = np.empty(len(affinity), int)
        for region, members in enumerate(parts):
            regions[members] = region
        return regions[superpixels]

    def _graph(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's superpixel, and how strongly those are joined: by the length of their border, and by colour."""
        lab, side = (
            cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2Lab),
            np.sqrt(pixels.size / 3 / SUPERPIXELS),
        )
        if min(pixels.shape[:2]) < 2 * max(side, 2):  # OpenCV crashes on an image thinner than a superpixel
            return np.zeros(pixels.shape[:2], int), np.zeros((1, 1))
        slic = cv2.ximgproc.createSuperpixelSLIC(lab, cv2.ximgproc.SLIC, max(2, round(side)))
        slic.iterate(5)
        slic.enforceLabelConnectivity()
        _, labels, areas = np.unique(slic.getLabels(), return_inverse=True, return_counts=True)
        colours = (
            np.stack([np.bincount(labels.ravel(), channel.ravel()) for channel in cv2.split(lab)], 1) / areas[:, None]
        )
        borders = np.zeros((len(areas), len(areas)))
        np.add.at(borders, (labels[1:], labels[:-1]), 1)
        np.add.at(borders, (labels[:, 1:], labels[:, :-1]), 1)
        np.fill_diagonal(borders, 0)
        likeness = np.exp(-np.linalg.norm(colours[:, None] - colours, axis=2) / self.colour_spread)
        # The loops keep an odd speck from being the cheapest thing to cut off.
        return labels, (borders + borders.T) * likeness + np.diag(np.sqrt(areas) / 10)


def normalized_cut(affinity: np.ndarray) -> tuple[float, np.ndarray]:
    """The cost cut / assoc(A) + cut / assoc(B), and A, of the best threshold on the second eigenvector."""
    if len(affinity) < 2:
        return np.inf, np.ones(len(affinity), bool)
    degrees = affinity.sum(1)
    scale = degrees**-0.5
    order = np.argsort(scale * np.linalg.eigh(affinity * scale * scale[:, None])[1][:, -2])
    volumes = degrees[order].cumsum()[:-1]
    cuts = volumes - affinity[np.ix_(order, order)].cumsum(0).cumsum(1).diagonal()[:-1]
    costs = cuts / volumes + cuts / (degrees.sum() - volumes)
    return float(costs.min()), np.argsort(order) <= costs.argmin()
