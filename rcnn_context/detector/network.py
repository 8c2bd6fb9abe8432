"""The region network: from an image and boxes to pool5 and fc7.

Boxes here are x1, y1, x2, y2 in fractions of the image. One whose x1 and x2 are swapped is mirrored.
"""

import copy
from typing import Annotated, Any, Literal

import cv2
import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from espalier.backbones.base import BackboneWithDenseLayers
from espalier.backbones.pooling import average_pool
from espalier.settings.validation import Fraction, Settings
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import shrunk

WARP_SOURCE_SIDE = 1024  # warps are cut from the image at no more than this size
SAMPLES = 4  # along each side of a pooled cell
# Regions in one pass. Few enough on a CPU that a layer's work stays in its cache.
CHUNK = {("warped", "cpu"): 8, ("shared", "cpu"): 128, ("warped", "cuda"): 512, ("shared", "cuda"): 2048}


class RegionSettings(Settings):
    mode: Literal["warped", "shared"]
    size: Annotated[int, Field(ge=63, le=4096)]
    context: Annotated[float, Field(ge=0, lt=0.5)]
    neck: PositiveInt | None
    grid: PositiveInt
    hidden: PositiveInt
    dropout: Fraction


class RegionNetwork(nn.Module):
    """Two ways behind one interface. `source` readies an image, and `features` takes regions from that.

    Warped: the source is the image, and each region goes through the backbone, as in R-CNN.
    Shared: the source is the frozen backbone's feature map, and regions are pooled from it.
    """

    def __init__(self, backbone: Any, class_count: int, settings: RegionSettings) -> None:
        super().__init__()
        self.settings, self.is_shared = settings, settings.mode == "shared"
        self.neck: nn.Module = nn.Identity()
        if isinstance(backbone, BackboneWithDenseLayers):  # it came with dense layers, which its weights will fill
            self.grid, self.own_dense, outputs = backbone.grid, None, backbone.dense_outputs
        else:
            self.grid, channels, outputs = settings.grid, backbone.channels, settings.hidden
            if settings.neck:  # narrows each cell of the map before pooling, which then costs less
                self.neck = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, settings.neck), nn.GELU())
            inputs = (settings.neck or channels) * self.grid**2
            self.own_dense = nn.Sequential(
                nn.Dropout(settings.dropout), nn.Linear(inputs, outputs), nn.ReLU(inplace=True)
            )
        self.backbone = backbone.to(memory_format=torch.channels_last)
        if self.is_shared:
            self.backbone.requires_grad_(False)
        self.dense.requires_grad_(True)
        self.classifier = nn.Linear(outputs, class_count + 1)  # the last is the background
        self.shifter = nn.Linear(outputs, 4)  # only teaches fc7 where an object is; a ridge takes its place later

    @property
    def dense(self) -> nn.Module:
        return self.own_dense or self.backbone.dense

    def new_parameters(self) -> list[nn.Parameter]:
        return [value for name, value in self.named_parameters() if not name.startswith("backbone.")]

    def for_inference(self, dtype: torch.dtype) -> RegionNetwork:
        """A faster copy that cannot be trained."""
        frozen = copy.deepcopy(self, {id(self.backbone): self.backbone.fused(dtype)})
        return frozen.eval().requires_grad_(False).to(dtype)

    def source(self, image: DecodedImage) -> Tensor:
        """(H, W, channels) on the CPU: bytes of the image, or its feature map in float16."""
        if not self.is_shared:
            return torch.tensor(shrunk(image.pixels, WARP_SOURCE_SIDE))
        # The same area for every shape, and so the same cost.
        scale, stride = self.settings.size / np.sqrt(np.prod(image.size)), self.backbone.stride
        size = [int(np.clip(round(side * scale / stride) * stride, 64, 2 * self.settings.size)) for side in image.size]
        pixels = torch.from_numpy(cv2.resize(image.pixels, size, interpolation=cv2.INTER_AREA))
        images = pixels[None].permute(0, 3, 1, 2).to(self.classifier.weight).div_(255)
        return self.backbone(images)[0].permute(1, 2, 0).to("cpu", torch.float16).contiguous()

    def forward(self, sources: list[Tensor], boxes: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Class logits and box shifts for the boxes (N, 4) of each source."""
        fc7 = self.dense(self._pool5(list(map(self._opened, sources)), boxes))
        return self.classifier(fc7), self.shifter(fc7)

    def features(self, source: Tensor, boxes: Tensor) -> dict[str, Tensor]:
        """pool5 and fc7 of any number of regions of one image, in float32."""
        device = self.classifier.weight.device
        opened, chunks = self._opened(source.to(device)), boxes.to(device).split(CHUNK[self.settings.mode, device.type])
        pool5 = torch.cat([self._pool5([opened], [chunk]) for chunk in chunks])
        return {"pool5": pool5.float(), "fc7": self.dense(pool5).float()}

    def _opened(self, source: Tensor) -> Tensor:
        """The work on a source that all its regions share."""
        return self.neck(source.to(self.classifier.weight.dtype)) if self.is_shared else source

    def _pool5(self, opened: list[Tensor], boxes: list[Tensor]) -> Tensor:
        pairs = zip(opened, map(self._with_context, boxes), strict=True)
        if self.is_shared:
            cells = torch.cat([pool_regions(features, regions, self.grid) for features, regions in pairs])
        else:
            mean = self.backbone.input_mean
            warps = torch.cat([warp_regions(pixels, regions, self.settings.size, mean) for pixels, regions in pairs])
            maps = self.backbone(warps.to(self.classifier.weight.dtype))
            cells = self.neck(average_pool(maps, self.grid).permute(0, 2, 3, 1))
        # AlexNet's dense layers want the channels first. Ours take them as they lie.
        return (cells if self.own_dense else cells.permute(0, 3, 1, 2)).flatten(1)

    def _with_context(self, boxes: Tensor) -> Tensor:
        """Grown, so that the context takes up its share of each side of the result."""
        margins = (boxes[:, 2:] - boxes[:, :2]) * self.settings.context / (1 - 2 * self.settings.context)
        return torch.cat([boxes[:, :2] - margins, boxes[:, 2:] + margins], dim=1)


def _spread(boxes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The x and y, (N, count) each, of the centres of `count` equal parts of each box."""
    steps = (torch.arange(count, device=boxes.device) + 0.5) / count
    return torch.lerp(boxes[:, 0:1], boxes[:, 2:3], steps), torch.lerp(boxes[:, 1:2], boxes[:, 3:4], steps)


def warp_regions(pixels: Tensor, boxes: Tensor, size: int, outside: Tensor) -> Tensor:
    """(N, 3, size, size) from 0 to 1, out of bytes (H, W, 3). Beyond the image lies the colour `outside`."""
    x, y = _spread(2 * boxes - 1, size)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
    centred = (pixels.permute(2, 0, 1) / 255 - outside.float()).expand(len(boxes), -1, -1, -1)
    return F.grid_sample(centred, grid, align_corners=False).add_(outside)


def pool_regions(features: Tensor, boxes: Tensor, grid: int) -> Tensor:
    """RoIAlign: (N, grid, grid, C) out of a map (H, W, C), with zeros beyond it.

    Bilinear sampling and averaging are both separable, so this is two matrix products.
    """
    height, width, channels = features.shape

    def weights(points: Tensor, length: int) -> Tensor:
        distances = (points * length - 0.5)[..., None] - torch.arange(length, device=points.device)
        return (1 - distances.abs()).relu().unflatten(1, (grid, SAMPLES)).mean(2).to(features.dtype)

    x, y = _spread(boxes, grid * SAMPLES)
    bands = (weights(y, height) @ features.flatten(1)).view(len(boxes), grid, width, channels)
    return weights(x, width)[:, None] @ bands
