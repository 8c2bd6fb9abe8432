"""Tables as spreadsheets save them, and as they may safely open them."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from espalier.errors import UserError
from espalier.io.files import read_text, replacing

SEPARATORS = ",\t;|"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# What pandas, R, databases and spreadsheets write for no value. The case matters: Nan may be somebody.
MISSING = frozenset({"", "-", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N"})
_TITLE_GROUP = re.compile(r"\S*[.:](?=[A-Za-z])")


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def titles(self) -> list[str]:
        """The cells as the names of columns: `File_Name` is `filename`, and `XMP:Subject` is `subject`."""
        ungrouped = (_TITLE_GROUP.sub("", cell) for cell in self.cells)
        return ["".join(filter(str.isalnum, title.casefold())) for title in ungrouped]

    def titled(self, *patterns: re.Pattern[str]) -> list[int]:
        """The columns whose title fits one of the patterns."""
        return [column for column, title in enumerate(self.titles()) if any(one.fullmatch(title) for one in patterns)]


def read_table(path: Path, is_sound: Callable[[Row], object]) -> list[Row]:
    """The rows that hold something, split by the separator that makes the most of them sound."""
    text = read_text(path)

    def split(separator: str) -> list[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = (Row(reader.line_num, [_unguarded(cell.strip()) for cell in cells]) for cells in reader)
        return [row for row in rows if any(row.cells) and not row.cells[0].startswith("```")]

    try:
        rows = max(map(split, SEPARATORS), key=lambda rows: sum(bool(is_sound(row)) for row in rows))
    except csv.Error as error:
        raise UserError(f"{path} is not a table: {error}. Is a quotation mark left open?") from error
    if text.count('"') % 2 and any("\n" in cell for row in rows for cell in row.cells):
        raise UserError(f"{path} has a quotation mark that is never closed.")
    return rows


def write_table(path: Path, rows: Iterable[Sequence[str | float]]) -> None:
    with writing_table(path) as append:
        for row in rows:
            append(row)


@contextmanager
def writing_table(path: Path) -> Iterator[Callable[[Sequence[str | float]], None]]:
    """A function that appends a row to a CSV file. Text that a spreadsheet would run gets an apostrophe in front."""
    with replacing(path) as file:
        # The byte order mark of utf-8-sig tells Excel that this is UTF-8.
        text = codecs.getwriter("utf-8-sig")(file, "backslashreplace")
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)

        def append(row: Sequence[str | float]) -> None:
            writer.writerow(f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell for cell in row)

        yield append


def _is_formula(text: str) -> bool:
    return text.lstrip(" \n").startswith(FORMULA_STARTS)


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell
