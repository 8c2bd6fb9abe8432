"""The networks that extract features from images: the article's fine-tuned one, and a frozen backbone."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from annotation.settings import TaggerSettings
from annotation.spec import TagSpec
from annotation.taggers.regions import Regions
from espalier.backbones.base import Backbone, BackboneWithDenseLayers, as_input
from espalier.backbones.siglip_images import SiglipImages, SiglipWeights
from espalier.distributed.devices import usable_cores
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import resize_all, resize_to_area

WEIGHTS_PREFIX = "tagger."  # in a checkpoint
BATCH_SIZE = {"cpu": 8, "cuda": 64}
POOLED_EMPHASIS = 0.6  # of a layer's mean patch. Its class token has 1


class Tagger(nn.Module):
    """A network that gives each image a vector of features.

    Args:
        backbone: It becomes part of the tagger.
        side: Images need not be decoded with more pixels a side than this.
    """

    def __init__(self, backbone: Backbone, side: int) -> None:
        super().__init__()
        self.backbone: Backbone = backbone.to(memory_format=torch.channels_last)
        self.side = side

    def features(self, images: Sequence[DecodedImage]) -> Tensor:
        """(B, D) in float16, on the CPU."""
        raise NotImplementedError

    def for_inference(self, dtype: torch.dtype) -> Self:
        """A faster copy that cannot be trained. Its backbone computes in `dtype`."""
        substitutes = {id(self.backbone): self.backbone.fused(dtype)}
        return copy.deepcopy(self, memo=substitutes).eval().requires_grad_(False)

    def _input_batches(self, pixels: np.ndarray) -> list[Tensor]:
        """RGB bytes (B, H, W, 3) as inputs of the backbone, in batches that suit its device."""
        device = next(self.backbone.parameters()).device
        batches = torch.from_numpy(pixels).split(BATCH_SIZE[device.type])
        return [as_input(batch.to(device), self.backbone) for batch in batches]


class SoftmaxTagger(Tagger):
    """The article's network: a backbone that is fine-tuned under a linear classifier. Images are stretched to fit."""

    def __init__(self, backbone: Backbone, tag_count: int, side: int) -> None:
        super().__init__(backbone, side)
        if isinstance(backbone, BackboneWithDenseLayers):
            backbone.dense.requires_grad_(True)
        self.classifier = nn.Linear(backbone.summary_size, tag_count)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def forward(self, images: Tensor) -> Tensor:
        """From RGB bytes (B, H, W, 3) to logits (B, T)."""
        return self.classifier(self.backbone.summary(as_input(images, self.backbone)))

    def features(self, images: Sequence[DecodedImage]) -> Tensor:
        pixels, _ = resize_all(images, self.side, "stretch")
        summaries = [self.backbone.summary(batch) for batch in self._input_batches(pixels)]
        return _to_float16(torch.cat(summaries))

    def region_tags(self, images: Sequence[DecodedImage], regions: Regions) -> np.ndarray:
        """(B, T) booleans: which tags are the likeliest for some region of the image."""
        with ThreadPoolExecutor(usable_cores()) as pool:
            boxes_by_image = pool.map(regions, images)
            rows = [self._likeliest_tags(image, boxes) for image, boxes in zip(images, boxes_by_image, strict=True)]
        return np.stack(rows)

    def _likeliest_tags(self, image: DecodedImage, boxes: np.ndarray) -> np.ndarray:
        """(T,) booleans, for boxes (regions, 4) in fractions of the image."""
        height, width = image.pixels.shape[:2]
        corners = boxes * (width, height, width, height)
        top_lefts = np.floor(corners[:, :2]).astype(int)
        bottom_rights = np.ceil(corners[:, 2:]).astype(int)
        crops = []
        for (x1, y1), (x2, y2) in zip(top_lefts, bottom_rights, strict=True):
            pixels = resize_to_area(image.pixels[y1:y2, x1:x2], self.side, step=1)
            crops.append(DecodedImage(pixels, size=(1, 1)))  # stretching ignores the size

        logits = self.classifier(self.features(crops).to(self.classifier.weight))
        is_likeliest = np.zeros(logits.shape[1], bool)
        is_likeliest[logits.argmax(1).cpu().numpy()] = True
        return is_likeliest


def tagging_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy against each image's tags, normalised to sum to 1. It asks only that these outrank the rest.

    Args:
        logits: (B, T).
        targets: (B, T) of 0 and 1, with at least one tag for each image.
    """
    return F.cross_entropy(logits.float(), targets / targets.sum(1, keepdim=True))


class KernelTagger(Tagger):
    """A frozen backbone, on whose features a `KernelHead` is fitted.

    Args:
        backbone: Its probes are the features: see `Backbone.probes`.
        views: An image is seen once for each of these sides, with the area of that square but with its own shape.
    """

    def __init__(self, backbone: Backbone, views: list[int]) -> None:
        super().__init__(backbone.requires_grad_(False), side=max(views))
        self.views = views

    def features(self, images: Sequence[DecodedImage]) -> Tensor:
        """The mean over the views."""
        features_by_view = []
        for number, side in enumerate(self.views):
            view = [resize_to_area(image.pixels, side, self.backbone.stride) for image in images]
            if is_mirrored(number):
                view = [pixels[:, ::-1] for pixels in view]
            features_by_view.append(self._probe_all(view))
        return _to_float16(torch.stack(features_by_view).mean(0))

    def probe(self, images: Tensor) -> Tensor:
        """From inputs of the backbone (B, 3, H, W) to all its probes side by side, (B, D)."""
        return torch.cat([probe.values for probe in self.backbone.probes(images)], dim=1)

    @cached_property
    @torch.no_grad()
    def emphasis(self) -> Tensor:
        """(D,): a weight for each feature. Deep layers say what is shown, and shallow ones add how it looks."""
        (blank_image,) = self._input_batches(np.zeros((1, self.side, self.side, 3), np.uint8))
        weights = []
        for probe in self.backbone.probes(blank_image):
            weight = probe.depth**2
            if probe.is_pooled:
                weight *= POOLED_EMPHASIS
            weights.append(torch.full((probe.values.shape[1],), float(weight)))
        return torch.cat(weights)

    def _probe_all(self, images: list[np.ndarray]) -> Tensor:
        """(B, D) in float32 on the CPU, for RGB bytes of any shapes. Images of one shape are batched together."""
        rows_by_shape = defaultdict(list)
        for row, pixels in enumerate(images):
            rows_by_shape[pixels.shape].append(row)

        features = []
        order = []
        for rows in rows_by_shape.values():
            batches = self._input_batches(np.stack([images[row] for row in rows]))
            features += [self.probe(batch) for batch in batches]
            order += rows
        return torch.cat(features).float().cpu()[np.argsort(order)]


class SiglipTagger(KernelTagger):
    """SigLIP's image encoder, whose features join those of a `KernelTagger`. It stretches an image to a square."""

    def __init__(self, weights: SiglipWeights) -> None:
        encoder = SiglipImages(weights)
        super().__init__(encoder, views=[encoder.size])

    def features(self, images: Sequence[DecodedImage]) -> Tensor:
        pixels, _ = resize_all(images, self.side, "stretch")
        return _to_float16(self._probe_all(list(pixels)))


def with_siglip(tagger: Tagger, weights: SiglipWeights | None) -> list[Tagger]:
    """The tagger, which comes from `for_inference`, and beside it SigLIP if there are weights for it."""
    if weights is None:
        return [tagger]
    like = next(tagger.backbone.parameters())
    return [tagger, SiglipTagger(weights).to(like.device).for_inference(like.dtype)]


def is_mirrored(view_number: int) -> bool:
    """Every second view of a `KernelTagger` is."""
    return view_number % 2 == 1


def make_tagger(backbone: Backbone, settings: TaggerSettings, spec: TagSpec) -> Tagger:
    if settings.head == "kernel":
        return KernelTagger(backbone, settings.kernel.views)
    return SoftmaxTagger(backbone, len(spec.tags), spec.size)


def _to_float16(features: Tensor) -> Tensor:
    limit = torch.finfo(torch.float16).max
    return features.float().clamp(-limit, limit).to("cpu", torch.float16)
