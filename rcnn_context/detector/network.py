"""The region networks: from an image and boxes to each box's features.

The features have their names from AlexNet. pool5 is a region's last feature map, flattened, and fc7 is what the dense
layers make of that. Boxes are as in `rcnn_context.detector.regions`.
"""

import copy
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from espalier.backbones.base import Backbone, BackboneWithDenseLayers
from espalier.backbones.pooling import average_pool
from espalier.settings.validation import Fraction, Settings
from espalier.vision.images import DecodedImage
from espalier.vision.transforms import shrink_to
from rcnn_context.detector.regions import pool_regions, warp_regions, with_context
from rcnn_context.feature_maps import MAX_IMAGE_SIDE, feature_map

LayerName = Literal["pool5", "fc7"]


class RegionSettings(Settings):
    mode: Literal["warped", "shared"]
    size: Annotated[int, Field(ge=63, le=4096)]
    context: Annotated[float, Field(ge=0, lt=0.5)]
    neck: PositiveInt | None
    grid: PositiveInt
    hidden: PositiveInt
    dropout: Fraction


class RegionOutputs(NamedTuple):
    """What fine-tuning trains, for the R regions of a batch, image after image."""

    logits: Tensor  # (R, classes + 1) the last is the background
    box_deltas: Tensor  # (R, 4) times `loss.DELTA_SCALE`


class RegionFeatures(NamedTuple):
    """Each is (regions, its size), in float32."""

    pool5: Tensor
    fc7: Tensor

    def layer(self, name: LayerName) -> Tensor:
        return self.pool5 if name == "pool5" else self.fc7


class RegionNetwork(nn.Module):
    """The layers that both networks have. A subclass says what an image's source is, and how regions come from it.

    A backbone that has dense layers, such as AlexNet, uses those. Any other gets a new one, and optionally a neck.
    """

    regions_per_pass: ClassVar[dict[str, int]]  # by device. On a CPU, so few that a layer's work stays in its cache

    def __init__(self, backbone: Backbone, class_count: int, settings: RegionSettings) -> None:
        super().__init__()
        # Checkpoints depend on the names of these layers, and stored optimiser states on their order.
        self.settings = settings
        self.neck: nn.Module = nn.Identity()
        if isinstance(backbone, BackboneWithDenseLayers):
            self.grid = backbone.grid
            fc7_size = backbone.dense_outputs
            backbone.dense.requires_grad_(True)
        else:
            self.grid = settings.grid
            fc7_size = settings.hidden
            channels = backbone.channels
            if settings.neck:
                self.neck = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, settings.neck), nn.GELU())
                channels = settings.neck
            self.own_dense = nn.Sequential(
                nn.Dropout(settings.dropout), nn.Linear(channels * self.grid**2, fc7_size), nn.ReLU(inplace=True)
            )
        self.backbone = backbone.to(memory_format=torch.channels_last)
        # These two serve fine-tuning. SVMs and ridge regressions take their places afterwards.
        self.classifier = nn.Linear(fc7_size, class_count + 1)
        self.shifter = nn.Linear(fc7_size, 4)  # predicts box deltas

    @property
    def dense(self) -> nn.Module:
        """The layers from pool5 to fc7."""
        if isinstance(self.backbone, BackboneWithDenseLayers):
            return self.backbone.dense
        return self.own_dense

    def new_parameters(self) -> list[nn.Parameter]:
        """Those that were not pretrained."""
        return [parameter for name, parameter in self.named_parameters() if not name.startswith("backbone.")]

    def for_inference(self, dtype: torch.dtype) -> Self:
        """A faster copy that cannot be trained."""
        replacements = {id(self.backbone): self.backbone.fused(dtype)}
        return copy.deepcopy(self, memo=replacements).eval().requires_grad_(False).to(dtype)

    def forward(self, sources: list[Tensor], boxes: list[Tensor]) -> RegionOutputs:
        """Take a batch: each image's source, and its boxes (N, 4)."""
        prepared_sources = [self._prepare(source) for source in sources]
        fc7 = self.dense(self._pool5(prepared_sources, boxes))
        return RegionOutputs(logits=self.classifier(fc7), box_deltas=self.shifter(fc7))

    def features(self, source: Tensor, boxes: Tensor) -> RegionFeatures:
        """The features of one image's boxes (N, 4), however many. Both arguments may lie on any device."""
        device = self.classifier.weight.device
        prepared_source = self._prepare(source.to(device))
        chunks = boxes.to(device).split(self.regions_per_pass[device.type])
        pool5 = torch.cat([self._pool5([prepared_source], [chunk]) for chunk in chunks])
        return RegionFeatures(pool5=pool5.float(), fc7=self.dense(pool5).float())

    def class_log_odds(self, features: RegionFeatures) -> Tensor:
        """(regions, classes) by the classifier of fine-tuning."""
        probabilities = self.classifier(features.fc7.to(self._dtype)).float().softmax(1)
        return probabilities[:, :-1].logit(eps=1e-6)

    def source(self, image: DecodedImage) -> Tensor:
        """(H, W, channels) on the CPU: what this image's regions are taken from. Training does not change it."""
        raise NotImplementedError

    def _prepare(self, source: Tensor) -> Tensor:
        """The work on a source that all its regions share."""
        return source

    def _region_maps(self, prepared_sources: list[Tensor], boxes: list[Tensor]) -> Tensor:
        """(regions, grid, grid, channels) for the boxes of all sources."""
        raise NotImplementedError

    def _pool5(self, prepared_sources: list[Tensor], boxes: list[Tensor]) -> Tensor:
        grown_boxes = [with_context(image_boxes, self.settings.context) for image_boxes in boxes]
        maps = self._region_maps(prepared_sources, grown_boxes)
        if isinstance(self.backbone, BackboneWithDenseLayers):  # its dense layers were trained with the channels first
            maps = maps.permute(0, 3, 1, 2)
        return maps.flatten(1)

    @property
    def _dtype(self) -> torch.dtype:
        return self.classifier.weight.dtype


class WarpedNetwork(RegionNetwork):
    """R-CNN's own way: each region is warped to a square, and goes through the backbone."""

    regions_per_pass: ClassVar = {"cpu": 8, "cuda": 512}

    def source(self, image: DecodedImage) -> Tensor:
        """The image's RGB bytes."""
        return torch.tensor(shrink_to(image.pixels, MAX_IMAGE_SIDE))

    def _region_maps(self, prepared_sources: list[Tensor], boxes: list[Tensor]) -> Tensor:
        fill = self.backbone.input_mean
        warps = torch.cat(
            [
                warp_regions(pixels, image_boxes, self.settings.size, fill)
                for pixels, image_boxes in zip(prepared_sources, boxes, strict=True)
            ]
        )
        maps = average_pool(self.backbone(warps.to(self._dtype)), self.grid)
        return self.neck(maps.permute(0, 2, 3, 1))


class SharedNetwork(RegionNetwork):
    """The fast way: a frozen backbone sees the image once, and all regions are pooled from its feature map."""

    regions_per_pass: ClassVar = {"cpu": 128, "cuda": 2048}

    def __init__(self, backbone: Backbone, class_count: int, settings: RegionSettings) -> None:
        super().__init__(backbone, class_count, settings)
        self.backbone.requires_grad_(False)
        self.dense.requires_grad_(True)  # even if they are the backbone's own

    def source(self, image: DecodedImage) -> Tensor:
        """The backbone's feature map, in float16."""
        return feature_map(self.backbone, image, self.settings.size)

    def _prepare(self, source: Tensor) -> Tensor:
        return self.neck(source.to(self._dtype))  # before pooling, which costs less with fewer channels

    def _region_maps(self, prepared_sources: list[Tensor], boxes: list[Tensor]) -> Tensor:
        maps = [
            pool_regions(source, image_boxes, self.grid)
            for source, image_boxes in zip(prepared_sources, boxes, strict=True)
        ]
        return torch.cat(maps)


def build_network(backbone: Backbone, class_count: int, settings: RegionSettings) -> RegionNetwork:
    """The network that `settings.mode` names. `class_count` does not include the background."""
    if settings.mode == "shared":
        return SharedNetwork(backbone, class_count, settings)
    return WarpedNetwork(backbone, class_count, settings)
