"""Results that are slow to make, kept in the user's cache folder."""

import hashlib
import json
import shutil
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path

from espalier.console import say
from espalier.errors import UserError
from espalier.files import replacing


class Cache:
    def __init__(self, folder: str | Path | None = None) -> None:
        self.root = Path(folder) if folder else user_cache_path("espalier")

    def folder(self, name: str, key: Any, make: Callable[[Path], object]) -> Path:
        """The entry for `key`, which is plain data. If it is missing, `make` fills an empty folder.

        An entry gets its name only when it is whole, and jobs that share a cache wait for each other.
        """
        entry = self.root / f"{name}-{_digest(key)}"
        if entry.is_dir():
            return entry
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{entry}.lock"):
            if not entry.is_dir():
                staged = Path(f"{entry}.part")
                shutil.rmtree(staged, ignore_errors=True)
                staged.mkdir()
                make(staged)
                staged.rename(entry)
        return entry

    def array(self, name: str, key: Any, picture: Path, make: Callable[[], np.ndarray]) -> np.ndarray:
        """What `make` computes from a picture under the settings `key`. The picture is known by its content."""
        try:
            content = hashlib.sha256(picture.read_bytes()).hexdigest()[:32]
        except OSError as error:
            raise UserError(f"Cannot read the picture {picture}: {error.strerror}.") from error
        entry = self.root / f"{name}-{_digest(key)}" / content[:2] / f"{content}.npy"
        if entry.exists():
            return np.load(entry)
        made = make()
        with replacing(entry) as file:
            np.save(file, made)
        return made

    def download(self, url: str, check: Callable[[Path], object]) -> Path:
        """Pretrained weights, fetched once. If `check` raises, as for an error page, they are not kept."""
        name = url.rpartition("/")[2]

        def fetch(folder: Path) -> None:
            say(f"Downloading {url}")
            try:
                torch.hub.download_url_to_file(url, str(folder / name))
            except (OSError, HTTPException) as error:
                raise UserError(
                    f"Cannot download {url} ({error}). Fetch it elsewhere and set backbone.weights=FILE, "
                    "or start from random weights with backbone.weights=none."
                ) from error
            check(folder / name)

        return self.folder("weights", url, fetch) / name


def fingerprint(network: torch.nn.Module, skip: str) -> str:
    """A key for a network's weights, less those whose names start with `skip`."""
    digest = hashlib.sha256()
    for name, tensor in network.state_dict().items():
        if not name.startswith(skip):
            digest.update(tensor.detach().float().cpu().contiguous().numpy())
    return digest.hexdigest()


def _digest(key: Any) -> str:
    return hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
