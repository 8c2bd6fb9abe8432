"""A user's table of pictures and their tags."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from espalier.errors import UserError
from espalier.picture_index import PictureIndex
from espalier.pictures import is_picture
from espalier.tables import Row, read_table

_FILE_TITLE = re.compile(r"(file|image|img|photo|picture|path|name)(file|name|path|id)?")
_TAG_TITLE = re.compile(r"(image)?(tag|label|keyword|class|classe|category|categorie)s?\d*")
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "x": True} | dict.fromkeys(
    ("0", "0.0", "false", "no", ""), False
)


def plain_tag(tag: str) -> str:
    """The form in which tags are compared."""
    return " ".join(unicodedata.normalize("NFC", tag).lower().split())


def read_tag_table(path: Path, pictures: PictureIndex, known: Collection[str] = ()) -> dict[str, list[str]]:
    """The tags of each name in the table, as typed. `known` are plain tags, which settle what a space means.

    Tags may share a cell, have a cell each or a row each, or be the titles of columns of 0 and 1.
    """

    def name_columns(row: Row) -> list[int]:
        return [column for column, cell in enumerate(row.cells) if is_picture(cell) or cell in pictures]

    rows = read_table(path, lambda row: len(row.cells) > 1 and name_columns(row))
    first = next((index for index, row in enumerate(rows) if name_columns(row)), None)
    if first is None:
        raise UserError(f"{path} names no picture. It needs rows such as 'beach.jpg,sea;sand'.")
    titled = (
        index for index, row in enumerate(rows[:first]) if len(row.cells) > 1 and _titled(row, _FILE_TITLE, _TAG_TITLE)
    )
    above = next(titled, first - 1 if any(is_picture(cell) for cell in rows[first].cells) or first == 1 else -1)
    header = rows[above] if above >= 0 else Row(0, [])
    rows = [row for row in rows[above + 1 :] if name_columns(row) or not row.cell(0).startswith("#")]
    names = _name_column(path, header, rows, [column for row in rows for column in name_columns(row)])

    texts: dict[str, dict[str, None]] = {}
    for row, cells in zip(rows, _tag_cells(path, header, rows, names), strict=True):
        if not row.cell(names):
            raise UserError(f"{path}, line {row.line}: there are tags but no picture's name.")
        texts.setdefault(row.cell(names), {}).update(dict.fromkeys(filter(None, cells)))
    is_listed = any(len(cells) > 1 or re.search("[,;|]", "".join(cells)) for cells in texts.values())
    is_listed |= any(cell in header.cells for cells in texts.values() for cell in cells)
    return {
        name: distinct_tags([tag for cell in cells for tag in _split(path, cell, is_listed, known)])
        for name, cells in texts.items()
    }


def _titled(header: Row, *patterns: re.Pattern[str]) -> list[int]:
    return [column for column, title in enumerate(header.titles()) if any(one.fullmatch(title) for one in patterns)]


def _name_column(path: Path, header: Row, rows: list[Row], found: list[int]) -> int:
    """A column of row numbers can look like one of pictures that are called 1.jpg and 2.jpg."""
    counts, titled = Counter(found), _titled(header, _FILE_TITLE)

    def merit(column: int) -> tuple[bool, bool, int]:
        return any(is_picture(row.cell(column)) for row in rows), column in titled, counts[column]

    best, *others = sorted(counts, key=merit, reverse=True)
    if others and merit(others[0]) == merit(best):
        raise UserError(f"{path}: it is unclear which column names the pictures. Call one, and only one, 'file'.")
    return best


def _tag_cells(path: Path, header: Row, rows: list[Row], names: int) -> list[list[str]]:
    others = [column for column in range(max(len(row.cells) for row in rows)) if column != names]
    filled = [column for column in others if header.cell(column)]
    flags = [column for column in filled if all(row.cell(column).lower() in _FLAGS for row in rows)]
    titled = [column for column in _titled(header, _TAG_TITLE) if column != names]
    if flags == filled and len(flags) > bool(titled):
        return [[header.cells[column] for column in flags if _FLAGS[row.cell(column).lower()]] for row in rows]
    is_plain = any(header.titles()[column] in ("tag", "tags") for column in titled)
    if (not titled and len(filled) > 1) or (len(set(flags) - set(titled)) > 1 and not is_plain):
        raise UserError(f"{path}, line {header.line}: it is unclear which column holds the tags. Call it 'tags'.")
    if titled:  # a list of tags may run on past the last title
        last = max(column for column, title in enumerate(header.cells) if title)
        others = [column for column in others if column in titled or (column > last and last in titled)]
    return [[row.cell(column) for column in others] for row in rows]


def _split(path: Path, cell: str, is_listed: bool, known: Collection[str]) -> list[str]:
    """`is_listed`: the table shows how it separates tags, so a space is part of one."""
    if cell[0] + cell[-1] in ("[]", "{}", "()"):  # as pandas saves a list, an array or a set
        return [text for _, text in re.findall(r"""(['"])(.*?)\1""", cell)] or cell[1:-1].split(",")
    if is_listed or " " not in cell or plain_tag(cell) in known:
        return re.split("[,;|\n]", cell)
    if known and all(plain_tag(word) in known for word in cell.split()):
        return cell.split()
    raise UserError(f"{path}: is '{cell}' one tag or several? Put ; between tags, or after one that has a space.")


def distinct_tags(tags: Iterable[str]) -> list[str]:
    first: dict[str, str] = {}
    for tag in tags:
        first.setdefault(plain_tag(tag), tag.strip())
    return [tag for tag in first.values() if tag]
