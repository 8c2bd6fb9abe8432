"""What `configs/predictor/<method>.yaml` builds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from espalier.vision.images import DecodedImage

Entry = dict[str, Any]  # of `predictions.json`


class Predictor:
    size: int | None  # the pixels a side that it can use; None for all
    labels: Sequence[str]
    outputs: Sequence[str] = ()  # the names of the files that `write` makes
    takes_tags = False  # that an image already has

    def __call__(self, images: list[DecodedImage]) -> list[Entry]:
        raise NotImplementedError

    def draw(self, image: DecodedImage, prediction: Entry) -> Image.Image:
        raise NotImplementedError

    def unused_options(self) -> dict[str, str]:
        """Options that have no effect with this checkpoint and the other options, each with the reason."""
        return {}

    def known_tags(self, paths: Sequence[Path]) -> dict[Path, list[str]]:
        """Those that the user says these images have."""
        return {}

    def unreadable(self, tags: Sequence[str]) -> Entry:
        """What remains to be said of an image that cannot be read."""
        return {}

    def write(self, folder: Path, entries: Sequence[Entry]) -> None:
        """Any files beside `predictions.json`."""
