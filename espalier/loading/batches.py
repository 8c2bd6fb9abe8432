"""What a datamodule hands to a model."""

from typing import Literal, NamedTuple

from torch import Tensor

from espalier.vision.transforms import ResizeTransform


class Targets(NamedTuple):
    """The truths of a batch, packed. Their counts are shapes, so a loss never has to ask the GPU for them."""

    boxes: Tensor  # (T, 4) x1, y1, x2, y2 in fractions of the input
    box_classes: Tensor  # (T,)
    box_images: Tensor  # (T,) positions in the batch
    label_classes: Tensor  # (L,) of the label-only images
    label_images: Tensor  # (L,)


class TrainBatch(NamedTuple):
    images: Tensor  # (B, H, W, 3) RGB bytes, or a frozen backbone's maps
    targets: Targets
    colours: Tensor | None = None  # (B, 3) changes that the datamodule has left for the GPU to make


class EvalBatch(NamedTuple):
    images: Tensor  # as in `TrainBatch`
    source: Literal["boxes", "labels"]
    rows: list[int]  # in that source's records
    transforms: list[ResizeTransform]
    sizes: list[tuple[int, int]]


class TagBatch(NamedTuple):
    rows: list[int]  # in the training records
    images: Tensor  # (B, H, W, 3) RGB bytes
