"""Finding the header of a tag table, its rows, and the column that names the images."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError, some_of
from espalier.io.findings import note
from espalier.io.tables import Row, read_table
from espalier.loading.tag_columns import FILE_TITLE, TAG_TITLE, is_from_exiftool
from espalier.vision.image_index import ImageIndex
from espalier.vision.images import is_image

_OTHER_SUFFIXES = (".json", ".xml", ".xlsx", ".xls", ".ods", ".numbers", ".parquet")

type NameCells = dict[int, list[int]]  # for each line, the columns whose cell could name an image


class TagRows(NamedTuple):
    header: Row  # has no cells if the table has no header
    rows: list[Row]  # without comments, and without anything above the header
    name_column: int


def read_tag_rows(path: Path, images: ImageIndex) -> TagRows:
    all_rows, name_cells = _read_rows(path, images)
    start = _start_of_data(path, all_rows, name_cells)
    header = all_rows[start - 1] if start else Row(0, [])
    rows = [row for row in all_rows[start:] if name_cells[row.line] or not row.cell(0).startswith("#")]
    name_counts = Counter(column for row in rows for column in name_cells[row.line])
    if not name_counts:
        raise UserError(f"{path} names no image below its header.")
    if is_from_exiftool(header):
        name_column = header.titles().index("sourcefile")
        return TagRows(header, _exiftool_image_rows(path, rows, name_column), name_column)
    return TagRows(header, rows, _name_column(path, header, rows, name_counts))


def names_an_image(path: Path, images: ImageIndex) -> bool:
    _, name_cells = _read_rows(path, images)
    return any(name_cells.values())


def _read_rows(path: Path, images: ImageIndex) -> tuple[list[Row], NameCells]:
    if path.suffix.lower() in _OTHER_SUFFIXES:
        raise UserError(f"{path} is in no format that tags are read from here. Save or export them as CSV.")

    @cache
    def is_name(cell: str) -> bool:
        return bool(cell) and (is_image(cell) or cell in images)

    def name_columns(row: Row) -> list[int]:
        return [column for column, cell in enumerate(row.cells) if is_name(cell)]

    rows = read_table(path, lambda row: len(row.cells) > 1 and any(map(is_name, row.cells)))
    return rows, {row.line: name_columns(row) for row in rows}


def _start_of_data(path: Path, rows: list[Row], name_cells: NameCells) -> int:
    """The index of the first row below the header, or 0 if there is no header."""
    first_named = next((index for index, row in enumerate(rows) if name_cells[row.line]), None)
    if first_named is None:
        raise UserError(f"{path} names no image. It needs rows such as 'beach.jpg,sea;sand'.")

    for index, row in enumerate(rows[:first_named]):
        if len(row.cells) > 1 and row.titled(FILE_TITLE, TAG_TITLE):
            return index + 1
    row = rows[first_named]
    if any(map(is_image, row.cells)):
        return first_named
    # A name without a suffix proves less: beside an image called sky.jpg, `file,sky,sea` is still the header.
    if len(row.cells) > 1 and row.titled(FILE_TITLE):
        return first_named + 1
    return 1 if first_named == 1 else 0


def _name_column(path: Path, header: Row, rows: list[Row], name_counts: Counter[int]) -> int:
    """A column of row numbers can look like one of images that are called 1.jpg and 2.jpg."""
    titled = header.titled(FILE_TITLE)

    def evidence(column: int) -> tuple[bool, bool, int]:
        has_suffixes = any(is_image(row.cell(column)) for row in rows)
        return has_suffixes, column in titled, name_counts[column]

    best, *others = sorted(name_counts, key=evidence, reverse=True)
    if others and evidence(others[0]) == evidence(best):
        raise UserError(f"{path}: it is unclear which column names the images. Call one, and only one, 'file'.")
    return best


def _exiftool_image_rows(path: Path, rows: list[Row], name_column: int) -> list[Row]:
    """exiftool also lists videos and documents, and the sidecars a.xmp or a.jpg.xmp, which hold the tags of a.jpg."""
    image_rows = []
    other_files = []
    for row in rows:
        name = row.cell(name_column)
        if name.lower().endswith(".xmp"):
            cells = list(row.cells)
            cells[name_column] = name[: -len(".xmp")]
            image_rows.append(row._replace(cells=cells))
        elif is_image(name.rpartition("/")[2]):
            image_rows.append(row)
        else:
            other_files.append(name)
    if other_files:
        note(f"{path} also lists files that are not read as images: {some_of(other_files, 3)}.")
    return image_rows
