"""Each kind of data set as images with tags."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from espalier.errors import NoDataError, UserError, some_of
from espalier.io.findings import note
from espalier.loading.tag_tables import plain_tag
from espalier.records import Record, Records

from .box_sets import box_readers
from .formats import corel
from .formats.imagenet import KAGGLE_SOLUTION
from .formats.tag_files import find_tag_files, read_tag_files
from .reading.locate import find_set


class TagSet(NamedTuple):
    train: Records
    test: Records | None
    val: Records | None = None  # only beside a test split
    spellings: Mapping[str, str] = {}  # how the user most often wrote each plain tag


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
        f"data.root={root} holds no {kind or 'tagged'} set. It needs images with a table or an export of their tags, "
        f"or Corel5k ({corel.LAYOUT}), or a set with boxes."
    )


def _corel(root: Path, labels: Path | None) -> TagSet | None:
    folder = find_set(root, "corel5k", corel.is_corel, "data.root") or (
        root if labels and corel.is_corel(labels) else None
    )
    if not folder:
        return None
    train, test = corel.read_corel(folder, labels or folder)
    return _with_plain_tags(train, None, test)


def _table(root: Path, named: Path | None) -> TagSet | None:
    found = find_tag_files(root)
    if not named and (not found or (root / KAGGLE_SOLUTION).exists()):
        return None
    if named and (others := [str(file) for file in found if not file.samefile(named)]):
        note(f"Only data.labels={named} is read, and not {some_of(others)}.")
    return _with_plain_tags(*read_tag_files(root, [named] if named else found))


def _box_set(root: Path, kind: str, year: int | None) -> TagSet | None:
    found = box_readers()[kind](root, year)
    if not found:
        return None
    train, val, test = found[:3]
    return _with_plain_tags(_classes_as_tags(train), val and _classes_as_tags(val), test and _classes_as_tags(test))


def _classes_as_tags(records: Records) -> Records:
    """A crowd or a difficult object is in the image all the same."""
    tagged = (Record(record.file, labels=tuple({box.label for box in record.boxes})) for record in records)
    return Records.pack(records.root, tagged)


def _with_plain_tags(train: Records, val: Records | None, test: Records | None) -> TagSet:
    """From records whose labels are as the user typed them."""
    uses: Counter[str] = Counter()

    def plain(record: Record) -> Record:
        uses.update(sorted(record.labels))
        return record._replace(labels=tuple(sorted(set(map(plain_tag, record.labels)))))

    def packed(records: Records) -> Records:
        return Records.pack(records.root, map(plain, records))

    train, val, test = packed(train), val and packed(val), test and packed(test)
    spellings: dict[str, str] = {}
    for spelling, _ in uses.most_common():
        spellings.setdefault(plain_tag(spelling), spelling)
    return TagSet(train, test, val, spellings)
