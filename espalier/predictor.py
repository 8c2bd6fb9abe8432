"""The base class of what `configs/predictor/<method>.yaml` builds: a checkpoint that is ready for images."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image

from espalier.backbones.factory import BackboneFactory
from espalier.checkpoints.checkpoint import Checkpoint
from espalier.inference.exporter import Exporter
from espalier.inference.writers import Writer
from espalier.io.cache import Cache
from espalier.predictions import Prediction
from espalier.vision.images import DecodedImage


@dataclass(frozen=True)
class InferenceContext:
    build_backbone: BackboneFactory
    device: torch.device
    dtype: torch.dtype  # for the backbone
    cache: Cache


class Predictor:
    """A subclass writes `load` and `__call__`, and `configure` if it has options.

    The two steps are apart so that a call can have other options without reading the weights again.
    """

    size: int | None = None  # a larger image may be decoded smaller, down to this side. None: never
    labels: Sequence[str] = ()
    takes_tags = False  # those that an image already has
    # A detector sets these two, so that its predictions can be written as COCO or VOC results.
    box_classes: Sequence[str] = ()
    category_ids: Mapping[str, str] = {}

    def __init__(self, checkpoint: Checkpoint, context: InferenceContext, **options: Any) -> None:
        self.load(checkpoint, context)
        self.configure(**options)

    def load(self, checkpoint: Checkpoint, context: InferenceContext) -> None:
        """Make the networks, and fill them."""
        raise NotImplementedError

    def configure(self, **options: Any) -> None:
        """Take all options of the predictor's config. Assign new values, and change nothing that `load` made."""
        self.options: Any = options

    def with_options(self, **options: Any) -> Self:
        """A predictor that shares this one's networks."""
        other = copy.copy(self)
        other.configure(**options)
        return other

    def __call__(self, images: list[DecodedImage]) -> list[Prediction]:
        """A prediction for each image of a batch. Several threads may call this at once."""
        raise NotImplementedError

    def draw(self, image: DecodedImage, prediction: Prediction) -> Image.Image:
        """The image with its prediction on it."""
        return Image.fromarray(image.pixels)

    def unused_options(self) -> dict[str, str]:
        """Options that have no effect with this checkpoint and the other options, each with the reason."""
        return {}

    def known_tags(self, paths: Sequence[Path]) -> dict[Path, list[str]]:
        """The tags that the user says these images have."""
        return {}

    def own_tags(self, paths: Sequence[Path]) -> dict[Path, list[str]]:
        """The tags that the image files themselves have."""
        return {}

    def stream(self, paths: Sequence[Path], tags: Mapping[Path, list[str]]) -> Iterator[Prediction] | None:
        """What `predict_files` gives, from a predictor that need not decode every file. None leaves it to that."""
        return None

    def unreadable(self, tags: Sequence[str]) -> Prediction:
        """What remains to be said of an image that cannot be read."""
        return {}

    def writers(self) -> list[Writer]:
        """For any files that `predict` should write beside `predictions.json`."""
        return []

    def formats(self) -> dict[str, Callable[[Sequence[Path], str], Writer]]:
        """Its own values of `predict format=`, each with a function from the images and their source to a writer."""
        return {}

    def exporters(self) -> dict[str, Callable[[], Exporter]]:
        """The formats of `espalier export`, each with a function that makes its exporter."""
        return {}
