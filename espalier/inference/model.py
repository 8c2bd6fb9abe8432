"""A checkpoint, ready for use from Python or from `predict`. Lightning is never imported."""

import itertools
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from espalier.backbones.factory import BackboneFactory
from espalier.checkpoints.checkpoint import Checkpoint, read_checkpoint
from espalier.distributed.devices import (
    PRECISIONS,
    choose_accelerator,
    choose_precision,
    is_float32,
    keep_float32_exact,
)
from espalier.errors import UserError
from espalier.inference.sources import Source, decode_source, is_one_image, listed_images, many_files, tags_of_each
from espalier.inference.stream import predict_batch, predict_files
from espalier.io.cache import Cache
from espalier.predictions import Prediction
from espalier.predictor import InferenceContext, Predictor
from espalier.settings import overrides
from espalier.settings.catalog import Catalog
from espalier.settings.components import TARGET, Config, build
from espalier.settings.prediction import Hardware, PredictorConfig
from espalier.settings.validation import naming_keys

BATCH_SIZE = {"cpu": 2, "cuda": 32}


class Model:
    """What `espalier.load` returns. Call it on images, and each gets what `predictions.json` would hold for it."""

    def __init__(self, checkpoint: Checkpoint, config: PredictorConfig) -> None:
        context = _inference_context(config)
        self.config = config
        self.device = context.device
        self.batch_size = config.hardware.batch_size or BATCH_SIZE[self.device.type]
        self.predictor: Predictor = build(
            {TARGET: config.target} | config.options, "", checkpoint=checkpoint, context=context
        )
        overrides.refuse_unused(config.typed_keys, self.predictor.unused_options())

    @property
    def labels(self) -> list[str]:
        return list(self.predictor.labels)

    def __call__(self, images: Source | Iterable[Source], tags: Any = None, **options: Any) -> Any:
        """Predict.

        Args:
            images: One image, a list of images, a folder, or a pattern such as `photos/*.jpg`. An image is a path, an
                image file's bytes, an open binary file, a PIL image, or an RGB array or tensor.
            tags: Those that the image already has. For a list of images, a list for each. For a folder, the path of
                a table, as in `predict tags=`.
            options: Those of `espalier.load` that concern the predictor, such as `threshold`, for this call alone.

        Returns:
            A `Prediction` for one image, or else a list of them. Those of a folder have the file's path as `image`.
        """
        if tags is not None and not self.predictor.takes_tags:
            raise UserError("tags would have no effect: only a tagger's checkpoint completes tags. Leave it out.")
        if paths := many_files(images):
            return self._predict_files(paths, options if tags is None else options | {"tags": tags})
        if is_one_image(images):
            return self([images], None if tags is None else [tags], **options)[0]  # type: ignore[list-item]

        predictor = self.predictor_with(options)
        sources = listed_images(images)
        if tags is None:
            files = [Path(source).expanduser() if isinstance(source, str | os.PathLike) else None for source in sources]
            own = predictor.own_tags([file for file in files if file])
            tags = [own.get(file) if file else None for file in files]
        decoded_images = (
            decode_source(source, predictor.size)._replace(tags=own_tags)
            for source, own_tags in zip(sources, tags_of_each(tags, len(sources)), strict=True)
        )
        predictions: list[Prediction] = []
        for batch in itertools.batched(decoded_images, self.batch_size, strict=False):
            predictions += predict_batch(predictor, list(batch))
        return predictions

    def draw(self, image: Source, prediction: Prediction) -> Image.Image:
        """The image with its prediction on it."""
        return self.predictor.draw(decode_source(image, None), prediction)

    def predictor_with(self, options: Config, typed_keys: Collection[str] | None = None) -> Predictor:
        """The predictor, with some of its options changed. Those that the user typed, by default all, must count."""
        if not options:
            return self.predictor
        fixed = dict.fromkeys(Hardware.model_fields, "it is chosen once, in espalier.load")
        overrides.refuse_unused(options, fixed)
        with naming_keys(""):
            predictor = self.predictor.with_options(**overrides.apply(self.config.options, options))
        overrides.refuse_unused(options if typed_keys is None else typed_keys, predictor.unused_options())
        return predictor

    def _predict_files(self, paths: list[Path], options: Config) -> list[Prediction]:
        predictor = self.predictor_with(options)
        return list(predict_files(predictor, paths, predictor.known_tags(paths), self.batch_size, self.device))


def load(path: str | os.PathLike[str], config_dirs: Sequence[Path], options: Config) -> Any:
    """A `Model`, or for a checkpoint of `experiment=rescore` a function from boxes to their new scores."""
    typed = overrides.flatten(options)
    checkpoint = read_checkpoint(Path(path), typed)
    overrides.refuse_unused(typed, {"tags": "tags go to the call, as in model(image, tags=['sky'])"})
    config = PredictorConfig.of(checkpoint.config, Catalog(config_dirs), typed)
    if not config.results:
        return Model(checkpoint, config)
    overrides.refuse_unused(typed, {"images": "an image goes to the call, as in model.objects(..., image=image)"})
    return load_rescorer(checkpoint, config)


def load_rescorer(checkpoint: Checkpoint, config: PredictorConfig) -> Any:
    return build(
        {TARGET: config.target} | config.options, "", checkpoint=checkpoint, context=_inference_context(config)
    )


def _inference_context(config: PredictorConfig) -> InferenceContext:
    accelerator = choose_accelerator(config.hardware.accelerator)
    precision = choose_precision(config.hardware.precision, accelerator)
    if is_float32(precision) and accelerator == "cuda":
        keep_float32_exact(precision)
    return InferenceContext(
        BackboneFactory(config.backbone),
        torch.device(accelerator),
        PRECISIONS[precision],
        Cache(config.hardware.cache.dir),
    )
