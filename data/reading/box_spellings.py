"""Class names that were typed in several ways."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

from espalier.io.findings import note
from espalier.records import Record, Records

from .object_log import warn


def with_one_spelling(parts: dict[str, Records], source: Path) -> dict[str, Records]:
    """Names that look the same are one class. Those that differ in letter case may be two, as `A` and `a` are."""
    names = {name for records in parts.values() if len(records.boxes.values) for name in records.classes}
    new_names: dict[str, str] = {}
    for group in _groups(names, _normalised):
        normal_name = _normalised(group[0])
        new_names |= dict.fromkeys(group, normal_name if normal_name in group else group[0])
    for group in _groups({new_names.get(name, name) for name in names}, _without_case):
        warn(f"{source} has the classes {' and '.join(group)}. If they are one class, spell them alike.")
    if not new_names:
        return parts
    note(f"{source} writes {min(new_names.values())} with different spaces or Unicode forms. They are one class.")

    def renamed(record: Record) -> Record:
        boxes = (box._replace(label=new_names.get(box.label, box.label)) for box in record.boxes)
        return record._replace(boxes=tuple(boxes))

    return {split: Records.pack(records.root, map(renamed, records)) for split, records in parts.items()}


def _groups(names: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """The names that share their key with another."""
    groups: dict[str, list[str]] = {}
    for name in sorted(names):
        groups.setdefault(key(name), []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def _normalised(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _without_case(name: str) -> str:
    """Underscores count as spaces. A single letter keeps its case, since sets of characters have both."""
    return name if len(name) == 1 else re.sub(r"[\s_]+", " ", name.casefold())
