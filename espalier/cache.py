"""Results that are slow to make, kept in the user's cache folder."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path


class Cache:
    def __init__(self, folder: str | Path | None = None) -> None:
        self.root = Path(folder) if folder else user_cache_path("espalier")

    def folder(self, name: str, key: Any, make: Callable[[Path], object]) -> Path:
        """The entry for `key`, which is plain data. If it is missing, `make` fills an empty folder.

        An entry gets its name only when it is whole, and jobs that share a cache wait for each other.
        """
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:16]
        entry = self.root / f"{name}-{digest}"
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
