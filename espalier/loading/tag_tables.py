"""A user's table of images and their tags."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.findings import OddRows, note
from espalier.io.split_words import SPLIT_OF_WORD
from espalier.io.tables import MISSING, Row, read_table
from espalier.loading.tag_cells import (
    Cell,
    Levels,
    bars_mark_levels,
    distinct_tags,
    flatten_levels,
    parse_cell,
    plain_tag,
    split_texts,
)
from espalier.loading.tag_columns import FILE_TITLE, TAG_TITLE, Columns, find_columns, flag_of, is_from_exiftool
from espalier.vision.image_index import ImageIndex
from espalier.vision.images import is_image

__all__ = ["distinct_tags", "plain_tag", "read_tag_table"]  # all that a predictor needs

PREDICTION_TITLES = ["image", "tag", "score", "origin"]  # of our own predictions.csv
_NOT_TEXT_TABLES = (".json", ".xml", ".xlsx", ".xls", ".ods", ".numbers", ".parquet")
_SINGLE_TAG_TITLES = ("tag", "label", "labelname", "class", "classname", "category", "choice")
_SLASHED_TITLES = ("tagslist", "lastkeywordxmp")  # digiKam and Windows write levels as Animals/Dog


class TagTable(NamedTuple):
    tags: dict[str, list[str]]  # of each name, as typed
    splits: dict[str, str]  # of each name, if the table says


def read_tag_table(path: Path, images: ImageIndex, known: Collection[str] = ()) -> dict[str, list[str]]:
    """The tags of each name in the table, as typed. `known` are plain tags, which settle what a space means."""
    return read_tags_and_splits(path, images, known).tags


def read_tags_and_splits(path: Path, images: ImageIndex, known: Collection[str] = ()) -> TagTable:
    """Tags may share a cell, have a cell each or a row each, or be the titles of columns of 0 and 1."""
    header, rows, names = _header_and_rows(path, images)
    if is_from_exiftool(header):
        rows = _rows_of_images(path, rows, names)
    columns = find_columns(path, header, rows, names)
    reader = _RowReader(header, rows, columns)

    cells: dict[str, list[Cell]] = defaultdict(list)
    splits: dict[str, str] = {}
    odd = OddRows(f"rows of {path}")
    for row in rows:
        name = row.cell(names)
        try:
            own = list(reader.cells(row))
            if not name:
                raise UserError("there are tags but no image's name")
            if split := reader.split(row):
                splits[name] = split
            cells[name] += own
        except UserError as error:
            odd.add(f"{path}, line {row.line}: {error}.")
    odd.settle(len(rows))

    is_single = any(header.titles()[column] in _SINGLE_TAG_TITLES for column in columns.lists)
    tags = _tags(path, cells, known, is_single)
    _account_for(path, header, rows, columns, tags)
    return TagTable(tags, splits)


def names_an_image(path: Path, images: ImageIndex) -> bool:
    return any(_rows(path, images)[1].values())


def _rows(path: Path, images: ImageIndex) -> tuple[list[Row], dict[int, list[int]]]:
    """Also, for each line, the columns that could name an image."""
    if path.suffix.lower() in _NOT_TEXT_TABLES:
        raise UserError(f"{path} is in no format that tags are read from here. Save or export them as CSV.")

    @cache
    def is_name(cell: str) -> bool:
        return bool(cell) and (is_image(cell) or cell in images)

    rows = read_table(path, lambda row: len(row.cells) > 1 and any(map(is_name, row.cells)))
    return rows, {row.line: [column for column, cell in enumerate(row.cells) if is_name(cell)] for row in rows}


def _header_and_rows(path: Path, images: ImageIndex) -> tuple[Row, list[Row], int]:
    """Also the column that names the images. Titles and comments are dropped."""
    rows, naming = _rows(path, images)
    first = next((index for index, row in enumerate(rows) if naming[row.line]), None)
    if first is None:
        raise UserError(f"{path} names no image. It needs rows such as 'beach.jpg,sea;sand'.")

    # An image called sky.jpg must not make a row of the header `file,sky,sea`.
    has_suffix = any(map(is_image, rows[first].cells))
    above = rows[:first] if has_suffix else rows[: first + 1]
    titled = [index for index, row in enumerate(above) if len(row.cells) > 1 and row.titled(FILE_TITLE, TAG_TITLE)]
    if titled and (titled[0] < first or rows[first].titled(FILE_TITLE)):
        start = titled[0] + 1
    else:
        start = first if has_suffix or first == 1 else 0
    header = rows[start - 1] if start else Row(0, [])
    rows = [row for row in rows[start:] if naming[row.line] or not row.cell(0).startswith("#")]
    counts = Counter(column for row in rows for column in naming[row.line])
    if not counts:
        raise UserError(f"{path} names no image below its header.")
    return header, rows, _name_column(path, header, rows, counts)


def _name_column(path: Path, header: Row, rows: list[Row], counts: Counter[int]) -> int:
    """A column of row numbers can look like one of images that are called 1.jpg and 2.jpg."""
    if is_from_exiftool(header):
        return header.titles().index("sourcefile")
    titled = header.titled(FILE_TITLE)

    def merit(column: int) -> tuple[bool, bool, int]:
        return any(is_image(row.cell(column)) for row in rows), column in titled, counts[column]

    best, *others = sorted(counts, key=merit, reverse=True)
    if others and merit(others[0]) == merit(best):
        raise UserError(f"{path}: it is unclear which column names the images. Call one, and only one, 'file'.")
    return best


def _rows_of_images(path: Path, rows: list[Row], names: int) -> list[Row]:
    """exiftool also lists videos and documents, and the sidecars a.xmp or a.jpg.xmp, which hold the tags of a.jpg."""
    kept, others = [], []
    for row in rows:
        name = row.cell(names)
        if name.lower().endswith(".xmp"):
            kept.append(row._replace(cells=[*row.cells[:names], name[: -len(".xmp")], *row.cells[names + 1 :]]))
        elif is_image(name.rpartition("/")[2]):
            kept.append(row)
        else:
            others.append(name)
    if others:
        note(f"{path} also lists files that are not read as images: {some_of(others, 3)}.")
    return kept


class _RowReader:
    """Reads rows by the roles of their columns. A mistake's message continues `FILE, line N: `."""

    def __init__(self, header: Row, rows: list[Row], columns: Columns) -> None:
        self.header = header
        self.titles = header.titles()
        self.columns = columns
        self.is_from_exiftool = is_from_exiftool(header)
        texts = {row.cell(column) for row in rows for column in columns.lists + columns.singles}
        used_titles = {self.titles[column] for column in columns.lists}
        self.has_levels = (
            self.is_from_exiftool
            or "hierarchicalsubject" in used_titles
            or bars_mark_levels(texts, are_keywords="keywords" in used_titles)
        )

    def cells(self, row: Row) -> Iterator[Cell]:
        if self.columns.verdict is not None and flag_of(row.cell(self.columns.verdict)) is False:
            return
        if flagged := [column for column in self.columns.flags if self._is_set(row, column)]:
            yield tuple((self.header.cells[column],) for column in flagged)
        if singles := [row.cell(column) for column in self.columns.singles if row.cell(column) not in MISSING]:
            yield parse_cell(";".join(singles), self.has_levels)
        for column in self.columns.lists:
            text = row.cell(column)
            if text and self.titles == PREDICTION_TITLES:
                yield ((text,),)
            elif text not in MISSING:
                text = text.replace("/", "|") if self.titles[column] in _SLASHED_TITLES else text
                yield parse_cell(text, self.has_levels, commas_separate=self.is_from_exiftool)

    def split(self, row: Row) -> str | None:
        if (column := self.columns.split) is None or row.cell(column) in MISSING:
            return None
        if self.titles[column : column + 1] == ["isvalid"]:  # as fastai has it
            return "val" if self._is_set(row, column) else "train"
        if (split := SPLIT_OF_WORD.get(row.cell(column).lower())) is None:
            raise UserError(f"the split '{row.cell(column)}' should be train, val or test")
        return split

    def _is_set(self, row: Row, column: int) -> bool:
        value = row.cell(column)
        flag = False if value in MISSING else flag_of(value)
        if flag is None:
            raise UserError(f"'{value}' in the column '{self.header.cells[column]}' should be 0 or 1")
        return flag


def _tags(path: Path, cells: dict[str, list[Cell]], known: Collection[str], is_single: bool) -> dict[str, list[str]]:
    distinct = dict.fromkeys(cell for own in cells.values() for cell in own)
    for own in cells.values():  # the rows of an image that has a row a tag are a list too
        texts = {(cell,) for cell in own if isinstance(cell, str) and "," not in cell}
        if len(texts) > 1:
            distinct[tuple(sorted(texts))] = None
    tags_of_text = split_texts(path, distinct, known, is_single)

    def levels(cell: Cell) -> Iterable[Levels]:
        return [(tag,) for tag in tags_of_text[cell]] if isinstance(cell, str) else cell

    return flatten_levels({name: [tag for cell in own for tag in levels(cell)] for name, own in cells.items()}, known)


def _account_for(path: Path, header: Row, rows: list[Row], columns: Columns, tags: dict[str, list[str]]) -> None:
    """Say whatever a user could have meant otherwise."""

    def titles(chosen: list[int]) -> str:
        return some_of((f"'{header.cell(column) or column + 1}'" for column in chosen), 12)

    used = columns.lists + columns.singles
    if columns.unused or len(columns.lists) > 1:
        unused = f" Not used: {titles(columns.unused)}." if columns.unused else ""
        note(f"{path}: the tags are read from {titles(used + columns.flags) or 'no column'}.{unused}")
    if columns.verdict is not None and header.titles() != PREDICTION_TITLES:
        denied = sum(flag_of(row.cell(columns.verdict)) is False for row in rows)
        note(f"{path}: {denied:,} rows give no tag, as their {titles([columns.verdict])} is 0. Any other value counts.")
    if blanks := {row.cell(column) for row in rows for column in used} & (MISSING - {""}):
        note(f"{path}: cells that hold {some_of(sorted(blanks))} are taken as empty.")
    if with_commas := sorted({tag for own in tags.values() for tag in own if "," in tag}):
        note(f"{path}: each of these is one tag, comma and all: {some_of(map(repr, with_commas))}.")
