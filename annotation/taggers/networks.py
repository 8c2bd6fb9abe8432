"""The networks that propose first tags: the article's fine-tuned one, and a kernel head on a frozen backbone."""

import copy
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from annotation.taggers.kernel_head import KernelHead, KernelSettings
from annotation.taggers.regions import Regions
from espalier.backbones.base import Backbone, BackboneWithDenseLayers, as_input
from espalier.distributed.devices import usable_cores
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import resize_all, with_area

WEIGHTS_PREFIX = "tagger."  # in a checkpoint
PASS = {"cpu": 8, "cuda": 64}  # images at once
POOLED_EMPHASIS = 0.6  # of a layer's mean patch against its class token


class Tagger(nn.Module):
    side: int  # the pixels a side that it can use

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.backbone = backbone.to(memory_format=torch.channels_last)

    def features(self, images: Sequence[DecodedImage]) -> Tensor:
        """(B, D) in float16 on the CPU."""
        raise NotImplementedError

    def embed(self, features: Tensor) -> Tensor:
        """What scores and neighbours are found from."""
        return features.float()

    def scores(self, embedded: Tensor, given: np.ndarray) -> np.ndarray:
        """(B, T) probabilities, for images that already have the tags `given`."""
        raise NotImplementedError

    def for_inference(self, dtype: torch.dtype) -> Self:
        """A faster copy that cannot be trained."""
        return copy.deepcopy(self, {id(self.backbone): self.backbone.fused(dtype)}).eval().requires_grad_(False)

    def _passes(self, images: np.ndarray) -> list[Tensor]:
        device = next(self.backbone.parameters()).device
        return [as_input(part.to(device), self.backbone) for part in torch.from_numpy(images).split(PASS[device.type])]


class SoftmaxTagger(Tagger):
    def __init__(self, backbone: Any, tag_count: int, side: int) -> None:
        super().__init__(backbone)
        if isinstance(backbone, BackboneWithDenseLayers):
            backbone.dense.requires_grad_(True)
        self.side, self.classifier = side, nn.Linear(backbone.summary_size, tag_count)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def forward(self, images: Tensor) -> Tensor:
        """RGB bytes (B, H, W, 3) to logits."""
        return self.classifier(self.backbone.summary(as_input(images, self.backbone)))

    def features(self, decoded_images: Sequence[DecodedImage]) -> Tensor:
        images = resize_all(decoded_images, self.side, "stretch")[0]
        return _halved(torch.cat([self.backbone.summary(part) for part in self._passes(images)]))

    def scores(self, embedded: Tensor, given: np.ndarray) -> np.ndarray:
        return self.classifier(embedded.to(self.classifier.weight)).softmax(1).cpu().numpy()

    def region_tags(self, images: Sequence[DecodedImage], regions: Regions) -> np.ndarray:
        """(B, T): which tags are the likeliest of some region."""
        with ThreadPoolExecutor(usable_cores()) as pool:
            return np.stack(list(map(self._likeliest_in, images, pool.map(regions, images), strict=True)))

    def _likeliest_in(self, image: DecodedImage, boxes: np.ndarray) -> np.ndarray:
        corners = boxes * (image.pixels.shape[1::-1] * 2)
        lows, highs = np.floor(corners[:, :2]).astype(int), np.ceil(corners[:, 2:]).astype(int)
        crops = [image.pixels[y1:y2, x1:x2] for (x1, y1), (x2, y2) in zip(lows, highs, strict=True)]
        features = self.features([DecodedImage(with_area(crop, self.side, 1), (1, 1)) for crop in crops])
        logits = self.classifier(features.to(self.classifier.weight))
        return np.isin(np.arange(logits.shape[1]), logits.argmax(1).cpu().numpy())


def tagging_loss(logits: Tensor, tags: Tensor) -> Tensor:
    """Cross-entropy against each image's tags, normalised to sum 1. It asks only that these outrank the rest."""
    return nn.functional.cross_entropy(logits.float(), tags / tags.sum(1, keepdim=True))


class KernelTagger(Tagger):
    head: KernelHead

    def __init__(self, backbone: Any, settings: KernelSettings) -> None:
        super().__init__(backbone.requires_grad_(False))
        self.views, self.side = settings.views, max(settings.views)

    def features(self, images: Sequence[DecodedImage]) -> Tensor:
        """The mean over the views, of which every second is mirrored."""
        views = []
        for number, side in enumerate(self.views):
            sized = [with_area(image.pixels, side, self.backbone.stride)[:, :: (-1) ** number] for image in images]
            order = sorted(range(len(sized)), key=lambda at: sized[at].shape)
            batches = (np.stack(list(alike)) for _, alike in itertools.groupby(map(sized.__getitem__, order), np.shape))
            found = torch.cat([self.probed(part) for batch in batches for part in self._passes(batch)])
            views.append(found.float().cpu()[np.argsort(order)])
        return _halved(torch.stack(views).mean(0))

    def probed(self, images: Tensor) -> Tensor:
        return torch.cat([probe.values for probe in self.backbone.probes(images)], 1)

    def emphasis(self) -> Tensor:
        """(D,): deep layers say what is shown; shallow ones add a little of how it looks."""
        probes = self.backbone.probes(self._passes(np.zeros((1, 64, 64, 3), np.uint8))[0])
        weights = [probe.depth**2 * (POOLED_EMPHASIS if probe.is_pooled else 1.0) for probe in probes]
        return torch.tensor(weights).repeat_interleave(torch.tensor([probe.values.shape[1] for probe in probes]))

    def embed(self, features: Tensor) -> Tensor:
        return self.head.embed(features)

    def scores(self, embedded: Tensor, given: np.ndarray) -> np.ndarray:
        return self.head(embedded, torch.from_numpy(given)).numpy()


def make_tagger(backbone: Backbone, head: str, kernel: KernelSettings, spec: dict[str, Any]) -> Any:
    if head == "kernel":
        return KernelTagger(backbone, kernel)
    return SoftmaxTagger(backbone, len(spec["tags"]), spec["size"])


def _halved(features: Tensor) -> Tensor:
    limit = torch.finfo(torch.float16).max
    return features.float().clamp(-limit, limit).to("cpu", torch.float16)
