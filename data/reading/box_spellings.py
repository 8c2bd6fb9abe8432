"""Class names that were typed in several ways."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

from espalier.io.findings import note
from espalier.records import Record, Records

from .box_checks import warn


def with_one_spelling(parts: dict[str, Records], source: Path) -> dict[str, Records]:
    """Names that look the same are one class. Those that differ in letter case may be two, as `A` and `a` are."""
    names = sorted({name for records in parts.values() if len(records.boxes.values) for name in records.classes})
    respelt = {name: min(group, key=_oddness) for group in _groups(names, _as_it_looks) for name in group}
    for group in _groups({respelt.get(name, name) for name in names}, _as_it_sounds):
        warn(f"{source} has the classes {' and '.join(group)}. If they are one class, spell them alike.")
    if not respelt:
        return parts
    note(f"{source} writes {min(respelt.values())} with different spaces or Unicode forms. They are one class.")

    def with_new_labels(record: Record) -> Record:
        boxes = (box._replace(label=respelt.get(box.label, box.label)) for box in record.boxes)
        return record._replace(boxes=tuple(boxes))

    return {split: Records.pack(records.root, map(with_new_labels, records)) for split, records in parts.items()}


def _groups(names: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """The names that share their key with another."""
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        groups.setdefault(key(name), []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def _as_it_looks(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _oddness(name: str) -> bool:
    return name != _as_it_looks(name)


def _as_it_sounds(name: str) -> str:
    """A single letter keeps its case, since sets of characters have both."""
    return name if len(name) == 1 else re.sub(r"[\s_]+", " ", name.casefold())
