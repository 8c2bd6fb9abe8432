"""A checkpoint, ready for use from Python or from `predict`. Lightning is never imported."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from pydantic import PositiveInt

from espalier.checkpoints.checkpoint import Checkpoint, read_checkpoint
from espalier.distributed.devices import PRECISIONS, choose_accelerator, choose_precision
from espalier.errors import UserError, did_you_mean
from espalier.inference.sources import Source, decode_source, is_one_image, listed_images
from espalier.predictor import Entry, Predictor
from espalier.settings import overrides
from espalier.settings.components import CONFIGS, Config, build, shipped_config, trusted
from espalier.settings.validation import Settings, naming_keys
from espalier.vision.images import DecodedImage

BATCH = {"cpu": 2, "cuda": 32}
_NEVER_USED = {
    "backbone.weights": "the weights come from the checkpoint",
    "results": "a result format's defaults give way to threshold= and nms= themselves",
}


class Hardware(Settings):
    batch_size: PositiveInt | None
    accelerator: str
    precision: str | int


def predictor_options(checkpoint: Checkpoint) -> Config:
    if f"{checkpoint.method}.yaml" not in os.listdir(CONFIGS / "predictor"):
        raise UserError(f"The checkpoint's method is {checkpoint.method}, which this release cannot predict with.")
    return shipped_config(f"predictor/{checkpoint.method}")


class Model:
    """Call it on an image, or on a list of them. Each gets what `predictions.json` would hold for it."""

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
        overrides.refuse_unused(typed, _NEVER_USED | self.predictor.unused_options())

    @property
    def labels(self) -> list[str]:
        return list(self.predictor.labels)

    def __call__(self, images: Source | Iterable[Source], tags: Any = None, **options: Any) -> Any:
        """An image is a path, an image file's bytes, an open binary file, a PIL image, or an RGB array or tensor.

        `tags` are those that an image already has; for several images, a list for each.
        """
        if options:
            raise UserError(f"Options go to espalier.load, not to the call: {', '.join(options)}.")
        if tags is not None and not self.predictor.takes_tags:
            raise UserError("tags would have no effect: only a tagger's checkpoint completes tags. Leave it out.")
        if is_one_image(images):
            return self([images], None if tags is None else [tags])[0]  # type: ignore[list-item]
        sources = listed_images(images)
        known = _tags_of_each([None] * len(sources) if tags is None else tags, len(sources))
        decoded_images = (
            decode_source(one, self.predictor.size)._replace(tags=own) for one, own in zip(sources, known, strict=True)
        )
        entries: list[Entry] = []
        for batch in itertools.batched(decoded_images, self.batch_size, strict=False):
            entries += self.predict(list(batch))
        return entries

    def predict(self, batch: list[DecodedImage]) -> list[Entry]:
        pairs = zip(batch, self.predictor(batch), strict=True)
        return [{"width": image.size[0], "height": image.size[1]} | prediction for image, prediction in pairs]

    def draw(self, image: Source, prediction: Entry) -> Image.Image:
        return self.predictor.draw(decode_source(image, None), prediction)


def _tags_of_each(tags: Any, image_count: int) -> list[list[str]]:
    mistake = "tags should be a list of texts, such as ['sky', 'sea']; for several images, such a list for each."
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        raise UserError(mistake)
    known: list[list[Any]] = []
    for own in tags:
        if own is None:
            known.append([])
        elif isinstance(own, str) or not isinstance(own, Iterable):
            known.append([own])
        else:
            known.append(list(own))
    if not all(isinstance(tag, str) for own in known for tag in own):
        raise UserError(mistake)
    if len(known) != image_count:
        raise UserError(f"There are {image_count} images, but {len(known)} lists of tags.")
    return known


def load(path: str | os.PathLike[str], **options: Any) -> Any:
    typed = overrides.flatten(options)
    checkpoint = read_checkpoint(Path(path), typed)
    own = predictor_options(checkpoint)
    if "reader" in own:
        return load_rescorer(checkpoint, overrides.apply(own, typed))

    of_the_command = shipped_config("predict").keys() - Hardware.model_fields.keys()
    reasons = dict.fromkeys(of_the_command, "it belongs to the command `espalier predict`")
    overrides.refuse_unused(typed, reasons | {"tags": "tags go to the call, as in model(image, tags=['sky'])"})
    known = [*(key for key in own if key not in ("_target_", "tags")), *Hardware.model_fields]
    for key in typed:
        if key not in known and not key.startswith("backbone."):
            raise UserError(f"There is no setting {key}.{did_you_mean(key, known)} The options: {', '.join(known)}.")
    return Model(checkpoint, typed)


def load_rescorer(checkpoint: Checkpoint, config: Config) -> Any:
    keys = predictor_options(checkpoint).keys() - {"reader"}
    return build({key: config[key] for key in keys}, "", checkpoint=checkpoint)
