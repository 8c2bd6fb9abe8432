"""What a datamodule hands to a model."""

from typing import Literal, NamedTuple

from torch import Tensor

from espalier.vision.transforms import ResizeTransform


class Targets(NamedTuple):
    """The T boxes and L image labels of a batch. Their counts are shapes, so a loss need not ask the GPU for them."""

    boxes: Tensor  # (T, 4) x1, y1, x2, y2 in fractions of the input
    box_classes: Tensor  # (T,)
    box_images: Tensor  # (T,) the position of each box's image in the batch
    label_classes: Tensor  # (L,) of the label-only images
    label_images: Tensor  # (L,) the positions of those images in the batch


class TrainBatch(NamedTuple):
    images: Tensor  # (B, H, W, 3) RGB bytes, or a frozen backbone's feature maps
    targets: Targets
    colours: Tensor | None = None  # (B, 3) colour changes that the datamodule will make on the GPU
    thumbnails: Tensor | None = None  # beside feature maps: see `espalier.loading.inputs`


class EvalBatch(NamedTuple):
    images: Tensor  # as in `TrainBatch`
    source: Literal["boxes", "labels"]
    rows: list[int]  # in that source's records
    transforms: list[ResizeTransform]  # where each image lies on the input
    sizes: list[tuple[int, int]]  # the width and height of each original image
    thumbnails: Tensor | None = None


class TagBatch(NamedTuple):
    rows: list[int]  # in the training records
    images: Tensor  # (B, H, W, 3) RGB bytes
