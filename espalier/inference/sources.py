"""The forms in which Python code may hand an image to a model."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image

from espalier.errors import UserError
from espalier.vision.images import DecodedImage, decoded_from_pil, find_images, read_image

FileContent = bytes | bytearray | memoryview
Source = str | os.PathLike[str] | FileContent | BinaryIO | Image.Image | np.ndarray | torch.Tensor
_BATCH_DIMENSIONS = 4


def is_one_image(source: Any) -> bool:
    """Bytes and open files can be iterated over, and must not pass for lists of images."""
    if isinstance(source, np.ndarray | torch.Tensor):
        return source.ndim != _BATCH_DIMENSIONS
    return isinstance(source, str | os.PathLike | FileContent | Image.Image) or hasattr(source, "read")


def many_files(source: object) -> list[Path]:
    """The images of a folder or of a pattern. It is empty for any other source."""
    if not isinstance(source, str | os.PathLike):
        return []
    path = Path(source).expanduser()
    is_pattern = not path.exists() and any(wildcard in str(path) for wildcard in "*?[")
    return find_images(str(path)) if path.is_dir() or is_pattern else []


def tags_of_each(tags: Any, image_count: int) -> list[list[str]]:
    """The argument `tags` of a call on several images, as a list for each image."""
    if tags is None:
        return [[] for _ in range(image_count)]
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


def listed_images(sources: Any) -> list[Source]:
    """Each is looked at as it comes, so that an endless or huge sequence of other things is refused at once."""
    if isinstance(sources, Mapping) or not isinstance(sources, Iterable):
        raise _not_an_image(sources)
    listed = []
    for source in sources:
        if not is_one_image(source):
            raise _not_an_image(source)
        listed.append(source)
    return listed


def decode_source(source: Any, needed_side: int | None) -> DecodedImage:
    if not is_one_image(source):
        raise _not_an_image(source)
    if isinstance(source, str | os.PathLike):
        return read_image(Path(source).expanduser(), needed_side)
    if isinstance(source, np.ndarray | torch.Tensor):
        return decoded_from_pil(_as_image(source), needed_side)
    if isinstance(source, Image.Image):
        return decoded_from_pil(source, needed_side)
    if isinstance(source, FileContent):
        return read_image(io.BytesIO(bytes(source)), needed_side)
    if isinstance(source, io.TextIOBase):
        raise UserError("The image file was opened as text. Open it with mode 'rb', or pass its path.")
    return read_image(source, needed_side)


def _not_an_image(source: Any) -> UserError:
    return UserError(
        f"A value of type {type(source).__name__} is not an image. Pass a path, the bytes of an image file, "
        "an open binary file, a PIL image, an array or a tensor, or a list of those."
    )


def _as_image(source: np.ndarray | torch.Tensor) -> Image.Image:
    if isinstance(source, torch.Tensor):
        source = (source.float() if source.is_floating_point() else source).numpy(force=True)
    if source.dtype.kind not in "buif" or source.ndim < 2:
        raise UserError(
            f"An array of {source.dtype} with shape {source.shape} holds no pixels. "
            "Pass paths as a list, and an encoded file as bytes."
        )
    pixels = np.atleast_3d(source)
    if pixels.shape[-1] not in (1, 3, 4):
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim != 3 or pixels.shape[-1] not in (1, 3, 4) or not pixels.size:
        raise UserError(f"An array of shape {np.shape(source)} is no image. It should be (H, W, 3) or (3, H, W).")
    top = 1 if pixels.dtype.kind in "fb" else 65535 if pixels.dtype == np.uint16 else 255
    if not 0 <= pixels.min() <= pixels.max() <= top:
        raise UserError(f"An image of {pixels.dtype} should have values from 0 to {top}, and not be normalised.")
    pixels = pixels if pixels.dtype == np.uint8 else np.round(pixels * (255 / top)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
