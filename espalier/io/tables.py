"""Reading the CSV files that spreadsheets save, and writing ones that they can open safely."""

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
_TITLE_PREFIX = re.compile(r"\S*[.:](?=[A-Za-z])")  # such as the `XMP:` of `XMP:Subject`
_MARKDOWN_FENCE = "```"  # around a table that was pasted from a chat or a README


class Row(NamedTuple):
    line: int  # its number in the file, for messages
    cells: list[str]  # stripped

    def cell(self, column: int) -> str:
        """Empty if the row is too short."""
        return self.cells[column] if column < len(self.cells) else ""

    def titles(self) -> list[str]:
        """The cells as the names of columns: `File_Name` is `filename`, and `XMP:Subject` is `subject`."""
        return [_plain_title(cell) for cell in self.cells]

    def titled(self, *patterns: re.Pattern[str]) -> list[int]:
        """The columns whose title matches one of the patterns."""

        def matches(title: str) -> bool:
            return any(pattern.fullmatch(title) for pattern in patterns)

        return [column for column, title in enumerate(self.titles()) if matches(title)]


def _plain_title(cell: str) -> str:
    title = _TITLE_PREFIX.sub("", cell).casefold()
    return "".join(filter(str.isalnum, title))


def read_table(path: Path, is_plausible: Callable[[Row], object]) -> list[Row]:
    """The rows of a table that are not empty.

    Args:
        path: A text file whose cells are parted by one of `SEPARATORS`.
        is_plausible: Whether a row looks as the caller expects. The separator that gives the most such rows is used.
    """
    text = read_text(path)

    def count_plausible(rows: list[Row]) -> int:
        return sum(1 for row in rows if is_plausible(row))

    try:
        readings = (_split_rows(text, separator) for separator in SEPARATORS)
        rows = max(readings, key=count_plausible)
    except csv.Error as error:
        raise UserError(f"{path} is not a table: {error}. Is a quotation mark left open?") from error

    has_unpaired_quote = text.count('"') % 2 == 1
    if has_unpaired_quote and any("\n" in "".join(row.cells) for row in rows):
        raise UserError(f"{path} has a quotation mark that is never closed.")
    return rows


def _split_rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = []
    for raw_cells in reader:
        cells = [_unescape_formula(cell.strip()) for cell in raw_cells]
        if any(cells) and not cells[0].startswith(_MARKDOWN_FENCE):
            rows.append(Row(reader.line_num, cells))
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
            writer.writerow(map(_escape_formula, row))

        yield append


def _is_formula(text: str) -> bool:
    return text.lstrip(" \n").startswith(FORMULA_STARTS)


def _escape_formula(cell: str | float) -> str | float:
    if isinstance(cell, str) and _is_formula(cell):
        return f"'{cell}"
    return cell


def _unescape_formula(cell: str) -> str:
    if cell.startswith("'") and _is_formula(cell[1:]):
        return cell[1:]
    return cell
