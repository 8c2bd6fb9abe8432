"""What the detector needs of an image, and the caches that keep it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espalier.io.cache import Cache
from espalier.loading.cache_room import CachedArray
from espalier.proposals import SelectiveSearch
from espalier.records import Record
from espalier.settings.components import Config
from espalier.vision.images import DecodedImage, read_record_image
from rcnn_context.detector.network import RegionNetwork, SharedNetwork
from rcnn_context.feature_maps import MAX_IMAGE_SIDE, cached_feature_maps


class DetectorInput(NamedTuple):
    source: Tensor  # what the network takes regions from: see `RegionNetwork.source`
    proposals: np.ndarray  # (N, 4) in pixels
    size: tuple[int, int]  # the image's width and height

    def as_fractions(self, boxes: np.ndarray) -> Tensor:
        """Boxes (N, 4) in pixels, as the network takes them: in fractions of the image."""
        width, height = self.size
        return torch.from_numpy(boxes / (width, height, width, height)).float()


class CachedInputs:
    """The inputs for a data set's images. Proposals are computed once, and so are a shared network's feature maps.

    Args:
        search: Makes the proposals.
        network: Makes the sources. It should come from `RegionNetwork.for_inference`.
        architecture: What `BackboneFactory.architecture` says of its backbone.
        cache: The folder that holds the arrays.
    """

    def __init__(self, search: SelectiveSearch, network: RegionNetwork, architecture: Config, cache: Cache) -> None:
        self.search = search
        self.network = network
        self.cache = cache
        self.feature_cache = None
        if isinstance(network, SharedNetwork):
            self.feature_cache = cached_feature_maps(network.backbone, architecture, network.settings.size, cache)

    def __call__(self, root: Path, record: Record) -> DetectorInput:
        proposals = self.proposals(root, record)
        return DetectorInput(self._source(root, record), proposals, _image_size(proposals))

    def proposals(self, root: Path, record: Record) -> np.ndarray:
        """(N, 4) in pixels."""

        def search() -> np.ndarray:
            return self.search(_read(root, record))

        proposals = self.cache.array("proposals", self.search.model_dump(), root / record.file, search)
        if all(record.size) and record.size != _image_size(proposals):
            _read(root, record)  # explains why the image is not of the size that its record states
        return proposals

    def cached_arrays(self) -> list[CachedArray]:
        proposal_bytes = self.search.most * 4 * torch.float32.itemsize
        arrays = [CachedArray("proposals", self.search.model_dump(), proposal_bytes)]
        if self.feature_cache:
            arrays.append(self.feature_cache.cached_array)
        return arrays

    def _source(self, root: Path, record: Record) -> Tensor:
        if self.feature_cache:
            (feature_map,) = self.feature_cache.get([root / record.file])
            return torch.from_numpy(feature_map)
        return self.network.source(_read(root, record))


def _image_size(proposals: np.ndarray) -> tuple[int, int]:
    """The first proposal is the whole image, so its size is known without decoding it."""
    width, height = proposals[0, 2:].round().astype(int).tolist()
    return width, height


def _read(root: Path, record: Record) -> DecodedImage:
    return read_record_image(root, record, MAX_IMAGE_SIDE)
