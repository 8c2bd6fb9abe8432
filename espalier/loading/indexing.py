"""Keeping the records of a large set in the cache, since reading the set takes many seconds."""

from collections.abc import Callable
from pathlib import Path

from espalier.io.cache import Cache
from espalier.io.files import read_json, write_json
from espalier.io.findings import is_collecting, note, recording_notes
from espalier.records import Records

VERSION = 2  # of the readers and of `Records`: raise it when either changes


def indexed[Extras](
    cache: Cache | None, root: Path, key: object, read: Callable[[], tuple[Records, Extras]]
) -> tuple[Records, Extras]:
    """What `read` gives, from the cache if it was read before. The reader's notes are repeated then.

    Args:
        cache: Where the index is kept. Without one, the set is read every time.
        root: The root of the records.
        key: Plain data that changes whenever the set does.
        read: Gives the records, and anything else that JSON can hold.
    """
    if cache is None or is_collecting():  # `check` goes on past mistakes, so what it reads must not be kept
        return read()

    was_cached = True

    def save(folder: Path) -> None:
        nonlocal was_cached
        was_cached = False
        with recording_notes() as notes:
            records, extras = read()
        records.save(folder / "records.npz")
        write_json(folder / "extras.json", extras)
        write_json(folder / "notes.json", notes)

    def load(folder: Path) -> tuple[Records, Extras, list[str]]:
        records = Records.load(root, folder / "records.npz")
        return records, read_json(folder / "extras.json"), read_json(folder / "notes.json")

    records, extras, notes = cache.read("index", [VERSION, str(root), key], save, load)
    if was_cached:
        for message in notes:
            note(message)
    return records, extras
