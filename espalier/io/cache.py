"""Results that are slow to make, kept in the user's cache folder."""

import hashlib
import io
import json
import math
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch.utils.data import get_worker_info

from espalier.errors import UserError
from espalier.io.downloads import download_weights
from espalier.io.files import replacing

_SIGNS_OF_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile)  # what NumPy raises on a file that is cut short
_CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"  # backup programs and our readers skip such a folder


class Cache:
    """A folder of entries. An entry is a folder of files, or one array for an image.

    Each entry has a `name`, which says what kind of thing it is, and a `key`: plain data that holds everything on
    which the result depends.

    Args:
        folder: The setting `cache.dir`. By default, the system's usual place for the user's caches.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.root = Path(folder) if folder else user_cache_path("espalier")

    def folder(self, name: str, key: object, make: Callable[[Path], object]) -> Path:
        """The folder of an entry. If it is missing, `make` is called to fill an empty folder.

        An entry gets its name only when it is whole, and jobs that share a cache wait for each other.
        """
        return self.fill(self.entry(name, key), make)

    def read[Content](
        self, name: str, key: object, make: Callable[[Path], object], load: Callable[[Path], Content]
    ) -> Content:
        """What `load` reads from the `folder` of an entry. If a crash or a copy has damaged it, it is made again."""
        entry = self.folder(name, key, make)
        try:
            return load(entry)
        except (UserError, *_SIGNS_OF_DAMAGE):
            shutil.rmtree(entry, ignore_errors=True)
            return load(self.folder(name, key, make))

    def fill(self, entry: Path, make: Callable[[Path], object]) -> Path:
        """Like `folder`, for a folder inside the cache whose path the caller has chosen."""
        if entry.is_dir():
            return entry
        try:
            if not self.root.is_dir():
                self.root.mkdir(parents=True, exist_ok=True)
                (self.root / "CACHEDIR.TAG").write_text(_CACHE_TAG)
            _make_once(entry, make)
        except OSError as error:
            if error.filename and not Path(error.filename).is_relative_to(self.root):
                raise UserError(f"Cannot use {error.filename}: {error.strerror}.") from error
            raise UserError(f"Cannot write to the cache {self.root}: {error.strerror}. Set cache.dir.") from error
        return entry

    def array(self, name: str, key: object, image: Path, make: Callable[[], np.ndarray]) -> np.ndarray:
        """The array that `make` computes from an image. The image is known by its content, so it may be moved."""
        (array,) = self.arrays(name, key, [content_key(image)], lambda _: [make()])
        return array

    def arrays(
        self, name: str, key: object, contents: Sequence[str], make: Callable[[list[int]], Iterable[np.ndarray]]
    ) -> list[np.ndarray]:
        """Like `array`, for several images at once.

        Args:
            name: The kind of array.
            key: The settings that the arrays depend on.
            contents: The `content_key` of each image.
            make: Takes the positions in `contents` of the images that are not cached yet, and gives their arrays.
        """
        folder = self.entry(name, key)
        files = [array_file(folder, content) for content in contents]
        arrays: dict[int, np.ndarray] = {}
        missing = []
        for position, file in enumerate(files):
            try:
                arrays[position] = _load_array(file)
            except _SIGNS_OF_DAMAGE:  # also a file that does not exist
                missing.append(position)

        if missing:
            if _is_worker_without_gpu():
                raise UserError(
                    f"{files[missing[0]]} is missing. All nodes must share cache.dir, and nothing may clear it."
                )
            for position, array in zip(missing, make(missing), strict=True):
                arrays[position] = array
                with replacing(Path(files[position]), durable=False) as stream:
                    np.save(stream, array)
        return [arrays[position] for position in range(len(files))]

    def free_bytes(self) -> int:
        """On the cache's disk. The cache need not exist yet."""
        return shutil.disk_usage(self._nearest_folder()).free

    def is_writable(self) -> bool:
        folder = self._nearest_folder()
        return folder.is_dir() and os.access(folder, os.W_OK)

    def _nearest_folder(self) -> Path:
        return next(folder for folder in (self.root, *self.root.absolute().parents) if os.path.exists(folder))

    def require_room(self, needed: int, what: str) -> None:
        """Refuse to go on unless the disk has `needed` bytes free. `what` is the subject of the message."""
        free = self.free_bytes()
        if needed > free:
            raise UserError(
                f"{what} would take {format_bytes(needed)} of the cache {self.root}, "
                f"whose disk has {format_bytes(free)} free. Set cache.dir to a folder on a larger disk."
            )

    def download(self, url: str, check: Callable[[Path], object], mirrors: Sequence[str] = ()) -> Path:
        """A file of pretrained weights, which is fetched only once.

        Args:
            url: Its address.
            check: Raises a `UserError` if a file is not the weights, as with an error page. That file is not kept.
            mirrors: Other addresses, to try if the first fails.
        """
        file_name = url.rpartition("/")[2]

        def fetch(folder: Path) -> None:
            download_weights([url, *mirrors], folder / file_name, check)

        return self.folder("weights", url, fetch) / file_name

    def entry(self, name: str, key: object) -> Path:
        """Where an entry lies. It need not exist."""
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        return self.root / f"{name}-{digest[:16]}"


def array_file(entry: Path, content: str) -> str:
    """Where the array of the image with this `content_key` is kept. It is text, because a `Path` is slow to make."""
    return os.path.join(entry, content[:2], f"{content}.npy")


def _load_array(file: str) -> np.ndarray:
    """Like `np.load`, which spends most of its time on a small file's header. Most headers are alike."""
    with open(file, "rb") as stream:
        shape, is_fortran, dtype = _parsed_header(stream.readline())
        return np.frombuffer(bytearray(stream.read()), dtype).reshape(shape, order="F" if is_fortran else "C")


@lru_cache
def _parsed_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    return np.lib.format.read_array_header_1_0(stream)


def _make_once(entry: Path, make: Callable[[Path], object]) -> None:
    with FileLock(entry.with_name(f".{entry.name}.lock")):
        if entry.is_dir():  # another job made it while this one waited
            return
        staged = entry.with_name(f".{entry.name}.part")
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        make(staged)
        staged.rename(entry)


def _is_worker_without_gpu() -> bool:
    """Whether this is a loader worker that was forked from a process that uses CUDA. It cannot use CUDA itself.

    PyTorch has no public call for this: `torch.cuda.is_initialized()` is False in such a worker, as it is on a CPU.
    `tests/espalier/test_private_apis.py` fails if the private one goes away.
    """
    return get_worker_info() is not None and torch.cuda._is_in_bad_fork()


def format_bytes(count: float) -> str:
    """A number of bytes for a message, such as `1.4 GB`."""
    for unit, size in (("TB", 1e12), ("GB", 1e9)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{math.ceil(count / 1e6)} MB"


def file_stamp(path: Path | bytes) -> list[int]:
    """A key that changes when a file does, and is quick to get: its size and times. Empty if the file is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def content_key(image: Path) -> str:
    """A key for the bytes of a file, whatever its name."""
    try:
        return hashlib.sha256(image.read_bytes()).hexdigest()[:32]
    except OSError as error:
        raise UserError(f"Cannot read the image {image}: {error.strerror}.") from error


def fingerprint(network: torch.nn.Module, skip: str | tuple[str, ...] = ()) -> str:
    """A key for a network's weights, without those whose names start with `skip`."""
    digest = hashlib.sha256()
    for name, tensor in network.state_dict().items():
        if not name.startswith(skip):
            digest.update(tensor.detach().float().cpu().contiguous().numpy())
    return digest.hexdigest()
