"""Reading a set of images with tags, from any of our formats."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from espalier.errors import NoDataError, UserError, some_of
from espalier.io.cache import Cache
from espalier.io.findings import note
from espalier.loading.tag_cells import plain_tag
from espalier.loading.tag_levels import NO_LINEAGES, Lineages, with_ancestors
from espalier.records import Record, Records

from .box_sets import BoxReader, BoxSet, box_readers
from .formats import corel
from .formats.imagenet_validation import KAGGLE_SOLUTION
from .formats.tag_files import any_names_an_image, find_tag_files, read_keyword_set, read_tag_files
from .reading.locate import find_set
from .reading.parts import Parts


class TagSet(NamedTuple):
    """The labels of its records are plain tags: see `plain_tag`."""

    train: Records
    test: Records | None
    val: Records | None = None  # only beside a test split
    spellings: Mapping[str, str] = {}  # how the user most often wrote each plain tag
    lineages: Lineages = NO_LINEAGES

    @property
    def parts(self) -> Parts:
        return Parts(self.train, self.val, self.test)


def read_tag_set(
    root: Path, kind: str | None, labels: Path | None, year: int | None, cache: Cache | None = None
) -> TagSet:
    """Read a set, or say why there is none.

    Args:
        root: A set's folder, or a folder that holds one.
        kind: `corel5k`, `table`, a format of box sets, or `keywords`. By default, the first that is there.
        labels: A table of tags, or a folder of Corel5k's labels.
        year: Chooses among several years of VOC.
        cache: Keeps an index of a box set.
    """
    if labels and not labels.exists():
        raise UserError(f"data.labels={labels} does not exist.")
    readers: dict[str, Callable[[], TagSet | None]] = {
        "corel5k": partial(_read_corel, root, labels),
        "table": partial(_read_tables, root, labels),
    }
    for name, box_reader in box_readers(cache).items():
        readers[name] = partial(_read_boxes, box_reader, root, year)
    readers["keywords"] = partial(_read_keywords, root)

    if labels and kind is None:
        kind = "table" if labels.is_file() else "corel5k"
    if kind is not None:
        if kind not in readers:
            raise UserError(f"data.kind is one of {', '.join(readers)}, not {kind}.")
        readers = {kind: readers[kind]}
    for reader in readers.values():
        if tag_set := reader():
            return tag_set
    raise NoDataError(
        f"data.root={root} holds no {kind or 'tagged'} set. It needs photos with keywords, images with a table or an "
        f"export of their tags, Corel5k ({corel.LAYOUT}), or a set with boxes."
    )


def tags_from_boxes(box_set: BoxSet) -> TagSet:
    """An image's classes are its tags. A crowd or a difficult object is in the image all the same."""

    def tagged(record: Record) -> Record:
        return Record(record.file, labels=tuple({box.label for box in record.boxes}))

    return _with_plain_tags(box_set.parts.apply(lambda records: Records.pack(records.root, map(tagged, records))))


def _read_corel(root: Path, labels: Path | None) -> TagSet | None:
    folder = find_set(root, "corel5k", corel.is_corel, "data.root")
    if folder is None and labels and corel.is_corel(labels):
        folder = root
    if folder is None:
        return None
    train, test = corel.read_corel(folder, labels or folder)
    return _with_plain_tags(Parts(train, None, test))


def _read_tables(root: Path, named_file: Path | None) -> TagSet | None:
    files = find_tag_files(root)
    if named_file:
        if others := [str(file) for file in files if not file.samefile(named_file)]:
            note(f"Only data.labels={named_file} is read, and not {some_of(others)}.")
        files = [named_file]
    elif not files or (root / KAGGLE_SOLUTION).exists():  # ImageNet's table holds no tags
        return None
    elif not any_names_an_image(root, files) and (tag_set := _read_keywords(root)):
        return tag_set
    return _with_plain_tags(*read_tag_files(root, files))


def _read_keywords(root: Path) -> TagSet | None:
    found = read_keyword_set(root)
    return _with_plain_tags(*found) if found else None


def _read_boxes(reader: BoxReader, root: Path, year: int | None) -> TagSet | None:
    box_set = reader(root, year)
    return tags_from_boxes(box_set) if box_set else None


def _with_plain_tags(parts: Parts, lineages: Lineages = NO_LINEAGES) -> TagSet:
    """From records whose labels are as the user typed them. A tag brings its ancestors."""
    spelling_counts: Counter[str] = Counter()

    def with_plain_tags(record: Record) -> Record:
        tags = with_ancestors(record.labels, lineages) if lineages else record.labels
        spelling_counts.update(sorted(tags))
        return record._replace(labels=tuple(sorted(set(map(plain_tag, tags)))))

    train, val, test = parts.apply(lambda records: Records.pack(records.root, map(with_plain_tags, records)))
    spellings: dict[str, str] = {}
    for spelling, _ in spelling_counts.most_common():
        spellings.setdefault(plain_tag(spelling), spelling)
    return TagSet(train, test, val, spellings, lineages)
