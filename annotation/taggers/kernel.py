"""The kernel that compares images by their frozen features. Shapes count M centres, D features and Q images."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from espalier.settings.validation import Settings

# A single number stands for a list of one.
type Options[Value] = Annotated[
    list[Value], Field(min_length=1), BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]


class KernelSettings(Settings):
    views: Annotated[list[Annotated[int, Field(ge=32, le=2048)]], Field(min_length=1)]
    dimensions: PositiveInt | None
    sharpness: PositiveFloat
    ridge: Options[PositiveFloat]
    centres: PositiveInt
    conditioning: Options[NonNegativeFloat]


@dataclass(frozen=True)
class Kernel:
    """Compares images with the centres, which are some or all of the training images (Nystrom's method)."""

    mean: Tensor  # (D,)
    scale: Tensor  # (D,)
    # These two are in float32, but rounded to float16 because they are stored so.
    axes: Tensor | None  # (D, d) on which the features are projected, to make comparing cheap
    centres: Tensor  # (M, d) embeddings
    sharpness: float

    @classmethod
    def fit(cls, features: Tensor, emphasis: Tensor, settings: KernelSettings) -> Kernel:
        """Take evenly spaced rows of `features` (N, D) as centres."""
        centre_count = min(len(features), settings.centres)
        rows = torch.linspace(0, len(features) - 1, centre_count).long()
        centres = features[rows].float()
        mean = centres.mean(0)
        scale = emphasis / centres.std(0, correction=0).clamp(min=1e-6)
        centres = F.normalize(centres.sub_(mean).mul_(scale))

        axes = None
        if settings.dimensions and settings.dimensions < min(centres.shape):
            axes = _leading_axes(centres, settings.dimensions).half().float()
            centres = centres @ axes
        return cls(mean, scale, axes, centres.half().float(), settings.sharpness)

    def embed(self, features: Tensor) -> Tensor:
        embeddings = F.normalize((features - self.mean) * self.scale)
        return embeddings if self.axes is None else embeddings @ self.axes

    def __call__(self, embeddings: Tensor) -> Tensor:
        """(Q, M): exp(sharpness * (cosine - 1)) of each image and each centre."""
        cosines = embeddings @ self.centres.T
        return cosines.sub_(1).mul_(self.sharpness).exp_()


def _leading_axes(points: Tensor, count: int) -> Tensor:
    """(D, count) They span about the same space as the principal components (Halko et al., 2011)."""
    mixtures = torch.randn(len(points), count, generator=torch.Generator().manual_seed(0))
    axes = torch.linalg.qr(points.T @ mixtures).Q
    return torch.linalg.qr(points.T @ (points @ axes)).Q.contiguous()
