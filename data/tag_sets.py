"""Each kind of data set as pictures with tags."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from espalier.errors import NoDataError, UserError, some_of
from espalier.picture_index import PictureIndex, pictures_below
from espalier.records import Record, Records
from espalier.tag_tables import plain_tag, read_tag_table

from . import corel
from .box_sets import box_readers
from .imagenet import KAGGLE_SOLUTION
from .locate import find_set

TABLE_SUFFIXES = (".csv", ".tsv")


class TagSet(NamedTuple):
    train: Records
    test: Records | None


def read_tag_set(root: Path, kind: str | None, labels: Path | None, year: int | None) -> TagSet:
    """Without a `kind`, the first that `root` holds."""
    if labels and not labels.exists():
        raise UserError(f"data.labels={labels} does not exist.")
    readers: dict[str, Callable[[], TagSet | None]] = {
        "corel5k": lambda: _corel(root, labels),
        "table": lambda: _table(root, labels),
    } | {name: partial(_box_set, root, name, year) for name in box_readers()}
    if kind not in (None, *readers):
        raise UserError(f"data.kind is one of {', '.join(readers)}, not {kind}.")
    if labels and not kind:
        kind = "table" if labels.is_file() else "corel5k"
    for read in [readers[kind]] if kind else readers.values():
        if found := read():
            return found
    raise NoDataError(
        f"data.root={root} holds no {kind or 'tagged'} set. It needs pictures with a .csv or .tsv of their tags, "
        f"or Corel5k ({corel.LAYOUT}), or a set with boxes."
    )


def _corel(root: Path, labels: Path | None) -> TagSet | None:
    folder = find_set(root, "corel5k", corel.is_corel, "data.root") or (
        root if labels and corel.is_corel(labels) else None
    )
    return TagSet(*corel.read_corel(folder, labels or folder)) if folder else None


def _table(root: Path, named: Path | None) -> TagSet | None:
    """One table, or a `train` and a `test` one. Pictures that are in none are untagged."""
    found = [path for path in sorted(root.iterdir()) if path.suffix.lower() in TABLE_SUFFIXES and path.name[0] != "."]
    tables = {path.stem.lower(): path for path in ([named] if named else found)}
    if not tables or (not named and (root / KAGGLE_SOLUTION).exists()):
        return None
    if len(tables) > 1 and "tags" not in tables and tables.keys() != {"train", "test"}:
        raise UserError(f"{root} has several tables: {some_of(path.name for path in found)}. Set data.labels=FILE.")
    index, listed = PictureIndex(files := pictures_below(root)), set[str]()

    def read(table: Path, with_the_rest: bool = True) -> Records:
        tags: dict[str, set[str]] = {}
        for name, typed in read_tag_table(table, index).items():
            tags.setdefault(index.find(name, table) or name, set()).update(map(plain_tag, typed))
        listed.update(tags)
        tags |= {file: set() for file in files if with_the_rest and file not in listed}
        return Records.pack(root, (Record(file, labels=tuple(sorted(tags[file]))) for file in sorted(tags)))

    if tables.keys() == {"train", "test"}:
        test = read(tables["test"], with_the_rest=False)
        return TagSet(read(tables["train"]), test)
    return TagSet(read(tables.get("tags") or next(iter(tables.values()))), None)


def _box_set(root: Path, kind: str, year: int | None) -> TagSet | None:
    found = box_readers()[kind](root, year)
    return found and TagSet(_classes_as_tags(found.train, found.val), found.test and _classes_as_tags(found.test))


def _classes_as_tags(records: Records, more: Records | None = None) -> Records:
    """A crowd or a difficult object is in the picture all the same."""
    tagged = (
        Record(
            os.path.relpath(part.root / record.file, records.root),
            labels=tuple(sorted({plain_tag(box.label) for box in record.boxes})),
        )
        for part in filter(None, (records, more))
        for record in part
    )
    return Records.pack(records.root, tagged)
