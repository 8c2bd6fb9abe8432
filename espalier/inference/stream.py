"""Predicting on many image files, with decoding and the network at work side by side."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from espalier.distributed.devices import network_streams, stream_count, usable_cores
from espalier.errors import UserError
from espalier.predictions import Prediction
from espalier.predictor import Predictor
from espalier.vision.images import DecodedImage, read_image


def predict_batch(predictor: Predictor, images: list[DecodedImage]) -> list[Prediction]:
    """The predictor's results, each with its image's size."""
    predictions = predictor(images) if images else []
    return [
        {"width": image.size[0], "height": image.size[1], **prediction}
        for image, prediction in zip(images, predictions, strict=True)
    ]


def predict_files(
    predictor: Predictor, paths: Sequence[Path], tags: Mapping[Path, list[str]], batch_size: int, device: torch.device
) -> Iterator[Prediction]:
    """A prediction for each path, in order. An image that cannot be read gets an `error`, and stops no other.

    Args:
        predictor: Several threads call it.
        paths: The image files.
        tags: Those that some of the images already have.
        batch_size: How many images the predictor gets at once.
        device: Where the predictor runs.
    """
    if (own_stream := predictor.stream(paths, tags)) is not None:
        yield from own_stream
        return

    def read(path: Path) -> tuple[Path, DecodedImage | UserError]:
        try:
            return path, read_image(path, predictor.size)._replace(tags=tags.get(path, ()))
        except UserError as error:
            return path, error

    def predict(batch: Sequence[tuple[Path, DecodedImage | UserError]]) -> list[Prediction]:
        readable = [image for _, image in batch if isinstance(image, DecodedImage)]
        predicted = iter(predict_batch(predictor, readable))
        predictions: list[Prediction] = []
        for path, image in batch:
            if isinstance(image, UserError):
                predictions.append(
                    {"image": str(path), "error": str(image), **predictor.unreadable(tags.get(path, ()))}
                )
            else:
                predictions.append({"image": str(path), **next(predicted)})
        return predictions

    streams = stream_count(len(paths) // batch_size, device)
    with ThreadPoolExecutor(usable_cores()) as decoders, network_streams(streams) as networks:
        images = decoders.map(read, paths, buffersize=2 * streams * batch_size)
        batches = itertools.batched(images, batch_size, strict=False)
        for predictions in networks.map(predict, batches, buffersize=streams + 1):
            yield from predictions
