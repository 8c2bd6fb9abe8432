"""Keeping the records of a large set in the cache, since reading it takes many seconds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from espalier.io.cache import Cache
from espalier.io.files import read_json, write_json
from espalier.io.findings import is_collecting, note, recording_notes
from espalier.records import Records

VERSION = 2  # of the readers and of `Records`: raise it when either changes
_cache: ContextVar[Cache | None] = ContextVar("cache", default=None)


@contextmanager
def indexing_into(cache: Cache) -> Iterator[None]:
    token = _cache.set(None if is_collecting() else cache)  # `check` reads anew, and what it skips must not be kept
    try:
        yield
    finally:
        _cache.reset(token)


def indexed(root: Path, key: Any, read: Callable[[], tuple[Records, Any]]) -> tuple[Records, Any]:
    """What `read` gives: records, and any plain data that goes with them. `key` must change when the set does."""
    if (cache := _cache.get()) is None:
        return read()

    said: list[str] = []

    def make(folder: Path) -> None:
        with recording_notes() as notes:
            records, extras = read()
        said.extend(notes)
        records.save(folder / "records.npz")
        write_json(folder / "extras.json", extras)
        write_json(folder / "notes.json", notes)

    def load(folder: Path) -> tuple[Records, Any, list[str]]:
        records = Records.load(root, folder / "records.npz")
        return records, read_json(folder / "extras.json"), read_json(folder / "notes.json")

    records, extras, notes = cache.read("index", [VERSION, str(root), key], make, load)
    if not said:
        for message in notes:
            note(message)
    return records, extras
