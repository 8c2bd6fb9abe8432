"""A checkpoint, ready for use from Python or from `predict`. Lightning is never imported."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt

from espalier import overrides
from espalier.checkpoints import Checkpoint, read_checkpoint
from espalier.components import CONFIGS, Config, build, shipped_config, trusted
from espalier.errors import UserError
from espalier.hardware import PRECISIONS, choose_accelerator, choose_precision
from espalier.pictures import Picture, picture_of, read_picture
from espalier.predictor import Entry, Predictor
from espalier.settings import Settings, naming_keys

BATCH = {"cpu": 2, "cuda": 32}
Source = str | os.PathLike[str] | Image.Image | np.ndarray | torch.Tensor


class Hardware(Settings):
    batch_size: PositiveInt | None
    accelerator: str
    precision: str | int


def predictor_options(checkpoint: Checkpoint) -> Config:
    if f"{checkpoint.method}.yaml" not in os.listdir(CONFIGS / "predictor"):
        raise UserError(f"The checkpoint's method is {checkpoint.method}, which this release cannot predict with.")
    return shipped_config(f"predictor/{checkpoint.method}")


class Model:
    """Call it on a picture, or on a list of them. Each gets what `predictions.json` would hold for it."""

    def __init__(self, checkpoint: Checkpoint, typed: dict[str, Any]) -> None:
        options = predictor_options(checkpoint)
        defaults = shipped_config("predict") | options | {"backbone": checkpoint.config["backbone"]}
        self.config = config = overrides.apply(defaults, typed)
        with naming_keys(""):
            hardware = Hardware(**{key: config[key] for key in Hardware.model_fields})
        accelerator = choose_accelerator(hardware.accelerator)
        self.device = torch.device(accelerator)
        self.batch_size = hardware.batch_size or BATCH[accelerator]
        self.predictor: Predictor = build(
            {key: config[key] for key in options},
            "",
            checkpoint=checkpoint,
            backbone=trusted(config, "backbone", typed),
            device=self.device,
            dtype=PRECISIONS[choose_precision(hardware.precision, accelerator)],
        )

    @property
    def labels(self) -> list[str]:
        return list(self.predictor.labels)

    def __call__(self, images: Source | Iterable[Source], tags: Sequence[Any] | None = None) -> Any:
        """A picture is a path, a PIL image, or an array or tensor: RGB, from 0 to 255 in bytes or 0 to 1 in floats.

        `tags` are those that a picture already has; for several pictures, a list for each.
        """
        if isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4:
            return self([images], tags and [tags])[0]  # type: ignore[list-item]
        sources = list(images)
        known = [[own] if isinstance(own, str) else own or () for own in tags or [()] * len(sources)]
        if len(known) != len(sources):
            raise UserError(f"There are {len(sources)} pictures, but {len(known)} lists of tags.")
        pictures = (
            _picture(one, self.predictor.size)._replace(tags=own) for one, own in zip(sources, known, strict=True)
        )
        entries: list[Entry] = []
        for batch in itertools.batched(pictures, self.batch_size, strict=False):
            entries += self.predict(list(batch))
        return entries

    def predict(self, batch: list[Picture]) -> list[Entry]:
        pairs = zip(batch, self.predictor(batch), strict=True)
        return [{"width": picture.size[0], "height": picture.size[1]} | prediction for picture, prediction in pairs]

    def draw(self, image: Source, prediction: Entry) -> Image.Image:
        return self.predictor.draw(_picture(image, None), prediction)


def load(path: str | os.PathLike[str], **options: Any) -> Any:
    typed = overrides.flatten(options)
    checkpoint = read_checkpoint(Path(path), typed)
    if "reader" not in (own := predictor_options(checkpoint)):
        return Model(checkpoint, typed)
    return load_rescorer(checkpoint, overrides.apply(own, typed))


def load_rescorer(checkpoint: Checkpoint, config: Config) -> Any:
    keys = predictor_options(checkpoint).keys() - {"reader"}
    return build({key: config[key] for key in keys}, "", checkpoint=checkpoint)


def _picture(source: Source, needed_side: int | None) -> Picture:
    if isinstance(source, str | os.PathLike):
        return read_picture(Path(source).expanduser(), needed_side)
    return picture_of(source if isinstance(source, Image.Image) else _as_image(source), needed_side)


def _as_image(source: np.ndarray | torch.Tensor) -> Image.Image:
    if isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    pixels = np.atleast_3d(source)
    if pixels.shape[-1] not in (1, 3, 4):
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim != 3 or pixels.shape[-1] not in (1, 3, 4) or not pixels.size:
        raise UserError(f"An array of shape {np.shape(source)} is no picture. It should be (H, W, 3) or (3, H, W).")
    top = 1 if pixels.dtype.kind in "fb" else 65535 if pixels.dtype == np.uint16 else 255
    if not 0 <= pixels.min() <= pixels.max() <= top:
        raise UserError(f"A picture of {pixels.dtype} should have values from 0 to {top}, and not be normalised.")
    pixels = pixels if pixels.dtype == np.uint8 else np.round(pixels * (255 / top)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
