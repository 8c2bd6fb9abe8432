"""A user's table of images and their tags."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from espalier.errors import UserError, some_of
from espalier.io.findings import UnusableRows, note
from espalier.io.split_words import SPLIT_OF_WORD
from espalier.io.tables import MISSING, Row
from espalier.loading.tag_cells import (
    Cell,
    Levels,
    bars_mark_levels,
    distinct_tags,
    parse_cell,
    plain_tag,
    split_texts,
)
from espalier.loading.tag_columns import Columns, find_columns, flag_of, is_from_exiftool
from espalier.loading.tag_levels import TagTable, flatten_levels
from espalier.loading.tag_rows import read_tag_rows
from espalier.vision.image_index import ImageIndex

__all__ = ["distinct_tags", "plain_tag", "read_tag_table"]  # all that a predictor needs

PREDICTION_TITLES = ["image", "tag", "score", "origin"]  # of our own predictions.csv
_SINGLE_TAG_TITLES = ("tag", "label", "labelname", "class", "classname", "category", "choice")
_SLASHED_TITLES = ("tagslist", "lastkeywordxmp")  # digiKam and Windows write levels as Animals/Dog


def read_tag_table(path: Path, images: ImageIndex, known: Collection[str] = ()) -> dict[str, list[str]]:
    """The tags of each image's name, as they were typed. The arguments are those of `read_tags_and_splits`."""
    return read_tags_and_splits(path, images, known).tags


def read_tags_and_splits(path: Path, images: ImageIndex, known: Collection[str] = ()) -> TagTable[str]:
    """Tags may share a cell, have a cell each or a row each, or be the titles of columns of 0 and 1.

    Args:
        path: A CSV file, or a text table with another separator.
        images: The images that it may name.
        known: Plain tags that are known to exist. They settle whether a space separates two tags.
    """
    header, rows, name_column = read_tag_rows(path, images)
    columns = find_columns(path, header, rows, name_column)
    reader = _RowReader(header, rows, columns)

    cells_of_image: dict[str, list[Cell]] = defaultdict(list)
    splits: dict[str, str] = {}
    odd_rows = UnusableRows(f"rows of {path}")
    for row in rows:
        name = row.cell(name_column)
        try:
            cells = list(reader.cells(row))
            if not name:
                raise UserError("there are tags but no image's name")
            if split := reader.split(row):
                splits[name] = split
            cells_of_image[name] += cells
        except UserError as error:
            odd_rows.add(f"{path}, line {row.line}: {error}.")
    odd_rows.settle(len(rows))

    is_single = any(header.titles()[column] in _SINGLE_TAG_TITLES for column in columns.lists)
    table = _tags_of_images(path, cells_of_image, known, is_single)
    _note_interpretation(path, header, rows, columns, table.tags)
    return table._replace(splits=splits)


class _RowReader:
    """Reads rows by the roles of their columns. The message of a mistake continues `FILE, line N: `."""

    def __init__(self, header: Row, rows: list[Row], columns: Columns) -> None:
        self.header = header
        self.titles = header.titles()
        self.columns = columns
        self.is_from_exiftool = is_from_exiftool(header)
        texts = {row.cell(column) for row in rows for column in columns.lists + columns.singles}
        list_titles = {self.titles[column] for column in columns.lists}
        self.has_levels = (
            self.is_from_exiftool
            or "hierarchicalsubject" in list_titles
            or bars_mark_levels(texts, are_keywords="keywords" in list_titles)
        )

    def cells(self, row: Row) -> Iterator[Cell]:
        if self.columns.denies(row):
            return
        if flagged := [column for column in self.columns.flags if self._is_set(row, column)]:
            yield tuple((self.header.cells[column],) for column in flagged)
        if singles := [row.cell(column) for column in self.columns.singles if row.cell(column) not in MISSING]:
            yield parse_cell(";".join(singles), self.has_levels)
        for column in self.columns.lists:
            text = row.cell(column)
            if text and self.titles == PREDICTION_TITLES:  # we write one tag in a cell, whatever it contains
                yield ((text,),)
            elif text not in MISSING:
                if self.titles[column] in _SLASHED_TITLES:
                    text = text.replace("/", "|")
                yield parse_cell(text, self.has_levels, commas_separate=self.is_from_exiftool)

    def split(self, row: Row) -> str | None:
        column = self.columns.split
        if column is None or row.cell(column) in MISSING:
            return None
        if column < len(self.titles) and self.titles[column] == "isvalid":  # as fastai has it
            return "val" if self._is_set(row, column) else "train"
        word = row.cell(column)
        if word.lower() not in SPLIT_OF_WORD:
            raise UserError(f"the split '{word}' should be train, val or test")
        return SPLIT_OF_WORD[word.lower()]

    def _is_set(self, row: Row, column: int) -> bool:
        value = row.cell(column)
        if value in MISSING:
            return False
        flag = flag_of(value)
        if flag is None:
            raise UserError(f"'{value}' in the column '{self.header.cells[column]}' should be 0 or 1")
        return flag


def _tags_of_images(
    path: Path, cells_of_image: dict[str, list[Cell]], known: Collection[str], is_single: bool
) -> TagTable[str]:
    distinct_cells = dict.fromkeys(chain.from_iterable(cells_of_image.values()))
    for cells in cells_of_image.values():
        # Several rows for one image show where its tags end, just as a list in one cell does.
        row_tags = {(cell,) for cell in cells if isinstance(cell, str) and "," not in cell}
        if len(row_tags) > 1:
            distinct_cells[tuple(sorted(row_tags))] = None
    tags_of_text = split_texts(path, distinct_cells, known, is_single)

    def tags_in(cells: list[Cell]) -> list[Levels]:
        tags: list[Levels] = []
        for cell in cells:
            if isinstance(cell, str):
                tags += [(tag,) for tag in tags_of_text[cell]]
            else:
                tags += cell
        return tags

    return flatten_levels({name: tags_in(cells) for name, cells in cells_of_image.items()}, known)


def _note_interpretation(
    path: Path, header: Row, rows: list[Row], columns: Columns, tags_of_image: dict[str, list[str]]
) -> None:
    """Say how the table was read, wherever the user could have meant something else."""

    def titles(chosen: list[int]) -> str:
        return some_of((f"'{header.cell(column) or column + 1}'" for column in chosen), 12)

    text_columns = columns.lists + columns.singles
    if columns.unused or len(columns.lists) > 1:
        message = f"{path}: the tags are read from {titles(text_columns + columns.flags) or 'no column'}."
        if columns.unused:
            message += f" Not used: {titles(columns.unused)}."
        note(message)
    if columns.presence is not None and header.titles() != PREDICTION_TITLES:
        count = sum(map(columns.denies, rows))
        note(f"{path}: {count:,} rows give no tag, as their {titles([columns.presence])} is 0. Any other value counts.")

    texts = {row.cell(column) for row in rows for column in text_columns}
    if placeholders := texts & (MISSING - {""}):
        note(f"{path}: cells that hold {some_of(sorted(placeholders))} are taken as empty.")
    if with_commas := {tag for tag in chain.from_iterable(tags_of_image.values()) if "," in tag}:
        note(f"{path}: each of these is one tag, comma and all: {some_of(map(repr, sorted(with_commas)))}.")
