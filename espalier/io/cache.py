"""Results that are slow to make, kept in the user's cache folder."""

import hashlib
import json
import math
import os
import shutil
import socket
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch.utils.data import get_worker_info

from espalier.errors import UserError
from espalier.io.console import say
from espalier.io.files import replacing

_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile)
_CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"  # backup programs and our readers skip such a folder
SILENT_SECONDS = 60  # after which a download has failed


class Cache:
    def __init__(self, folder: str | Path | None = None) -> None:
        self.root = Path(folder) if folder else user_cache_path("espalier")

    def folder(self, name: str, key: Any, make: Callable[[Path], object]) -> Path:
        """The entry for `key`, which is plain data. If it is missing, `make` fills an empty folder.

        An entry gets its name only when it is whole, and jobs that share a cache wait for each other.
        """
        return self.fill(self.root / f"{name}-{_digest(key)}", make)

    def read[Content](
        self, name: str, key: Any, make: Callable[[Path], object], load: Callable[[Path], Content]
    ) -> Content:
        """What `load` reads from such a folder. One that a crash of the disk or a copy has cut short is made again."""
        entry = self.folder(name, key, make)
        try:
            return load(entry)
        except (UserError, *_DAMAGE):
            shutil.rmtree(entry, ignore_errors=True)
            return load(self.folder(name, key, make))

    def fill(self, entry: Path, make: Callable[[Path], object]) -> Path:
        """The same for a folder that the caller has named."""
        if entry.is_dir():
            return entry
        try:
            if not self.root.is_dir():
                self.root.mkdir(parents=True, exist_ok=True)
                (self.root / "CACHEDIR.TAG").write_text(_CACHE_TAG)
            self._make(entry, make)
        except OSError as error:
            if error.filename and not Path(error.filename).is_relative_to(self.root):
                raise UserError(f"Cannot use {error.filename}: {error.strerror}.") from error
            raise UserError(f"Cannot write to the cache {self.root}: {error.strerror}. Set cache.dir.") from error
        return entry

    @staticmethod
    def _make(entry: Path, make: Callable[[Path], object]) -> None:
        with FileLock(entry.with_name(f".{entry.name}.lock")):
            if not entry.is_dir():
                staged = entry.with_name(f".{entry.name}.part")
                shutil.rmtree(staged, ignore_errors=True)
                staged.mkdir()
                make(staged)
                staged.rename(entry)

    def array(self, name: str, key: Any, image: Path, make: Callable[[], np.ndarray]) -> np.ndarray:
        """What `make` computes from an image under the settings `key`. The image is known by its content."""
        return self.arrays(name, key, [content_key(image)], lambda _: [make()])[0]

    def arrays(
        self, name: str, key: Any, contents: Sequence[str], make: Callable[[list[int]], Iterable[np.ndarray]]
    ) -> list[np.ndarray]:
        """The same for several images, by their `content_key`. `make` is told the places of those that are new."""
        entries = [self.array_file(name, key, content) for content in contents]
        arrays: list[Any] = list(map(_load, entries))
        if new := [place for place, array in enumerate(arrays) if array is None]:
            if get_worker_info() and torch.cuda._is_in_bad_fork():  # it could not use the GPU
                raise UserError(
                    f"{entries[new[0]]} is missing. All nodes must share cache.dir, and nothing may clear it."
                )
            for place, array in zip(new, make(new), strict=True):
                arrays[place] = array
                with replacing(entries[place], durable=False) as file:
                    np.save(file, array)
        return arrays

    def array_file(self, name: str, key: Any, content: str) -> Path:
        return self.root / f"{name}-{_digest(key)}" / content[:2] / f"{content}.npy"

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(filter(Path.exists, (self.root, *self.root.absolute().parents)))).free

    def require_room(self, needed: int, what: str) -> None:
        if needed > (free := self.free_bytes()):
            raise UserError(
                f"{what} would take {in_bytes(needed)} of the cache {self.root}, whose disk has {in_bytes(free)} free. "
                "Set cache.dir to a folder on a larger disk."
            )

    def download(self, url: str, check: Callable[[Path], object], mirrors: Sequence[str] = ()) -> Path:
        """Pretrained weights, fetched once. If `check` raises, as for an error page, they are not kept."""
        name = url.rpartition("/")[2]

        def fetch(folder: Path) -> None:
            *earlier, last = url, *mirrors
            for address in earlier:
                with suppress(UserError):
                    check(_download(address, folder / name))
                    return
            check(_download(last, folder / name))

        return self.folder("weights", url, fetch) / name


def in_bytes(count: float) -> str:
    """Such as 1.4 GB."""
    for unit, size in (("TB", 1e12), ("GB", 1e9)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{math.ceil(count / 1e6)} MB"


def _download(url: str, file: Path) -> Path:
    say(f"Downloading {url}")
    checksum = torch.hub.HASH_REGEX.search(file.name)  # torchvision's file names hold the start of theirs
    patience = socket.getdefaulttimeout()
    socket.setdefaulttimeout(SILENT_SECONDS)
    try:
        torch.hub.download_url_to_file(url, str(file), hash_prefix=checksum[1] if checksum else None)
    except (OSError, HTTPException, RuntimeError) as error:
        raise UserError(
            f"Cannot download {url} ({error}). Fetch it elsewhere and set backbone.weights=FILE, "
            "or start from random weights with backbone.weights=none."
        ) from error
    finally:
        socket.setdefaulttimeout(patience)
    return file


def _load(entry: Path) -> np.ndarray | None:
    try:
        return np.load(entry)
    except _DAMAGE:  # missing, or cut short by a copy or a crash of the disk
        return None


def file_stamp(path: Path | bytes) -> list[int]:
    """What changes when a file does, and is quick to learn."""
    try:
        facts = os.stat(path)
    except OSError:
        return []
    return [facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns]


def content_key(image: Path) -> str:
    try:
        return hashlib.sha256(image.read_bytes()).hexdigest()[:32]
    except OSError as error:
        raise UserError(f"Cannot read the image {image}: {error.strerror}.") from error


def fingerprint(network: torch.nn.Module, skip: str | tuple[()] = ()) -> str:
    """A key for a network's weights, less those whose names start with `skip`."""
    digest = hashlib.sha256()
    for name, tensor in network.state_dict().items():
        if not name.startswith(skip):
            digest.update(tensor.detach().float().cpu().contiguous().numpy())
    return digest.hexdigest()


def _digest(key: Any) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
