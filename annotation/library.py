"""The features of a library's photos. A photo that an earlier run has seen is neither decoded nor read again."""

import json
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from annotation.taggers.features import FeatureExtractor
from espalier.distributed.devices import usable_cores
from espalier.errors import UserError
from espalier.io.cache import Cache, content_key, file_stamp
from espalier.io.files import read_json, replacing
from espalier.vision.images import DecodedImage, image_size, read_image

PHOTOS_AT_ONCE = 512
NEW_PHOTOS_AT_ONCE = 32  # these are decoded, and their features are lost if the run is stopped


class Photo(NamedTuple):
    path: Path
    content: str  # its `content_key`
    size: tuple[int, int]
    decoded: DecodedImage | None  # unless its features are cached


class Batch(NamedTuple):
    photos: list[tuple[Path, Photo | UserError]]
    features: Tensor | None  # of those that could be read


class FolderIndex:
    """The content and the size of a folder's photos, for as long as their files keep their `file_stamp`."""

    def __init__(self, folder: Path, cache: Cache) -> None:
        self.file = cache.entry("folder", os.path.abspath(folder)) / "photos.json"
        self.entries = {}
        self.has_changed = False
        with suppress(UserError):
            self.entries = read_json(self.file)

    def known(self, path: Path) -> Photo | None:
        stamp, content, size = self.entries.get(path.name, (None, "", ()))
        return Photo(path, content, tuple(size), None) if stamp == file_stamp(path) else None

    def learn(self, path: Path) -> Photo:
        stamp = file_stamp(path)  # first, so that a change while it is read shows next time
        photo = Photo(path, content_key(path), image_size(path) or read_image(path).size, None)
        self.entries[path.name] = stamp, photo.content, photo.size
        self.has_changed = True
        return photo

    def save(self) -> None:
        if self.has_changed:
            with replacing(self.file, durable=False) as file:
                file.write(json.dumps(dict(self.entries)).encode())


def feature_batches(paths: Sequence[Path], extractor: FeatureExtractor, cache: Cache) -> Iterator[Batch]:
    """In the order of the paths."""
    waiting: list[tuple[Path, Photo | UserError]] = []
    new_count = 0
    for path, photo in _photos(paths, extractor, cache):
        waiting.append((path, photo))
        new_count += isinstance(photo, Photo) and photo.decoded is not None
        if len(waiting) == PHOTOS_AT_ONCE or new_count == NEW_PHOTOS_AT_ONCE:
            yield _batch(waiting, extractor)
            waiting, new_count = [], 0
    if waiting:
        yield _batch(waiting, extractor)


def _photos(
    paths: Sequence[Path], extractor: FeatureExtractor, cache: Cache
) -> Iterator[tuple[Path, Photo | UserError]]:
    """Threads read the new photos ahead of the network. Known ones skip the threads, which would only cost time."""

    def read(path: Path, index: FolderIndex) -> Photo | UserError:
        try:
            photo = index.known(path) or index.learn(path)
            if extractor.is_cached(photo.content):
                return photo
            return photo._replace(decoded=read_image(path, extractor.side))
        except UserError as error:
            return error

    indices: dict[Path, FolderIndex] = {}
    ahead: deque[tuple[Path, Photo | Future[Photo | UserError]]] = deque()

    def take() -> tuple[Path, Photo | UserError]:
        path, photo = ahead.popleft()
        return path, photo.result() if isinstance(photo, Future) else photo

    try:
        with ThreadPoolExecutor(usable_cores()) as pool:
            for path in paths:
                if (index := indices.get(path.parent)) is None:
                    index = indices[path.parent] = FolderIndex(path.parent, cache)
                photo = index.known(path)
                ahead.append(
                    (path, photo if photo and extractor.is_cached(photo.content) else pool.submit(read, path, index))
                )
                if len(ahead) > NEW_PHOTOS_AT_ONCE:
                    yield take()
            while ahead:
                yield take()
    finally:
        for index in indices.values():
            index.save()


def _batch(photos: list[tuple[Path, Photo | UserError]], extractor: FeatureExtractor) -> Batch:
    readable = [photo for _, photo in photos if isinstance(photo, Photo)]
    if not readable:
        return Batch(photos, None)
    decoded = {photo.path: photo.decoded for photo in readable if photo.decoded}
    paths, contents, _, _ = zip(*readable, strict=True)
    return Batch(photos, extractor.cached_features(paths, contents, decoded))
